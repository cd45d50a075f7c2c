"""Weighted draws that stand in for the rows behind the sources."""

from dataclasses import dataclass

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import map_posteriors
from shardfuse.engine.em import Run
from shardfuse.families.draws import matched_draws, min_draws
from shardfuse.families.product import with_counts
from shardfuse.fitting.budgets import SEARCH_DRAWS
from shardfuse.fitting.search import Search
from shardfuse.fitting.select_k import select_k
from shardfuse.fusion.sources import impute
from shardfuse.fusion.task import Task
from shardfuse.mixture.estimation import min_samples
from shardfuse.progress import report, watching
from shardfuse.statistics.groups import members, ratio
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array, Table


@dataclass(frozen=True)
class Draws:
    sources: Statistics
    data: Dataset
    owner: Array  # the source of each row

    @classmethod
    def of(cls, task: Task, groups: Array, count: int, rng: np.random.Generator) -> "Draws":
        """Draw about `count` complete rows. Sources of one group impute each other's columns."""
        family, sources = task.family, impute(task.family, task.sources, groups)
        # The square root gives rare sources more than their share, at little cost to the rest.
        share, least = np.sqrt(sources.weight), min_draws(family)
        # Counts take only a few values, so that many sources are drawn from at once.
        level = np.rint(2 * np.log2(np.maximum(count * share / share.sum() / least, 1)))
        counts = (least * 2 ** (level / 2) / 2).astype(int) * 2
        batches = members(counts)
        drawn = [matched_draws(family, sources[some], counts[some[0]], rng) for some in batches]
        rows, weights = map(np.concatenate, zip(*drawn, strict=True))
        table = Table("draws", family.columns, rows, weights=weights / weights.mean())
        order = np.concatenate(batches)
        data = Dataset(table, family, np.zeros(len(family.columns), dtype=bool))
        return cls(sources, data, np.repeat(order, counts[order]))

    def search(self, rng: np.random.Generator) -> Search:
        return Search(self.data, rng, min_samples(self.data.family) + 2, leave_one_out=False)

    def real_statistics(self, run: Run) -> Statistics:
        """Return a run's statistics with the counts of the real rows, in place of the draws'."""
        family, sources, weights = self.data.family, self.sources, self.data.table.weights
        assert weights is not None
        total = sources.weight.sum()
        statistics = run.statistics.scaled(total / self.data.weight)
        if not (sources.is_weighted or sources.has_missing):
            return Statistics(statistics.weight, statistics.blocks)
        squares = ratio((sources.weight / total) ** 2, sources.effective_n)
        counts = np.column_stack([sources.weight, squares, family.observed(sources)])
        per_draw = ratio(counts, np.bincount(self.owner, weights)[:, None])

        def count(_: Array, resp: Array, span: slice) -> Array:
            return (resp * weights[span]) @ per_draw[self.owner[span]]

        counts = sum(map_posteriors(self.data, run.mixture, count), np.zeros(1))
        # The last M-step moved the weights a little, so the counts are scaled to follow.
        counts *= ratio(statistics.weight, counts[:, 0])[:, None]
        effective_n = ratio((statistics.weight / total) ** 2, counts[:, 1])
        return with_counts(family, statistics, effective_n, counts[:, 2:])


def choose_components(task: Task, rng: np.random.Generator) -> Statistics:
    """Return the components of the size that BIC prefers, at the pooled number of rows."""
    first = min(max(8, 2 * task.median_size()), task.largest_auto)
    groups = task.reducer.greedy(first).groups
    search = Draws.of(task, groups, max(SEARCH_DRAWS, 400 * first), rng).search(rng)

    def overfit(size: int) -> tuple[Search, Run]:
        return search, search.improve(task.reducer.greedy(size).merged, 4)

    report("Choosing the size", 0)
    with watching(None):
        return select_k(overfit, first, task.largest_auto, task.sources.n_samples)[1].statistics
