"""Checking EM's result against the rows that it was fitted to."""

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import e_step, summarise
from shardfuse.engine.em import Run
from shardfuse.errors import warn
from shardfuse.mixture.checks import moved_columns
from shardfuse.mixture.estimation import regularise
from shardfuse.mixture.mixture import Mixture

MARGIN = 0.1  # nats per row by which a run may trail one component, beside what its priors cost


def checked(data: Dataset, run: Run) -> Run:
    """Return the run if it is sound, and otherwise one component, with a warning.

    One component takes no search, so any run should score as well and keep the same moments.
    """
    family, has_missing = data.family, data.has_missing.any()
    if np.isnan(run.loglik) and len(run.statistics) == 1:  # a closed form, with no E-step
        return run
    total = run.statistics.total()
    if has_missing or not np.isfinite(run.loglik):
        total = summarise(data)
    single = Mixture.estimate(family, regularise(family, total, size_was_chosen=True))
    if has_missing:
        baseline = e_step(data, single, single=True, cache=False).loglik
    else:
        baseline = float(family.expected_loglik(single.parameters, total, paired=True)[0])
    margin = MARGIN + family.free_parameters(len(run.statistics)) / data.n_samples
    if run.loglik > baseline - margin and not moved_columns(family, total, run.statistics).any():
        return run
    warn(
        f"{data.table.name}: EM broke down, so the model is one plain component; look for absurd "
        "values, and for columns that are nearly empty"
    )
    return Run(single, total, baseline, run.iterations, True, np.zeros(1, dtype=int))
