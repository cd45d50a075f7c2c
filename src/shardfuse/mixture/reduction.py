"""Mixture reduction: greedy merging of the pairs that cost least likelihood (Runnalls 2007)."""

from collections.abc import Callable

import numpy as np

from shardfuse.families.capabilities import ProfileLikelihood
from shardfuse.families.kernel import Parameters, select_components
from shardfuse.families.product import Product
from shardfuse.parallel.threads import in_threads
from shardfuse.statistics.statistics import Statistics, stack
from shardfuse.table import Array

NEIGHBOURS = 5  # partners of each component whose exact cost is computed, chosen by divergence
OVERLAP = 0.6  # a pair shares many rows if merging costs under this share of its weights' entropy
MERGE_RATE = 6  # a round merges one pair for every so many components
NO_ROWS = 1e-10


def max_loglik(family: Product, statistics: Statistics) -> Array:
    """Return each component's mean log-density under a fit to that component alone."""
    return np.sum(
        [
            factor.max_loglik(moments, resolution)
            if isinstance(factor, ProfileLikelihood)
            else factor.expected_loglik(factor.estimate(moments, resolution), moments, paired=True)
            for factor, moments, resolution in family.blocks(statistics)
        ],
        axis=0,
    )


def cross_loglik(family: Product, rows: Statistics, models: Statistics) -> Array:
    """Return the mean log-density of each of `rows` under a fit to each of `models`."""
    return family.expected_loglik(family.estimate(models, in_mixture=True), rows)


def symmetric_kl(family: Product, parameters: Parameters) -> Callable[[Array | slice], Array]:
    """Return a function from chosen components to KL(i || j) + KL(j || i), as (chosen, all)."""
    expected = family.expect(parameters, np.ones(len(next(iter(parameters.values())))))
    own = family.expected_loglik(parameters, expected, paired=True)

    def divergences(chosen: Array | slice) -> Array:
        towards = family.expected_loglik(select_components(parameters, chosen), expected)
        back = family.expected_loglik(parameters, expected[chosen])
        return own[chosen, None] + own - towards.T - back

    return divergences


def merge_costs(family: Product, statistics: Statistics, first: Array, second: Array) -> Array:
    """Return the total log-likelihood that merging each pair would lose."""

    def merged(span: slice) -> Array:
        both = statistics[first[span]] + statistics[second[span]]
        return both.weight * max_loglik(family, both)

    alone = statistics.weight * max_loglik(family, statistics)
    batch = max(1, 2**17 // family.stored_numbers)
    spans = [slice(start, start + batch) for start in range(0, len(first), batch)]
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
    n_groups: int,
    max_cost: float | None = None,
    overlapping: bool = False,
) -> Array:
    """Return a group number for each component, with `n_groups` groups in all.

    With `max_cost` there may be more: only pairs that cost less are merged, and if `overlapping`
    only those that share many rows.
    """
    groups = np.arange(len(statistics))
    while (count := len(statistics)) > max(n_groups, 1):
        first, second = _candidate_pairs(family, statistics)
        cost = merge_costs(family, statistics, first, second)
        order = np.argsort(cost, kind="stable")
        if max_cost is not None:
            entropy = _entropy(statistics.weight[first], statistics.weight[second])
            allowed = cost < np.minimum(max_cost, OVERLAP * entropy if overlapping else np.inf)
            if not len(order := order[allowed[order]]):
                break
        wanted = max(1, min(count // MERGE_RATE, (count - n_groups) // (1 if n_groups > 64 else 2)))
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


def _candidate_pairs(family: Product, statistics: Statistics) -> tuple[Array, Array]:
    """Return all pairs if they are few, and otherwise each component with its nearest ones."""
    count = len(statistics)
    if count**2 * family.stored_numbers < 2**19 or count <= 2 * NEIGHBOURS:
        return np.triu_indices(count, 1)
    cross = cross_loglik(family, statistics, statistics)
    distance = np.log1p(np.maximum(cross.diagonal()[:, None] - cross, 0))
    distance = distance + distance.T
    np.fill_diagonal(distance, np.inf)
    harmonic_weight = 1 / (1 / statistics.weight[:, None] + 1 / statistics.weight)
    near = np.zeros((count, count), dtype=bool)
    for guess in (distance, harmonic_weight * distance):
        np.put_along_axis(near, guess.argpartition(NEIGHBOURS)[:, :NEIGHBOURS], True, axis=1)
    first, second = np.nonzero(np.triu(near | near.T, 1))
    return first, second


def merge_small(
    family: Product, statistics: Statistics, min_rows: float
) -> tuple[Statistics, Array]:
    """Merge each component of under `min_rows` effective rows into the one that explains it best.

    Also returns the indices of the components that are left.
    """
    slots = np.arange(len(statistics))
    least = max(min_rows * (1 - 1e-6), NO_ROWS)
    while len(statistics) > 1 and (small := statistics.effective_n < least).any():
        if small.all():
            small = np.arange(len(small)) == statistics.effective_n.argmin()
        kept = np.flatnonzero(~small)
        groups = np.cumsum(~small) - 1
        groups[small] = cross_loglik(family, statistics[small], statistics[kept]).argmax(1)
        statistics, slots = statistics.merge(groups), slots[kept]
    return statistics, slots
