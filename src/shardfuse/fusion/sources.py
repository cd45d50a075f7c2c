"""The groups of rows that the inputs describe, as every method that merges them sees them."""

from collections.abc import Iterable, Iterator

import numpy as np

from shardfuse.families.product import Product
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.reduction import agglomerate, steadied
from shardfuse.statistics.statistics import Statistics, members, stack
from shardfuse.table import Array

BATCH_NUMBERS = 2**20


def has_gaps(statistics: Statistics) -> bool:
    return any((block.seen < 1 - 1e-9).any() for block in statistics.blocks)


def mend(family: Product, sources: Statistics, groups: Array | None = None) -> Statistics:
    """Fill sparse columns from the other sources of the same group or, failing that, from all."""
    if not has_gaps(sources):
        return sources
    if groups is None:
        return family.mend(sources, alike=False)
    seen, parts = family.observed(sources) > 0, members(groups)
    lacking = [(seen[some].any(0) != seen.any(0)).any() for some in parts]
    overall = family.mend(sources, alike=False) if any(lacking) else sources
    mended = [
        family.mend((overall if lacks else sources)[some], alike=True)
        for some, lacks in zip(parts, lacking, strict=True)
    ]
    return stack(mended)[np.argsort(np.concatenate(parts))]


def pool(family: Product, sources: Statistics, groups: Array) -> Statistics:
    """Merge the sources of each group, so that a column counts only where it was seen."""
    return mend(family, sources, groups).merge(groups)


def affinities(target: Mixture, sources: Statistics) -> Array:
    """Return (sources, K): the mean log of each component's weighted density over each source."""
    expected = target.family.expected_loglik(target.parameters, sources)
    return expected + np.log(np.maximum(target.weights, 1e-300))


def gather(family: Product, parts: Iterable[Statistics], limit: int) -> Statistics:
    """Put the parts side by side, merging the most alike so that at most `limit` are left.

    Batches join a running summary, so time is linear in the parts and memory is bounded.
    """
    summary: Statistics | None = None
    for batch in _batches(parts, max(4 * limit, BATCH_NUMBERS // family.stored_numbers())):
        if summary is None:
            summary, batch = batch[: 2 * limit], batch[2 * limit :]
            summary = _squeeze(family, summary, limit)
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


def _squeeze(family: Product, sources: Statistics, limit: int) -> Statistics:
    if len(sources) <= limit:
        return sources
    return pool(
        family, sources, agglomerate(family, steadied(family, mend(family, sources)), limit)
    )


def _absorb(family: Product, summary: Statistics, batch: Statistics, limit: int) -> Statistics:
    both = stack([summary, batch])
    filled = mend(family, both)
    hosts, guests = steadied(family, filled[: len(summary)]), filled[len(summary) :]
    scores = family.expected_loglik(family.estimate(hosts, floor=True), guests)
    nearest = scores.argmax(1)
    # Those that fit their host worst stay apart for now: they may be a rare component.
    misfit = family.best_loglik(hosts)[nearest] - scores.max(1)
    apart = np.argsort(-misfit, kind="stable")[: limit // 8]
    nearest[apart] = len(summary) + np.arange(len(apart))
    groups = np.concatenate([np.arange(len(summary)), nearest])
    return _squeeze(family, pool(family, both, groups), limit)
