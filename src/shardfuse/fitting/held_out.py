"""EM steps for components that have few rows for their columns.

Such a covariance bends towards its own rows, so plain EM never moves one, and ends where it
began. Here each row is scored by components fitted without it.
"""

import numpy as np

from shardfuse.engine.dataset import Step, Sweep, normalise
from shardfuse.mixture.mixture import Mixture
from shardfuse.statistics.statistics import Statistics, ratio
from shardfuse.table import Array

LEAST_SHARE = 0.6  # of the mean size, below which a component is kept from shrinking


class HeldOut:
    def __init__(self, rows: Sweep) -> None:
        self.rows = rows
        self._own: Array | None = None  # (K, rows): how much of each component each row was
        self._least = np.zeros(0)

    def start(self, shares: Array) -> Statistics:
        """Return smoothed statistics for these (K, rows) shares, and remember them."""
        sizes = shares.sum(1)
        self._least = np.minimum(sizes, LEAST_SHARE * sizes.mean()).astype(int)
        return self._gather(shares)

    def step(self, mixture: Mixture, single: bool = False, again: bool = True) -> Step:
        if self.rows.gaps.any():  # the downdate has no cheap form for rows with gaps
            step = self.rows.step(mixture, single)
            return Step(self.rows.family.smooth(step.statistics)[0], step.loglik)
        known = self._own is not None and len(self._own) == mixture.components
        joint = self.rows.joint(mixture, self._own if known else None)
        boost = _protect_small(joint, self._least if known else np.zeros(len(joint), dtype=int))
        densities = normalise(joint) - boost @ joint
        loglik = float(np.average(densities.astype(float), weights=self.rows.table.weights))
        return Step(self._gather(joint) if known else self.start(joint), loglik)

    def _gather(self, shares: Array) -> Statistics:
        smoothed, added = self.rows.family.smooth(self.rows.summarize(shares, single=True))
        evidence, weights = smoothed.evidence, self.rows.table.weights
        unit = ratio(evidence / (evidence + added + 1e-30), smoothed.weight + 1e-30)[:, None]
        self._own = shares * (unit if weights is None else unit * weights).astype(np.float32)
        return smoothed


def _protect_small(joint: Array, least: Array) -> Array:
    """Raise a component's scores until it wins `least` rows, and return by how much.

    A larger component predicts better for its size alone, and would swallow the others.
    """
    boost = np.zeros(len(joint), joint.dtype)
    for _ in range(2):
        best = joint.max(0)
        wins = [np.count_nonzero(row) for row in joint == best]
        for k in np.flatnonzero(wins < least):
            lift = np.partition(best - joint[k], least[k] - 1)[least[k] - 1]
            joint[k] += lift
            boost[k] += lift
    return boost
