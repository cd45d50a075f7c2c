"""Mixture reduction: cluster the sources by KL divergence, and match each cluster's moments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardfuse.families.product import Product
from shardfuse.fitting.budgets import REDUCTION_WORK, affordable
from shardfuse.fusion.sources import impute
from shardfuse.mixture.estimation import smooth_if_undersampled
from shardfuse.mixture.reduction import agglomerate, cross_loglik, max_loglik
from shardfuse.statistics.groups import members, renumber
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array

MAX_ROUNDS = 20


@dataclass(frozen=True)
class Clustering:
    groups: Array  # of each source
    merged: Statistics
    score: float  # mean log-density of each source under its own cluster


def chance_gain(family: Product, n_components: int, n_samples: float) -> float:
    """Return the nats per row that a fit gains on its own rows by chance."""
    return family.free_parameters(n_components) / (2 * n_samples)


class Reducer:
    """Hard clustering of components, as in Goldberger and Roweis (2004), from several starts."""

    def __init__(self, family: Product, sources: Statistics) -> None:
        self.family, self.sources = family, impute(family, sources)
        self._smoothed = smooth_if_undersampled(family, self.sources)
        self._greedy_groups = {len(sources): np.arange(len(sources))}

    def greedy(self, size: int) -> Clustering:
        """Merge the cheapest pairs, carrying on from the nearest larger size already reached."""
        above = min((n for n in self._greedy_groups if n >= size), default=len(self.sources))
        groups = self._greedy_groups[above]
        if above > size:
            groups = agglomerate(self.family, self._smoothed.merge(groups), size)[groups]
            self._greedy_groups[size] = groups
        return self._reassign(groups, size)

    def candidates(self, size: int, starts: Sequence[Statistics]) -> list[Clustering]:
        """Return clusterings from the greedy merge and from other starts, best first.

        One beats the greedy merge only if it is better by more than AIC allows for overfitting.
        """
        greedy = self.greedy(size)
        if len(self.sources) <= size:
            return [greedy]
        work = len(self.sources) * size * self.family.stored_numbers
        others = [
            self._from(start, size) for start in starts[: affordable(REDUCTION_WORK, work, 2, 4)]
        ]
        margin = 2 * chance_gain(self.family, size, self.sources.n_samples)
        return sorted(
            [replace(greedy, score=greedy.score + margin), *others], key=lambda c: -c.score
        )

    def _from(self, start: Statistics, size: int) -> Clustering:
        """Cluster the sources around other components, such as one shard's."""
        start = smooth_if_undersampled(self.family, start)
        if len(start) > size:
            start = start.merge(agglomerate(self.family, start, size))
        return self._reassign(cross_loglik(self.family, self.sources, start).argmax(1), size)

    def _reassign(self, groups: Array, size: int) -> Clustering:
        """Move sources to their best cluster until none moves.

        The clusters' weights play no part: with them a heavy cluster absorbs any that it overlaps.
        """
        groups = renumber(groups)
        for _ in range(MAX_ROUNDS):
            merged = self.sources.merge(groups)
            scores = cross_loglik(self.family, self.sources, merged)
            moved = self._best_groups(scores, size)
            if np.array_equal(moved, groups):
                break
            groups = moved
        else:
            merged = self.sources.merge(groups)
        return Clustering(
            groups, merged, float(np.average(scores.max(1), weights=self.sources.weight))
        )

    def _best_groups(self, scores: Array, size: int) -> Array:
        """Return each source's best cluster. One left empty gets the worst-explained source."""
        groups = renumber(scores.argmax(1))
        if (empty := min(size, len(groups)) - groups.max() - 1) > 0:
            loss = (max_loglik(self.family, self._smoothed) - scores.max(1)) * self.sources.weight
            loss[[some[loss[some].argmin()] for some in members(groups)]] = -np.inf
            groups[np.argsort(-loss, kind="stable")[:empty]] = groups.max() + 1 + np.arange(empty)
        return groups
