"""The prior that keeps many small components from overfitting: pseudo-rows like all the others.

A model file holds only statistics, so this is part of its format, as docs/model-file.md gives it.
"""

from dataclasses import replace

import numpy as np

from shardfuse.families.auto.states import States
from shardfuse.statistics.linalg import diagonal
from shardfuse.statistics.moments import FullMoments, Moments
from shardfuse.table import Array

STATE_ROWS = 1.0
UNSEEN_ROWS = 0.5  # Jeffreys' prior, for a state that hardly any row was in


def smoothed(states: States, blocks: list[Moments], effective_n: Array) -> list[Moments]:
    """Add the pseudo-rows to the moments of the states, and of the scores if there are any."""
    shares, *scores = blocks
    overall = np.average(shares.mean, axis=0, weights=shares.weight)
    own = (effective_n / (effective_n + STATE_ROWS))[:, None]
    unseen = np.maximum(UNSEEN_ROWS / effective_n.sum() - overall, 0)
    mean = states.normalised(own * shares.mean + (1 - own) * overall + unseen)
    return [
        replace(shares, mean=mean),
        *(_smoothed_scores(m, effective_n) for m in scores if isinstance(m, FullMoments)),
    ]


def _smoothed_scores(moments: FullMoments, effective_n: Array) -> FullMoments:
    """An inverse-Wishart prior, whose scale is the pooled covariance within the components."""
    size = moments.mean.shape[1]
    pooled = np.tensordot(moments.weight / moments.weight.sum(), moments.covariance, 1)
    ridge = size / (size + effective_n.sum())
    pooled = (1 - ridge) * pooled + ridge * np.diag(diagonal(pooled))
    own = (effective_n / (effective_n + 1 + size / 2))[:, None, None]
    return replace(moments, covariance=own * moments.covariance + (1 - own) * pooled)
