"""An outline for a model that has none, such as one of version 1: that of the model's draws.

It has the model's shape and not the rows', so it can be compared only with others of its sort.
"""

from dataclasses import replace

import numpy as np

from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.labels import POOL
from shardfuse.mixture.profile import Outline
from shardfuse.privacy.outline import outline_of
from shardfuse.privacy.sample import Sample
from shardfuse.table import Table

DRAWN_CELLS = 2**16
DRAWS = (512, 4096)


def implied_outline(model: Fitted) -> Outline:
    family, statistics = model.family, model.own_statistics()
    count = int(np.clip(DRAWN_CELLS // len(model.columns), *DRAWS))
    rows = np.concatenate(list(model.empirical().draw(count, np.random.default_rng(0))))
    rows[:, model.unseen()] = np.nan
    listed = {name: set(labels) - {POOL} for name, labels in family.labels.items()}
    table = Table("draws", model.columns, rows, labels=family.labels)
    outline = outline_of(table, Sample.of(table), 0, listed)
    # Its errors are those of the shard's rows and of the draws together.
    sampled = max(1, round(1 / (1 / statistics.n_samples + 1 / outline.sampled)))
    observed = model.observed_share().clip(0, 1).round(6)
    scales = dict(zip(model.columns, observed * sampled / outline.sampled, strict=True))
    labels = {
        name: {label: n for label, times in counts.items() if (n := round(times * scales[name]))}
        for name, counts in outline.labels.items()
    }
    return replace(
        outline,
        rows=model.rows,
        sampled=sampled,
        statistics={**outline.statistics, "missing": 1 - observed},
        labels=labels,
        compared=0,
        repeated=0,
    )
