"""The paper's recipe: draw from each model, and fit to the draws."""

from dataclasses import replace

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.fitting.finish import finish
from shardfuse.fitting.fit import FitOptions, fit_table
from shardfuse.fusion.task import Outcome, Task
from shardfuse.mixture.estimation import storable
from shardfuse.mixture.fitted import Fitted
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array, Table

SAMPLES = 500


def bootstrap(task: Task) -> Outcome:
    family, samples = task.family, task.samples or SAMPLES
    if task.size != "auto" and samples * len(task.models) < task.size:
        raise ShardfuseError(f"too few draws for {task.size} components; raise --samples")
    rng = np.random.default_rng(task.seed)

    def draw(model: Fitted) -> Array:
        rows = np.concatenate(list(model.draw(samples, rng, model.unknown())))
        share = family.observed(model.own_statistics()).sum(0) / model.rows
        rows[rng.random((samples, 1)) >= share * (1 + 1e-9)] = np.nan  # as often as in the shard
        return rows

    rows = np.concatenate([draw(model) for model in task.models])
    weights = None if np.ptp(task.rows) == 0 else np.repeat(task.rows / task.rows.mean(), samples)
    table = Table("the draws", family.columns, rows, weights=weights, labels=family.labels)
    options = FitOptions(task.size, seed=task.seed, min_rows=1, detail=False)
    fit = fit_table(table, family, options)
    run = replace(fit.run, statistics=storable(family, fit.run.statistics))
    fitted = finish(replace(fit, run=run))
    statistics = fitted.own_statistics().scaled(task.rows.sum() / fitted.rows)
    return Outcome(Statistics(statistics.weight, statistics.blocks), fitted)
