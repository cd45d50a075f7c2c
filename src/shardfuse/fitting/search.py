"""The moves from which a search for a good optimum is built: cluster, run EM, split and merge."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import assign, e_step, summarise
from shardfuse.engine.em import Run, Schedule, em
from shardfuse.families.product import Product
from shardfuse.fitting.held_out import LeaveOneOutStep
from shardfuse.fitting.kmeans import coordinates, kmeans
from shardfuse.mixture.estimation import UNDERSAMPLED, min_samples, smooth, with_prior
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.reduction import agglomerate, merge_small
from shardfuse.statistics.groups import members
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array

START_ITER = 10  # turn a partition into a mixture
ROUGH_TOL = 1e-3  # nats per row per iteration, for runs that only have to be ranked


def tolerance(data: Dataset, n_components: int) -> float:
    """Return a gain per iteration that is small beside the sampling error of the estimate."""
    noise = data.family.free_parameters(n_components) / data.n_samples
    return float(np.clip(2e-2 * noise, 2e-4, 3e-3))


def is_undersampled(data: Dataset, n_components: int) -> bool:
    return len(data) < UNDERSAMPLED * n_components * min_samples(data.family)


def m_step_with_prior(family: Product, statistics: Statistics) -> Mixture:
    return Mixture.estimate(family, with_prior(statistics))


@dataclass(frozen=True)
class Search:
    """Moves among mixtures, on rows that are few enough to pass over many times."""

    data: Dataset
    rng: np.random.Generator
    min_rows: float
    leave_one_out: bool = True  # whether undersampled components get leave-one-out steps

    def holds_out(self, n_components: int) -> bool:
        """Say whether a run of this size scores each row by components fitted without it."""
        return self.leave_one_out and is_undersampled(self.data, n_components)

    @cached_property
    def one_component(self) -> Statistics:
        start = Mixture.estimate(self.data.family, summarise(self.data))
        schedule = Schedule(60, ROUGH_TOL / 10, m_step=m_step_with_prior)
        return em(self.data, start, schedule).statistics

    def improve(self, start: Statistics, max_iter: int, tol: float = ROUGH_TOL) -> Run:
        """Run EM from these statistics."""
        family = self.data.family
        start, _ = merge_small(family, start, 0)
        if self.holds_out(len(start)):
            schedule = Schedule(min(max_iter, START_ITER), tol, self.min_rows, momentum=False)
            return em(LeaveOneOutStep(self.data), Mixture.estimate(family, start), schedule)
        m_step = m_step_with_prior if self.data.has_missing.any() else Mixture.estimate
        schedule = Schedule(max_iter, tol, self.min_rows, m_step=m_step)
        return em(self.data, m_step(family, start), schedule)

    def from_partition(self, groups: Array, max_iter: int = START_ITER) -> Run:
        """Run EM from a group number for each row."""
        data, family, n_groups = self.data, self.data.family, int(groups.max()) + 1
        if data.has_missing.any():
            # EM forgets a crude imputation very slowly, so begin with one Gaussian's regressions.
            copies = m_step_with_prior(family, self.one_component[np.zeros(n_groups, dtype=int)])
            return self._from_filled(groups, copies, max_iter)
        if not self.holds_out(n_groups):
            return self.improve(summarise(data, groups, single=True), max_iter)
        step = LeaveOneOutStep(data)
        start = step.start((groups == np.arange(n_groups)[:, None]).astype(np.float32))
        schedule = Schedule(max_iter, ROUGH_TOL, self.min_rows, momentum=False)
        return em(step, Mixture.estimate(family, start), schedule)

    def cluster(self, n_groups: int, rows: Array | slice = slice(None)) -> Array:
        """Partition these rows by k-means."""
        table = self.data.table
        points = coordinates(self.data.family, table.rows(rows))
        return kmeans(points, n_groups, self.rng, table.row_weights(rows))

    def split(self, mixture: Mixture, extra: int, max_iter: int) -> Run:
        """Cut `extra` more components from the heavier ones by k-means, and run EM."""
        parents = assign(self.data, mixture)
        groups, count = parents.copy(), 0
        parts = members(groups)
        weight = np.bincount(groups, self.data.table.weights)
        odds = np.sqrt(weight[weight > 0]) * [len(rows) >= 2 * self.min_rows for rows in parts]
        # Systematic sampling, which gives each component its expected number of cuts within one.
        cuts = np.diff(
            np.floor(np.cumsum([0, *odds]) * extra / (odds.sum() or 1) + self.rng.random())
        )
        for rows, more in zip(parts, cuts.astype(int), strict=True):
            groups[rows] = count + (self.cluster(more + 1, rows) if more else 0)
            count = groups[rows].max() + 1
        if not self.data.has_missing.any():
            return self.from_partition(groups, max_iter)
        parents = parents[np.unique(groups, return_index=True)[1]]
        return self._from_filled(groups, mixture.copies(parents), max_iter)

    def _from_filled(self, groups: Array, filler: Mixture, max_iter: int) -> Run:
        """Run EM from a partition. Each group's component of `filler` imputes its values."""
        start = e_step(self.data, filler, single=True, groups=groups).statistics
        return self.improve(smooth(self.data.family, start)[0], max_iter)

    def merge(self, run: Run, n_components: int, max_iter: int = 40, tol: float = ROUGH_TOL) -> Run:
        """Merge a run's components down to `n_components`, and go on with EM."""
        groups = agglomerate(self.data.family, run.statistics, n_components)
        return self.improve(run.statistics.merge(groups), max_iter, tol)

    def refill(self, run: Run, n_components: int) -> Run:
        """Replace components that became too small, by splitting others if their rows allow it."""
        extra, failures = n_components - run.mixture.components, 0
        while extra > 0 and failures < 2:
            grown = self.split(run.mixture, extra, 2 * START_ITER)
            if grown.mixture.components > run.mixture.components:
                run, extra = grown, min(extra, n_components - grown.mixture.components)
            else:  # so many cuts may leave every part too small
                extra, failures = (extra + 1) // 2, failures + (extra == 1)
        return run
