"""Greedy merging of components by the likelihood that a merge costs (Runnalls 2007)."""

import numpy as np

from shardfuse.families.product import Product
from shardfuse.parallel.threads import in_threads
from shardfuse.statistics.statistics import Statistics, stack
from shardfuse.table import Array

SCARCE = 15  # rows per component and column below which plain EM stays where it starts
NEIGHBOURS = 5  # partners whose exact cost is worked out, chosen by divergence
OVERLAP = 0.6  # of the entropy of its weights: a pair that costs less to merge shares many rows
PACE = 6  # a round merges one pair for every so many components


def steadied(family: Product, statistics: Statistics) -> Statistics:
    """Widen components that are flat only for want of rows, so that distances mean something."""
    if np.median(statistics.evidence) > SCARCE * family.scarcity():
        return statistics
    return family.smooth(statistics)[0]


def divergences(family: Product, statistics: Statistics) -> Array:
    """Return KL(i || j) between all components."""
    cross = family.expected_loglik(family.estimate(statistics, floor=True), statistics)
    return np.maximum(cross.diagonal()[:, None] - cross, 0)


def merge_costs(family: Product, statistics: Statistics, first: Array, second: Array) -> Array:
    """Return the total log-likelihood that merging each pair would lose."""

    def merged(span: slice) -> Array:
        both = statistics[first[span]] + statistics[second[span]]
        return both.weight * family.best_loglik(both)

    alone = statistics.weight * family.best_loglik(statistics)
    size = max(1, 2**17 // family.stored_numbers())
    spans = [slice(start, start + size) for start in range(0, len(first), size)]
    bound = alone[first] + alone[second] - np.concatenate(list(in_threads(merged, spans)))
    # The bound scores rows as if their component were known. That knowledge is worth the entropy
    # of the pair's weights when they are far apart, and nothing when they coincide.
    entropy = _entropy(statistics.weight[first], statistics.weight[second])
    return bound - entropy * np.tanh(bound / entropy)


def _entropy(a: Array, b: Array) -> Array:
    return a * np.log1p(b / a) + b * np.log1p(a / b)


def agglomerate(
    family: Product,
    statistics: Statistics,
    size: int,
    bar: float | None = None,
    overlapping: bool = False,
) -> Array:
    """Return a group number for each component, with `size` groups in all.

    With `bar` there may be more: only pairs that cost less are merged, and if `overlapping` only
    those that share many rows.
    """
    groups = np.arange(len(statistics))
    while (count := len(statistics)) > max(size, 1):
        first, second = _candidates(family, statistics)
        cost = merge_costs(family, statistics, first, second)
        order = np.argsort(cost, kind="stable")
        if bar is not None:
            entropy = _entropy(statistics.weight[first], statistics.weight[second])
            allowed = cost < np.minimum(bar, OVERLAP * entropy if overlapping else np.inf)
            if not len(order := order[allowed[order]]):
                break
        wanted = max(1, min(count // PACE, (count - size) // (1 if size > 64 else 2)))
        free, chosen = np.ones(count, dtype=bool), list[int]()
        for pair in order[: 3 * wanted]:
            if len(chosen) < wanted and free[first[pair]] and free[second[pair]]:
                free[first[pair]] = free[second[pair]] = False
                chosen.append(pair)
        first, second = first[chosen], second[chosen]
        target = np.cumsum(free) - 1
        target[first] = target[second] = free.sum() + np.arange(len(chosen))
        statistics = stack([statistics[free], statistics[first] + statistics[second]])
        groups = target[groups]
    return groups


def _candidates(family: Product, statistics: Statistics) -> tuple[Array, Array]:
    count = len(statistics)
    if count**2 * family.stored_numbers() < 2**19 or count <= 2 * NEIGHBOURS:
        return np.triu_indices(count, 1)
    apart = np.log1p(divergences(family, statistics))
    apart = apart + apart.T
    np.fill_diagonal(apart, np.inf)
    weight = statistics.weight
    paired = 1 / (1 / weight[:, None] + 1 / weight)
    near = np.zeros((count, count), dtype=bool)
    for guess in (apart, paired * apart):
        np.put_along_axis(near, guess.argpartition(NEIGHBOURS)[:, :NEIGHBOURS], True, axis=1)
    first, second = np.nonzero(np.triu(near | near.T, 1))
    return first, second
