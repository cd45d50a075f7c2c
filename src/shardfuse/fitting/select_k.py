"""Choosing the number of components by BIC, on the way down from too many."""

from collections.abc import Callable

import numpy as np

from shardfuse.engine.em import Run
from shardfuse.fitting.search import Search
from shardfuse.statistics.statistics import ratio

LARGEST_AUTO = 64
KEPT_SHARE = 0.55  # a start was large enough if at most this share of it is kept
COSTLY = 1e9  # work per pass
FLAT_SIZE = 16  # from which a few components more or less may hardly matter
SAMPLING_CHARGE = 1.5  # per parameter and sampled row; noise alone gains about 0.5


def _charge(rows: float) -> float:
    """BIC's, for one parameter, in nats per row."""
    return float(np.log(max(rows, 8)) / (2 * rows))


def penalised(run: Run, rows: float) -> float:
    """Return -BIC / (2 rows), less what a fit to a sample of those rows gains by chance."""
    statistics = run.statistics
    share = statistics.weight / statistics.weight.sum()
    chance = np.maximum(ratio(share, statistics.lines) - 1 / rows, 0).mean()
    charge = _charge(rows) + SAMPLING_CHARGE * chance
    return float(run.loglik - run.mixture.family.free_parameters(len(share)) * charge)


class Descent:
    """Merges components away for as long as BIC gains by it."""

    def __init__(self, search: Search, run: Run, rows: float) -> None:
        self.search, self.rows, family = search, rows, search.rows.family
        # Progress has to be followed until it is small beside one component's penalty.
        self.tol = family.added_parameters() / len(search.rows) / 20
        passes = 4 if self._costly(run.mixture.components) else 10
        self.best = self.above = search.improve(run.statistics, passes, self.tol)

    def _costly(self, size: int) -> bool:
        return self.search.rows.work(size) >= COSTLY

    def _flat_towards(self, other: Run) -> bool:
        """Whether BIC changes by under half of what the components between are charged."""
        apart = abs(other.mixture.components - self.size)
        difference = penalised(self.best, self.rows) - penalised(other, self.rows)
        charge = self.search.rows.family.added_parameters() * _charge(self.rows)
        return difference < apart * charge / 2

    def _close_call(self, below: Run) -> bool:
        """Whether BIC is so flat on both sides that a finer search would rank only noise."""
        near = self.size >= FLAT_SIZE and 6 * (self.size - below.mixture.components) <= self.size
        return near and self._flat_towards(below) and self._flat_towards(self.above)

    def attempt(self, size: int, start: Run | None = None) -> Run:
        """Merge the best run, or `start`, down to `size`, and keep the result if it is better."""
        passes = 4 if self._costly(size) else 12
        trial = self.search.merge(start or self.best, max(size, 1), passes, self.tol)
        ours, theirs = (penalised(run, self.rows) for run in (trial, self.best))
        # Going back up has to gain something, or two equal sizes would take turns for ever.
        if ours >= theirs + (self.tol if size >= self.size else 0):
            self.best, self.above = trial, start or self.best
        return trial

    @property
    def size(self) -> int:
        return self.best.mixture.components

    def finish(self, stride: int = 0) -> Run:
        stride = stride or max(1, self.size // 3)
        while self.size > 1:
            trial = self.attempt(self.size - stride)
            if trial is self.best:
                stride = max(1, min(stride, self.size // 3))
            elif self._close_call(trial):
                return self.best
            elif stride > 1:
                stride //= 2
            elif self.size == 2 or self.attempt(self.size - 2, trial) is not self.best:
                break
        # A long stride may have passed over the best size.
        while (gap := self.above.mixture.components - self.size) > 1:
            if (trial := self.attempt(self.size + gap // 2, self.above)) is self.best:
                return self.finish(max(1, gap // 4))
            self.above = trial
        return self.best


def choose_size(
    overfit: Callable[[int], tuple[Search, Run]], first: int, largest: int, rows: float
) -> tuple[Search, Run]:
    """Double the starting size until BIC leaves components to spare."""
    size = min(first, largest)
    while True:
        search, fine = overfit(size)
        descent = Descent(search, fine, rows)
        descent.attempt(int(KEPT_SHARE * size))
        if size >= largest or descent.size <= KEPT_SHARE * size:
            best = descent.finish()
            if size >= largest or descent.size <= KEPT_SHARE * size:
                return search, best
        size = min(2 * size, largest)
