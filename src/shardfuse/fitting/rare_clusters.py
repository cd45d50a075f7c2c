"""Clusters too rare for a sample to have shown."""

from dataclasses import dataclass, replace

import numpy as np

from shardfuse.engine.dataset import Sweep
from shardfuse.engine.em import Run, fold
from shardfuse.fitting.search import ROUGH, Search, subsample
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.reduction import agglomerate, steadied
from shardfuse.statistics.statistics import renumber, stack
from shardfuse.table import Array

SURPRISE = 10  # nats below the sample's first percentile
MOST_BIRTHS = 8


@dataclass(frozen=True)
class Rarities:
    """A sample with the rows that it failed to explain added at its end, and weighted to match."""

    search: Search
    births: Array  # a partition of the added rows

    def grown(self, mixture: Mixture) -> Run:
        """Return the mixture with further components for the added rows."""
        groups = renumber(self.search.rows.assign(mixture)[: -len(self.births)])
        return self.search.settle(np.concatenate([groups, groups.max() + 1 + self.births]), 4)

    def beside(self, fine: Mixture) -> Mixture:
        """Make room among these components for the added rows. A pass over all rows will follow."""
        rows, family, count = self.search.rows, self.search.rows.family, len(self.births)
        usual, added = (rows.of(rows.table.take(s)) for s in (slice(-count), slice(-count, None)))
        # One step without them, as a rare row that was in the sample has widened a component.
        narrowed, _ = fold(family, usual.step(fine, single=True, again=False).statistics, 1)
        both = steadied(family, stack([narrowed, added.summarize(self.births)]))
        return Mixture.estimate(family, both.merge(agglomerate(family, both, fine.components)))


def find_rarities(rows: Sweep, search: Search, index: Array, mixture: Mixture) -> Rarities | None:
    """Score all rows under a mixture that was fitted to the sample at `index`."""
    fresh, _ = subsample(rows, 2000, search.rng)  # the fitted rows themselves score too well
    sampled, usual = search.rows.rough_densities(mixture), fresh.rough_densities(mixture)
    bar = np.sort(usual)[len(usual) // 100] - SURPRISE

    def poorly_explained(densities: Array, _: Array, span: slice) -> tuple[Array, float]:
        found = np.flatnonzero(densities < bar)
        return span.start + found, float((bar - densities[found]).sum())

    found, shortfalls = zip(*rows.posteriors(mixture, poorly_explained, True), strict=True)
    rare, common = np.concatenate(found), index[sampled >= bar]
    if len(rare) < max(search.min_rows, 2) or sum(shortfalls) < ROUGH * len(rows):
        return None
    if sum(shortfalls) + SURPRISE * len(rare) < rows.family.added_parameters() / 2:
        return None  # a component gains as much by chance, so these are only a tail
    shown = search.rng.permutation(rare)[: len(index) // 4]
    table = rows.table.take(np.concatenate([common, shown]))
    weights = np.ones(len(table)) if table.weights is None else table.weights.copy()
    weights[len(common) :] *= len(rare) / len(shown) * len(common) / max(len(rows) - len(rare), 1)
    both = replace(search, rows=rows.of(replace(table, weights=weights)))
    births = min(MOST_BIRTHS, 1 + len(shown) // (10 + 2 * rows.family.scarcity()))
    return Rarities(both, both.cluster(births, slice(len(common), None)))
