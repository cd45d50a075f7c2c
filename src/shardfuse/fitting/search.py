"""Finding a good optimum: fit too many components to a sample, then merge the spare ones away."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardfuse.engine.dataset import Sweep
from shardfuse.engine.em import Run, Schedule, em, fold
from shardfuse.fitting.held_out import HeldOut
from shardfuse.fitting.kmeans import embed, kmeans
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.reduction import agglomerate
from shardfuse.statistics.statistics import Statistics, members
from shardfuse.table import Array

SETTLING = 10  # passes that turn a partition into a mixture
ROUGH = 1e-3  # nats per row per pass, for work that only has to rank candidates


@dataclass(frozen=True)
class Search:
    """Moves among mixtures, on rows that are few enough to pass over many times."""

    rows: Sweep
    rng: np.random.Generator
    min_rows: float
    held_out: bool = True  # whether scarce components get held-out steps

    def scarce(self, size: int) -> bool:
        return self.held_out and self.rows.scarce(size)

    @cached_property
    def overall(self) -> Statistics:
        start = Mixture.estimate(self.rows.family, self.rows.summarize())
        return em(self.rows, start, Schedule(60, ROUGH / 10)).statistics

    def improve(self, start: Statistics, passes: int, tol: float = ROUGH) -> Run:
        """Run EM from these statistics."""
        family = self.rows.family
        start, _ = fold(family, start, 0)
        if self.scarce(len(start)):
            schedule = Schedule(min(passes, SETTLING), tol, self.min_rows, momentum=False)
            return em(HeldOut(self.rows), Mixture.estimate(family, start), schedule)
        return em(self.rows, Mixture.estimate(family, start), Schedule(passes, tol, self.min_rows))

    def settle(self, groups: Array, passes: int = SETTLING) -> Run:
        """Run EM from a partition of the rows."""
        size = int(groups.max()) + 1
        if self.rows.gaps.any():
            # EM forgets a crude filling very slowly, so begin with one Gaussian's regressions.
            copies = Mixture.estimate(self.rows.family, self.overall[np.zeros(size, dtype=int)])
            start = self.rows.step(copies, single=True, groups=groups).statistics
            return self.improve(self.rows.family.smooth(start)[0], passes)
        if not self.scarce(size):
            return self.improve(self.rows.summarize(groups, single=True), passes)
        stepper = HeldOut(self.rows)
        start = stepper.start((groups == np.arange(size)[:, None]).astype(np.float32))
        schedule = Schedule(passes, ROUGH, self.min_rows, momentum=False)
        return em(stepper, Mixture.estimate(self.rows.family, start), schedule)

    def cluster(self, size: int, chosen: Array | slice = slice(None)) -> Array:
        """Partition the chosen rows by k-means."""
        table = self.rows.table
        points = embed(self.rows.family, table.rows(chosen))
        return kmeans(points, size, self.rng, table.row_weights(chosen))

    def divide(self, mixture: Mixture, extra: int) -> Array:
        """Partition the rows by component, with `extra` more parts cut from the heavier ones."""
        groups, count = self.rows.assign(mixture), 0
        parts = members(groups)
        weight = np.bincount(groups, self.rows.table.weights)
        odds = np.sqrt(weight[weight > 0]) * [len(rows) >= 2 * self.min_rows for rows in parts]
        cuts = np.diff(
            np.floor(np.cumsum([0, *odds]) * extra / (odds.sum() or 1) + self.rng.random())
        )
        for rows, more in zip(parts, cuts.astype(int), strict=True):
            groups[rows] = count + (self.cluster(more + 1, rows) if more else 0)
            count = groups[rows].max() + 1
        return groups

    def merge(self, run: Run, size: int, passes: int = 40, tol: float = ROUGH) -> Run:
        """Merge a run's components down to `size`, and go on with EM."""
        groups = agglomerate(self.rows.family, run.statistics, size)
        return self.improve(run.statistics.merge(groups), passes, tol)

    def restore(self, run: Run, size: int) -> Run:
        """Replace components that were folded away, if the rows can bear others."""
        for _ in range(2):
            if (missing := size - run.mixture.components) > 0:
                grown = self.settle(self.divide(run.mixture, missing), 2 * SETTLING)
                run = grown if grown.mixture.components > run.mixture.components else run
        return run


def subsample(rows: Sweep, count: int, rng: np.random.Generator) -> tuple[Sweep, Array]:
    """Return a random `count` of the rows and their positions; all, if that saves little."""
    if len(rows) < 1.3 * count:
        return rows, np.arange(len(rows))
    index = np.sort(rng.choice(len(rows), count, replace=False, shuffle=False))
    return rows.of(rows.table.take(index)), index


def large_sample(rows: Sweep, rng: np.random.Generator) -> Sweep:
    """As many rows as may be copied without a thought for memory."""
    return subsample(rows, 2**21 // len(rows.family.columns), rng)[0]
