"""Sources: the groups of rows that the input models describe, by their statistics."""

from collections.abc import Iterable, Iterator

import numpy as np

from shardfuse.families.product import Product
from shardfuse.fitting import budgets
from shardfuse.mixture.estimation import smooth_if_undersampled
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.reduction import agglomerate, cross_loglik, max_loglik
from shardfuse.statistics.groups import members, renumber
from shardfuse.statistics.imputation import impute_moments, reliability
from shardfuse.statistics.statistics import Statistics, stack
from shardfuse.table import Array


def impute(family: Product, sources: Statistics, groups: Array | None = None) -> Statistics:
    """Impute sparsely observed columns from the other sources of the same group, or from all."""
    if not sources.has_missing:
        return sources
    if groups is None:
        return _impute_within(family, sources, same_cluster=False)
    observed, parts = family.observed(sources) > 0, members(groups)
    lacking = [(observed[some].any(0) != observed.any(0)).any() for some in parts]
    overall = _impute_within(family, sources, same_cluster=False) if any(lacking) else sources
    imputed = [
        _impute_within(family, (overall if lacks else sources)[some], same_cluster=True)
        for some, lacks in zip(parts, lacking, strict=True)
    ]
    return stack(imputed)[np.argsort(np.concatenate(parts))]


def _impute_within(family: Product, sources: Statistics, same_cluster: bool) -> Statistics:
    n_samples = sources.n_samples
    return sources.with_blocks(
        impute_moments(m, reliability(m, sources.effective_n, same_cluster), n_samples, resolution)
        for _, m, resolution in family.blocks(sources)
    )


def pool(family: Product, sources: Statistics, groups: Array | None = None) -> Statistics:
    """Merge the sources of each group, or all, so that a column counts only where it was seen."""
    groups = np.zeros(len(sources), dtype=int) if groups is None else groups
    return impute(family, sources, groups).merge(groups)


def expected_joint(mixture: Mixture, sources: Statistics) -> Array:
    """Return (n_sources, K): the mean log of each component's weighted density over each source."""
    expected = mixture.family.expected_loglik(mixture.parameters, sources)
    return expected + np.log(np.maximum(mixture.weights, 1e-300))


def gather(family: Product, parts: Iterable[Statistics], limit: int) -> Statistics:
    """Concatenate the parts, merging the most alike so that at most `limit` sources are left.

    Batches join a running summary, so time is linear in the parts and memory is bounded.
    """
    summary: Statistics | None = None
    for batch in _batches(parts, max(4 * limit, budgets.BATCH_NUMBERS // family.stored_numbers)):
        if summary is None:
            # From all over the batch, since neighbouring shards are often alike.
            first = np.diff(np.arange(len(batch) + 1) * 2 * limit // len(batch)) > 0
            summary, batch = coarsened(family, batch[first], limit), batch[~first]
        if len(batch):
            summary = _absorb(family, summary, batch, limit)
    assert summary is not None
    return summary


def _batches(parts: Iterable[Statistics], size: int) -> Iterator[Statistics]:
    waiting, count = [], 0
    for part in parts:
        waiting.append(part)
        if (count := count + len(part)) >= size:
            yield stack(waiting)
            waiting, count = [], 0
    if waiting:
        yield stack(waiting)


def coarsened(family: Product, sources: Statistics, limit: int) -> Statistics:
    """Merge the most alike of the lighter sources, until `limit` are left.

    A broad group takes in others at little cost. Over many updates it would swallow the rest.
    """
    if (excess := len(sources) - limit) <= 0:
        return sources
    comparable = smooth_if_undersampled(family, impute(family, sources))
    light = np.argsort(sources.weight, kind="stable")[: max(3 * excess, len(sources) // 2)]
    groups = np.arange(len(sources)) + len(sources)
    groups[light] = agglomerate(family, comparable[light], len(light) - excess)
    return pool(family, sources, renumber(groups))


def _absorb(family: Product, summary: Statistics, batch: Statistics, limit: int) -> Statistics:
    """Merge each source of the batch into the group of the summary that explains it best."""
    both = stack([summary, batch])
    imputed = impute(family, both)
    groups = smooth_if_undersampled(family, imputed[: len(summary)])
    scores = cross_loglik(family, imputed[len(summary) :], groups)
    nearest = scores.argmax(1)
    # Those that their group explains worst stay apart for now: they may be a rare cluster.
    misfit = max_loglik(family, groups)[nearest] - scores.max(1)
    apart = np.argsort(-misfit, kind="stable")[: limit // 8]
    nearest[apart] = len(summary) + np.arange(len(apart))
    return coarsened(family, pool(family, both, np.append(np.arange(len(summary)), nearest)), limit)
