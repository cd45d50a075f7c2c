"""Mixture reduction: cluster the source components, and match each cluster's moments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardfuse.engine.dataset import normalise
from shardfuse.families.product import Product
from shardfuse.fusion.sources import affinities, mend
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.reduction import agglomerate, steadied
from shardfuse.statistics.statistics import Statistics, members, renumber
from shardfuse.table import Array

ROUNDS = 20
EFFORT = 1e8  # multiplications per round, shared among the starts and the shakes


@dataclass(frozen=True)
class Clustering:
    groups: Array  # of each source
    merged: Statistics
    score: float  # mean log-density of each source under its own cluster


def chance_gain(family: Product, size: int, rows: float) -> float:
    """The nats per row that a fit to `rows` gains on them, and on no others."""
    return family.free_parameters(size) / (2 * rows)


class Reducer:
    def __init__(self, family: Product, sources: Statistics) -> None:
        self.family, self.sources = family, mend(family, sources)
        self.steady = steadied(family, self.sources)
        self._merged = {len(sources): np.arange(len(sources))}
        # Fixed, since these moves are part of a method that has no seed.
        self._rng = np.random.default_rng(0)

    def greedy(self, size: int) -> Clustering:
        """Merge the cheapest pairs, carrying on from the nearest larger size already reached."""
        above = min((known for known in self._merged if known >= size), default=len(self.sources))
        groups = self._merged[above]
        if above > size:
            groups = agglomerate(self.family, self.steady.merge(groups), size)[groups]
            self._merged[size] = groups
        return self.settle(groups, size)

    def towards(self, start: Statistics, size: int) -> Clustering:
        """Begin from other components, such as one shard's."""
        start = steadied(self.family, start)
        if len(start) > size:
            start = start.merge(agglomerate(self.family, start, size))
        return self.settle(self._scores(start).argmax(1), size)

    def settle(self, groups: Array, size: int) -> Clustering:
        """Move sources to their best cluster until none moves, refilling clusters that empty."""
        groups = renumber(groups)
        for _ in range(ROUNDS):
            merged = self.sources.merge(groups)
            scores = self._scores(merged)
            moved = self._refill(scores, size)
            if np.array_equal(moved, groups):
                break
            groups = moved
        else:
            merged = self.sources.merge(groups)
        return Clustering(groups, merged, self._mean(scores.max(1)))

    def shake(self, best: Clustering, size: int) -> Clustering:
        """Split some clusters, settle, and merge back down."""
        groups = best.groups.copy()
        divisible = [some for some in members(groups) if len(some) > 1]
        for index in self._rng.permutation(len(divisible))[: max(1, size // 3)]:
            some = divisible[index]
            poles = self.steady[self._rng.choice(some, 2, replace=False)]
            side = self.family.expected_loglik(
                self.family.estimate(poles, floor=True), self.sources[some]
            )
            side = side[:, 0] - side[:, 1]
            groups[some[side > np.median(side)]] = groups.max() + 1
        wider = self.settle(groups, 0)
        joined = agglomerate(self.family, steadied(self.family, wider.merged), size)
        return self.settle(joined[wider.groups], size)

    def search(self, size: int, starts: Sequence[Statistics]) -> list[Clustering]:
        """Return clusterings from the greedy merge and from other starts, best first.

        One replaces the greedy merge only if it is better by more than overfitting explains.
        """
        best = self.greedy(size)
        if len(self.sources) <= size:
            return [best]
        work = len(self.sources) * size * self.family.stored_numbers()
        tries = int(np.clip(EFFORT / work, 2, 4))
        margin = chance_gain(self.family, size, self.sources.evidence.sum())
        others = [self.towards(start, size) for start in starts[:tries]]
        others = sorted([replace(best, score=best.score + margin), *others], key=lambda c: -c.score)
        best = others[0]
        for _ in range(tries):
            if (trial := self.shake(best, size)).score > best.score + margin / 4:
                best = trial
        return [best, *others[1:]]

    def choose(self, least: int, largest: int) -> int:
        """Return the size with the best BIC along the greedy merge, by a lower bound."""
        rows = self.sources.evidence.sum()
        clusters, scores = self.greedy(largest).merged, {}
        while True:
            size = len(clusters)
            charge = chance_gain(self.family, size, rows) * np.log(max(rows, 8))
            joint = affinities(Mixture.estimate(self.family, clusters), self.sources)
            scores[size] = self._mean(normalise(joint.T.copy())) - charge
            if size <= least:
                return max(scores, key=scores.__getitem__)
            fewer = agglomerate(self.family, steadied(self.family, clusters), size - 1)
            clusters = clusters.merge(fewer)

    def _mean(self, scores: Array) -> float:
        return float(np.average(scores, weights=self.sources.weight))

    def _scores(self, clusters: Statistics) -> Array:
        """Return (sources, clusters) expected log-densities.

        The clusters' weights are left out: with them a heavy cluster swallows any that it overlaps.
        """
        parameters = self.family.estimate(clusters, floor=True)
        return self.family.expected_loglik(parameters, self.sources)

    def _refill(self, scores: Array, size: int) -> Array:
        groups = renumber(scores.argmax(1))
        if (missing := min(size, len(groups)) - groups.max() - 1) > 0:
            loss = (self.family.best_loglik(self.steady) - scores.max(1)) * self.sources.weight
            loss[[some[loss[some].argmin()] for some in members(groups)]] = -np.inf
            groups[np.argsort(-loss, kind="stable")[:missing]] = (
                groups.max() + 1 + np.arange(missing)
            )
        return groups
