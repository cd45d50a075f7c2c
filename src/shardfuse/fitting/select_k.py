"""Choosing the number of components by BIC, merging downwards from too many."""

from collections.abc import Callable

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.em import Run, Schedule, em
from shardfuse.families.base import VALUES
from shardfuse.fitting.budgets import COSTLY_PASS, work
from shardfuse.fitting.search import START_ITER, Search
from shardfuse.mixture.mixture import Mixture
from shardfuse.statistics.groups import ratio

MAX_AUTO_COMPONENTS = 512
KEPT_SHARE = 0.55  # a start was large enough if at most this share of its components is kept
FLAT_SIZE = 16  # from which a few components more or less may hardly matter
AIC = 1.0  # nats for each parameter
SAMPLING_PENALTY = 1.5  # per parameter and sampled row; noise alone gains about 0.5


def _bic_penalty(n_samples: float) -> float:
    """Return BIC's penalty for one parameter, in nats per row."""
    return float(np.log(max(n_samples, 8)) / (2 * n_samples))


def penalised_loglik(data: Dataset, run: Run, n_samples: float, penalty: float) -> float:
    """Return the nats per row less `penalty` for each parameter: -BIC / (2 n), with BIC's.

    What the run gained by chance, if it saw only a sample of the `n_samples`, is taken off too.
    """
    statistics = run.statistics
    share = statistics.weight / statistics.weight.sum()
    chance = np.maximum(ratio(share, statistics.effective_n) - 1 / n_samples, 0).mean()
    penalty += SAMPLING_PENALTY * chance
    loglik = run.loglik - (_gain_from_binning(run) if data.weights_are_counts else 0)
    return float(loglik - run.mixture.family.free_parameters(len(share)) * penalty)


def _gain_from_binning(run: Run) -> float:
    """Return the log-likelihood that is lost if rows are spread evenly over their bins.

    A histogram's rows sit at the centres of its bins, where a spike on each would score best.
    """
    family, mixture, statistics = run.mixture.family, run.mixture, run.statistics
    # Only on the whole real line are a family's moments those of the values themselves.
    blocks = (
        m.widened(width**2 / 12) if f.support == VALUES else m
        for f, m, width in family.blocks(statistics)
    )
    binned, spread = (
        family.expected_loglik(mixture.parameters, s, paired=True)
        for s in (statistics, statistics.with_blocks(blocks))
    )
    return float(mixture.weights @ (binned - spread))


class Descent:
    """Merges components while a criterion improves, in strides that shrink near the best size."""

    def __init__(
        self, search: Search, run: Run, n_samples: float, nats: float | None = None
    ) -> None:
        """`nats` for each parameter take the place of BIC's penalty."""
        self.search, self.n_samples = search, n_samples
        self.penalty = _bic_penalty(n_samples) if nats is None else nats / n_samples
        # Progress has to be followed until it is small beside one component's penalty.
        self.tol = search.data.family.component_parameters / len(search.data) / 20
        max_iter = 4 if self._is_costly(run.mixture.components) else 10
        self.best = self.above = search.improve(run.statistics, max_iter, self.tol)
        self._scores: dict[int, float] = {}  # the best of each size
        self._shortfall(self.best)

    @property
    def size(self) -> int:
        return self.best.mixture.components

    @property
    def tried(self) -> dict[str, float]:
        """The criterion at each size that was tried, less the lowest."""
        best = max(self._scores.values())
        return {
            str(size): round(2 * self.n_samples * (best - score), 1)
            for size, score in sorted(self._scores.items())
        }

    def is_coarse(self, least: float, margin: float = 0) -> bool:
        """Say whether a clearly larger size gained over `least` nats for each further parameter.

        It must have gained `margin` nats per row on top of that.
        """
        relief = self.penalty - least / self.n_samples
        relief *= self.search.data.family.component_parameters
        return any(
            score + relief * (size - self.size) > self._scores[self.size] + margin
            for size, score in self._scores.items()
            if size >= 1.5 * self.size
        )

    def offer(self, start: Mixture) -> None:
        """Take one step from a mixture that was found elsewhere, and keep it if it is better."""
        if self._shortfall(run := em(self.search.data, start, Schedule(1, 0))) < 0:
            self.best = self.above = run

    def attempt(self, size: int, start: Run | None = None) -> Run:
        """Merge the best run, or `start`, down to `size`, and keep the result if it is better."""
        max_iter = 4 if self._is_costly(size) else 12
        trial = self.search.merge(start or self.best, max(size, 1), max_iter, self.tol)
        # Going back up has to gain something, or two equal sizes would take turns for ever.
        if self._shortfall(trial) <= (-self.tol if size >= self.size else 0):
            self.best, self.above = trial, start or self.best
        return trial

    def finish(self, stride: int = 0) -> Run:
        """Descend to the best size, and return its run."""
        stride = stride or max(1, self.size // 3)
        while self.size > 1:
            trial = self.attempt(self.size - stride)
            if trial is self.best:
                stride = max(1, min(stride, self.size // 3))
            elif self._is_flat(trial):
                return self.best
            elif stride > 1:
                stride //= 2
            elif self.size == 2 or self.attempt(self.size - 2, trial) is not self.best:
                break
        # A long stride may have passed over the best size, so bisect what it skipped.
        while (skipped := self.above.mixture.components - self.size) > 1:
            if (trial := self.attempt(self.size + skipped // 2, self.above)) is self.best:
                return self.finish(max(1, skipped // 4))
            self.above = trial
        return self.best

    def _is_costly(self, size: int) -> bool:
        return work(self.search.data, size) >= COSTLY_PASS

    def _shortfall(self, run: Run) -> float:
        best, other = (
            penalised_loglik(self.search.data, r, self.n_samples, self.penalty)
            for r in (self.best, run)
        )
        size = run.mixture.components
        self._scores[size] = max(other, self._scores.get(size, other))
        return best - other

    def _is_flat(self, below: Run) -> bool:
        """Say whether BIC changes so little on both sides that a finer search would rank noise."""
        each = self.search.data.family.component_parameters * self.penalty
        near = self.size >= FLAT_SIZE and 6 * (self.size - below.mixture.components) <= self.size
        return near and all(
            self._shortfall(run) < abs(run.mixture.components - self.size) * each / 2
            for run in (below, self.above)
        )


def select_k(
    overfit: Callable[[int], tuple[Search, Run]], first: int, largest: int, n_samples: float
) -> Descent:
    """Find the run with the best BIC. `overfit` gives a run of about the size that it is asked.

    That size doubles from `first` until BIC prefers clearly fewer components.
    """
    size = min(first, largest)
    while True:
        search, run = overfit(size)
        descent = Descent(search, run, n_samples)
        descent.attempt(int(KEPT_SHARE * size))
        if size >= largest or descent.size <= KEPT_SHARE * size:
            descent.finish()
            if size >= largest or descent.size <= KEPT_SHARE * size:
                return descent
        size = min(2 * size, largest)


def grow(
    search_for: Callable[[int, bool], Search], run: Run, largest: int, n_samples: float
) -> Descent | None:
    """Double the components by splitting until BIC objects, and descend from there.

    Returns None if the first doubling gains no more than chance. `search_for(size, is_first)`
    gives enough rows to judge that size.
    """
    search = None
    while (size := run.mixture.components) < largest:
        wanted = min(2 * size, largest)
        before, search = search, search_for(wanted, search is None)
        if before is None or search.data is not before.data:
            run = search.improve(run.statistics, 2)
        trial = search.split(run.mixture, wanted - size, START_ITER)
        added = search.data.family.component_parameters * (trial.mixture.components - size)
        gain = (trial.loglik - run.loglik) / added if added > 0 else 0
        if gain > SAMPLING_PENALTY / search.data.n_samples:
            run = trial
        elif before is None:
            return None
        if run is not trial or gain < _bic_penalty(n_samples):
            break
    if search is None:
        return None
    descent = Descent(search, run, n_samples)
    descent.finish()
    return descent
