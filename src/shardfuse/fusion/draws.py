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
from shardfuse.fitting.select_k import AIC, Descent, select_k
from shardfuse.fitting.summary import MIN_GROUP
from shardfuse.fusion.sources import impute
from shardfuse.fusion.task import Outcome, Task
from shardfuse.mixture.estimation import min_samples, without_floors
from shardfuse.mixture.reduction import cross_loglik
from shardfuse.progress import report, watching
from shardfuse.statistics.groups import members, ratio
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array, Table

SOURCES_EACH = 4  # for each component, at the least; with fewer, it only repeats their noise
EDGE_GAIN = 0.01  # nats per row that components can gain from the edges of a summary's cells
GAIN_SEEN = 0.25  # of what a further component gains on real rows; smooth draws hide the rest
DRAWS_EACH = 200  # for each component of a size that is tried


@dataclass(frozen=True)
class Draws:
    sources: Statistics
    data: Dataset
    owner: Array  # the source of each row

    @classmethod
    def of(cls, task: Task, groups: Array, count: int, rng: np.random.Generator) -> "Draws":
        """Draw about `count` rows, in which a column that their source never saw is missing.

        Sources of one group impute each other's partly observed columns.
        """
        family, sources = task.family, impute(task.family, task.sources, groups)
        # The square root gives rare sources more than their share, at little cost to the rest.
        share, least = np.sqrt(sources.weight), min_draws(family)
        # Counts take only a few values, so that many sources are drawn from at once.
        level = np.rint(2 * np.log2(np.maximum(count * share / share.sum() / least, 1)))
        counts = (least * 2 ** (level / 2) / 2).astype(int) * 2
        batches = members(counts)
        drawn = [matched_draws(family, sources[some], counts[some[0]], rng) for some in batches]
        rows, weights = map(np.concatenate, zip(*drawn, strict=True))
        order = np.concatenate(batches)
        unknown = (observed := family.observed(sources)) == 0
        unknown &= observed.any(0)
        rows[np.repeat(unknown[order], counts[order], axis=0)] = np.nan
        table = Table("draws", family.columns, rows, weights=weights / weights.mean())
        data = Dataset(table, family, unknown.any(0))
        return cls(sources, data, np.repeat(order, counts[order]))

    def search(self, rng: np.random.Generator) -> Search:
        return Search(self.data, rng, min_samples(self.data.family) + 2, leave_one_out=False)

    def real_statistics(self, run: Run) -> Statistics:
        """Return a run's statistics with the counts of the real rows, in place of the draws'."""
        family, sources, weights = self.data.family, self.sources, self.data.table.weights
        assert weights is not None
        total = sources.weight.sum()
        statistics = without_floors(family, run.statistics).scaled(total / self.data.weight)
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


def choose_components(task: Task, rng: np.random.Generator) -> Outcome:
    """Return the components of the best size, and the criteria of the sizes that were tried.

    BIC finds the number of clear clusters. If larger sizes go on gaining more than chance, no
    size is the true one, and AIC then picks one that predicts better. Its penalty is scaled to the
    gains that draws can show.
    """
    first, n_samples = (
        min(max(8, 2 * task.median_size()), task.largest_auto),
        task.sources.n_samples,
    )

    def overfit(size: int) -> tuple[Search, Run]:
        start = task.reducer.greedy(size)
        count = max(SEARCH_DRAWS, DRAWS_EACH * size)
        search = Draws.of(task, start.groups, count, rng).search(rng)
        return search, search.improve(start.merged, 2)

    report("Choosing the size", 0)
    with watching(None):
        top = min(len(task.sources) // SOURCES_EACH, task.largest_auto)
        task.reducer.greedy(max(top, first))  # on the way to every smaller size
        by_bic = select_k(overfit, first, task.largest_auto, n_samples)
        if top <= by_bic.size or not by_bic.is_coarse(AIC / 2, EDGE_GAIN):
            return Outcome(_without_single_groups(task, by_bic.best.statistics), bic=by_bic.tried)
        by_aic = Descent(*overfit(top), n_samples, AIC * GAIN_SEEN)
        return Outcome(by_aic.finish().statistics, bic=by_bic.tried, aic=by_aic.tried)


def _without_single_groups(task: Task, found: Statistics) -> Statistics:
    """Merge away components that are one group of a summary, and no input's own component.

    Such a group stands out only because it holds an outlying row.
    """
    family, own = task.family, task.components
    lone = found.weight / found.weight.sum() * task.sources.n_samples < 2 * MIN_GROUP
    lone[cross_loglik(family, impute(family, own), found).argmax(1)] = False
    groups = np.arange(len(found))
    if lone.any():
        groups[lone] = groups[~lone][cross_loglik(family, found[lone], found[~lone]).argmax(1)]
    return found.merge(groups)
