"""Leave-one-out EM, for components that have few rows for their columns.

Such a covariance fits its own rows so well that plain EM never moves a row to another component,
and ends where it began. Here each row is scored by components that were fitted without it.
"""

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import (
    Expectation,
    e_step,
    leave_one_out_densities,
    normalise,
    summarise,
)
from shardfuse.mixture.estimation import smooth
from shardfuse.mixture.mixture import Mixture
from shardfuse.statistics.groups import ratio
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array

MIN_SHARE = 0.6  # of the mean size, below which a component is kept from shrinking


class LeaveOneOutStep:
    """An E-step that remembers the last responsibilities, to take each row out of its component."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        self._share: Array | None = None  # (K, n_rows): the part of each component that each row is
        self._min_sizes = np.zeros(0)

    def start(self, resp: Array) -> Statistics:
        """Return the smoothed statistics of these (K, n_rows) responsibilities."""
        sizes = resp.sum(1)
        self._min_sizes = np.minimum(sizes, MIN_SHARE * sizes.mean()).astype(int)
        return self._summarise(resp)

    def __call__(self, mixture: Mixture, single: bool) -> Expectation:
        data = self.data
        if data.has_missing.any():  # the downdate has no cheap form for incomplete rows
            result = e_step(data, mixture, single)
            return Expectation(smooth(data.family, result.statistics)[0], result.loglik)
        started = self._share is not None and len(self._share) == mixture.components
        joint = leave_one_out_densities(data, mixture, self._share if started else None)
        bonus = _favour_small(joint, self._min_sizes if started else np.zeros(len(joint), int))
        densities = normalise(joint) - bonus @ joint
        loglik = float(np.average(densities.astype(float), weights=data.table.weights))
        return Expectation(self._summarise(joint) if started else self.start(joint), loglik)

    def _summarise(self, resp: Array) -> Statistics:
        smoothed, added = smooth(self.data.family, summarise(self.data, resp, single=True))
        n, weights = smoothed.effective_n, self.data.table.weights
        unit = ratio(n / (n + added + 1e-30), smoothed.weight + 1e-30)[:, None]
        self._share = resp * (unit if weights is None else unit * weights).astype(np.float32)
        return smoothed


def _favour_small(joint: Array, min_sizes: Array) -> Array:
    """Raise each component's scores until it wins `min_sizes` rows, and return by how much.

    A larger component predicts better just for being larger, and would absorb the others.
    """
    bonus = np.zeros(len(joint), joint.dtype)
    for _ in range(2):
        best = joint.max(0)
        wins = [np.count_nonzero(row) for row in joint == best]
        for k in np.flatnonzero(wins < min_sizes):
            lift = np.partition(best - joint[k], min_sizes[k] - 1)[min_sizes[k] - 1]
            joint[k] += lift
            bonus[k] += lift
    return bonus
