"""Finding clusters that are too rare for a sample to have shown."""

from dataclasses import dataclass, replace

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import assign, map_posteriors, rough_densities
from shardfuse.engine.em import Run
from shardfuse.fitting.search import ROUGH_TOL, Search
from shardfuse.fitting.subsample import subsample
from shardfuse.mixture.estimation import min_samples
from shardfuse.mixture.mixture import Mixture
from shardfuse.statistics.groups import renumber
from shardfuse.table import Array, Table

SURPRISE = 10  # nats below the first percentile, from which a row counts as unexplained
MAX_CLUSTERS = 8


@dataclass(frozen=True)
class RareClusters:
    """A stratified sample: the usual rows, and then the unexplained ones, weighted to match."""

    search: Search
    groups: Array  # a partition of the unexplained rows

    def added_to(self, mixture: Mixture) -> Run:
        """Return a run of the mixture with further components for the unexplained rows."""
        usual = renumber(assign(self.search.data, mixture)[: -len(self.groups)])
        return self.search.from_partition(np.concatenate([usual, usual.max() + 1 + self.groups]), 4)


def unexplained_below(densities: Array) -> float:
    """Return the log-density below which a row is unexplained, from those of ordinary rows."""
    return float(np.sort(densities)[len(densities) // 100] - SURPRISE)


def find_rare_clusters(data: Dataset, search: Search, mixture: Mixture) -> RareClusters | None:
    """Score all rows under a mixture that was fitted to the search's sample."""
    sample = search.data
    if sample is data:
        return None
    fresh = subsample(data, 2000, search.rng)  # fitted rows score too well
    bar = unexplained_below(rough_densities(fresh, mixture))

    def unexplained(densities: Array, _: Array, span: slice) -> tuple[Array, float]:
        shortfall = data.weighted_sum(np.clip(bar - densities, 0, 1e30), span)
        return span.start + np.flatnonzero(densities < bar), shortfall / data.weight

    found, shortfalls = zip(*map_posteriors(data, mixture, unexplained, True), strict=True)
    rare, gain = np.concatenate(found), sum(shortfalls)
    if len(rare) < max(search.min_rows, 2) or gain < ROUGH_TOL:
        return None
    if gain * data.n_samples + SURPRISE * len(rare) < data.family.component_parameters / 2:
        return None  # a component gains as much by chance, so these are only a tail
    usual = sample.table.take(np.flatnonzero(rough_densities(sample, mixture) >= bar))
    shown = data.table.take(search.rng.permutation(rare)[: len(sample) // 4])
    scale = len(rare) / len(shown) * sample.weight / data.weight
    weights = np.concatenate([_weights(usual), scale * _weights(shown)])
    table = replace(usual, source=np.vstack([usual.rows(), shown.rows()]), weights=weights)
    both = replace(search, data=replace(sample.with_table(table), weights_are_counts=False))
    n_clusters = min(MAX_CLUSTERS, 1 + len(shown) // (10 + 2 * min_samples(data.family)))
    return RareClusters(both, both.cluster(n_clusters, slice(len(usual), None)))


def _weights(table: Table) -> Array:
    return np.ones(len(table)) if table.weights is None else table.weights
