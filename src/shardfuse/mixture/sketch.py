"""A sketch of a shard's rows, which shows when two shards share most of them.

The method is b-bit MinHash with one permutation (Li, Owen and Zhang, 2012). A row's hash puts it in
one of 256 bins, and each bin stores two bits of its smallest hash. A row thus touches two bits at
most, which a row that is not in the shard matches one time in four: no row can be confirmed.

Only rows that occur exactly once in their shard are sketched. However coarse a table is, such a row
occurs exactly once in another, independent sample with a probability of at most 1/e. So rows that
repeat by nature do not look like a copy.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from shardfuse.table import Array

BINS = 256
SKETCH_BYTES = 2 * BINS // 8
_CHANCE = 1 / 4  # that two unrelated bins agree
_SAMPLE_SIZE = 2**15  # of the smallest hashes, which is all that is held in memory
_LEAST_SINGLETONS = 20  # a smaller set could recur by chance, or be guessed whole
_LEAST_FOR_BINS = 60  # fewer rows cannot show an overlap, so they get no bits of their own
_FALSE_ALARM = 1e-3  # a bound over all pairs of a search, for the worst kind of coarse table


@dataclass(frozen=True)
class Sketch:
    singletons: int  # distinct rows that occur once; an estimate in a large shard
    minhash: bytes  # the first bit of every bin, and then the second


def mix(values: Array) -> Array:
    """Scramble uint64 values with the finaliser of SplitMix64."""
    values = (values ^ (values >> 30)) * 0xBF58476D1CE4E5B9
    values = (values ^ (values >> 27)) * 0x94D049BB133111EB
    return values ^ (values >> 31)


def sketch_of(blocks: Iterable[Array]) -> Sketch | None:
    """Sketch a shard from blocks of its rows' uint64 hashes, whose order does not matter."""
    sample, sampled_share = _smallest(blocks)
    hashes, counts = np.unique(sample, return_counts=True)
    singletons = hashes[counts == 1]
    if len(singletons) < _LEAST_SINGLETONS:
        return None
    # Empty bins get bits that depend on the whole set. They cannot be told from the other bins,
    # and they make a reordered copy match in full, however small it is.
    seed = xxhash.xxh3_64_intdigest(singletons.astype("<u8").tobytes())
    stored = mix(np.arange(BINS, dtype=np.uint64) + seed)
    if len(singletons) >= _LEAST_FOR_BINS:
        mixed = mix(singletons)
        bins, smallest = np.unique((mixed >> 32) % BINS, return_index=True)
        stored[bins] = mixed[smallest]
    minhash = np.packbits(np.concatenate([stored & 1, stored & 2]) > 0).tobytes()
    return Sketch(round(len(singletons) / sampled_share), minhash)


def _smallest(blocks: Iterable[Array]) -> tuple[Array, float]:
    """Return the smallest hashes, each at most twice, and the share of the range they cover."""
    kept = np.empty(0, np.uint64)
    for hashes in blocks:
        if len(kept) > _SAMPLE_SIZE:
            hashes = hashes[hashes < kept[-1]]
        # Timsort merges two sorted runs in linear time.
        kept = np.sort(np.concatenate([kept, np.sort(hashes)]), kind="stable")
        kept = np.concatenate([kept[:2], kept[2:][kept[2:] != kept[:-2]]])[: _SAMPLE_SIZE + 1]
    if len(kept) <= _SAMPLE_SIZE:
        return kept, 1.0
    return kept[kept < kept[-1]], int(kept[-1]) / 2**64


def find_overlap(sketches: Sequence[Sketch], groups: Sequence[int]) -> tuple[int, int] | None:
    """Return the indices of two sketches, from different groups, whose shards share most rows.

    Each pair gets a one-sided binomial test against the most that independent samples share, with
    a Bonferroni correction. `groups` is sorted. Pairs within a group cost nothing, so a long
    history is cheap to add to.
    """
    starts = np.searchsorted(groups, groups)  # each is compared with all before its group
    if not (pairs := int(starts.sum())):
        return None
    needed = math.log(pairs / _FALSE_ALARM)
    fewest = np.argmax(_evidence(np.arange(BINS), _CHANCE) > needed)
    sizes = np.array([sketch.singletons for sketch in sketches], dtype=np.float64)
    words = np.frombuffer(b"".join(sketch.minhash for sketch in sketches), np.uint64)
    first, second = np.ascontiguousarray(words.reshape(len(sketches), 2, -1).transpose(1, 2, 0))
    for index in np.flatnonzero(starts).tolist():
        differ = first[:, : starts[index]] ^ first[:, index, None]
        differ |= second[:, : starts[index]] ^ second[:, index, None]
        agreeing = BINS - np.bitwise_count(differ).sum(0, dtype=np.uint16)
        if len(others := np.flatnonzero(agreeing >= fewest)):
            evidence = _evidence(agreeing[others], _natural_agreement(sizes[others], sizes[index]))
            if evidence.max() > needed:
                return int(others[evidence.argmax()]), index
    return None


def _natural_agreement(sizes: Array, size: float) -> Array:
    """The highest probability that a bin agrees in independent samples with these singletons."""
    shared = np.minimum(sizes, size) / math.e
    union = sizes + size - shared
    occupied = -np.expm1(-union / BINS)
    return _CHANCE + (1 - _CHANCE) * occupied * shared / union


def _evidence(agreeing: Array, probability: Array | float) -> Array:
    """Minus the log of the Chernoff bound on so many bins agreeing, each with `probability`."""
    share = np.clip(agreeing / BINS, probability, 1 - 1e-12)
    return BINS * (
        share * np.log(share / probability) + (1 - share) * np.log((1 - share) / (1 - probability))
    )
