"""Each row's p-value: the share of ordinary rows that the model finds at least as unlikely.

A model with a record of held-out rows goes by that. Any other goes by its own draws, with the same
cells missing. The m-th lowest of m / share - 1 draws has that share below it on average, with a
relative error of 1 / sqrt(m). So a common pattern of missing cells gets a large m, and rare ones a
small m each, as their errors cancel. A pattern gets no more draws once all its rows are clear of
the share (Besag and Clifford 1991).
"""

from dataclasses import dataclass
from functools import partial
from math import ceil, sqrt

import numpy as np

from shardfuse.engine.draw_scores import (
    draw_scores,
    draws_for,
    patterns_of,
    reference_of,
)
from shardfuse.errors import UsageError
from shardfuse.limits import MIN_OUTLIER_SHARE
from shardfuse.mixture.fitted import Fitted
from shardfuse.parallel.threads import in_threads
from shardfuse.statistics.groups import members
from shardfuse.table import Array

BASE_DRAWS = 2**13  # for complete rows, whatever the share
BATCH_DRAWS = 2**15
MOST_DRAWS = 30_000_000
FLAGGED_DRAWS = (4, 1024)  # m, for the rarest pattern and for the commonest
KEPT_DRAWS = 2**16  # of the lowest, and as many again of any
KEPT_RANKS = 1500
REMEMBERED_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Draws:
    """The distribution of the log-densities of `count` draws, for one pattern."""

    count: int
    reference: float
    scores: Array  # rising
    below: Array  # one more than `scores`: at most so many draws lie below each, and then all

    @classmethod
    def of(cls, count: int, lowest: Array, first: Array) -> "Draws":
        """Take the `lowest` of all the draws and the `first` ones, both sorted."""
        start = first.searchsorted(lowest[-1], side="right")
        scores = np.r_[lowest, first[start:]]
        below = np.r_[np.arange(len(lowest)), np.arange(start, len(first)) * count / len(first)]
        kept: Array | slice = slice(None)
        if len(scores) > KEPT_RANKS:
            kept = np.unique(np.geomspace(1, len(scores), KEPT_RANKS).astype(int)) - 1
        below = np.maximum.accumulate(np.r_[below[kept], count])
        return cls(count, float(reference_of(first)), scores[kept], below)

    def p_values(self, logliks: Array) -> tuple[Array, Array]:
        """Return each row's p-value among the draws, and whether several draws tie with it."""
        rounding = 1e-8 * (1 + np.abs(logliks))  # between two ways of computing one log-density
        start, end = (self.scores.searchsorted(logliks + sign * rounding) for sign in (-1, 1))
        below, tied = self.below[end], end - start > 1
        # Tied rows are flagged together, so chance must not carry them all past the share.
        below = below + tied * np.minimum(3 * np.sqrt(below * (1 - below / self.count)), below)
        return np.minimum((below + 1) / (self.count + 1), 1), tied


class PValues:
    def __init__(self, model: Fitted, share: float, seed: int = 0) -> None:
        if not MIN_OUTLIER_SHARE <= share < 1:
            raise UsageError(
                f"--outliers must be a share from {MIN_OUTLIER_SHARE:g} to below 1, not {share:g}; "
                "for rarer rows, set your own threshold on loglik"
            )
        if seed < 0:
            raise UsageError(f"--seed must be at least 0, not {seed}")
        self.model, self.share, self.seed = model, share, seed
        self.record = model.profile.scores if model.profile else None
        self.known: dict[bytes, Draws] = {}

    def __call__(self, rows: Array, logliks: Array) -> Array:
        """Return the p-values of these rows. An impossible row's is 0, and an empty row's is 1."""
        if sum(200 + 2 * draws.scores.nbytes for draws in self.known.values()) > REMEMBERED_BYTES:
            self.known.clear()
        p_values = np.where(np.isneginf(logliks), 0.0, 1.0)
        empty = (np.isnan(rows) | self.model.unseen()).all(1)
        if not len(chosen := np.flatnonzero(np.isfinite(logliks) & ~empty)):
            return p_values
        patterns, index = patterns_of(self.model, rows[chosen])
        groups = [chosen[group] for group in members(index)]
        lowest = np.array([logliks[group].min() for group in groups])
        shares = np.where(patterns.any(1), np.bincount(index) / len(index), 1)
        for group, draws in zip(groups, self._draws(patterns, shares, lowest), strict=True):
            found, tied = draws.p_values(logliks[group])
            if self.record is not None:
                # The record is too coarse to show how many rows share one discrete value.
                real = self.record.p_values(draws.reference - logliks[group])
                found = np.maximum(real, found * tied)
            p_values[group] = found
        return p_values

    def _draws(self, patterns: Array, shares: Array, lowest: Array) -> list[Draws]:
        """Return enough draws for each pattern, by its share of the rows and its lowest score."""
        keys = [packed.tobytes() for packed in np.packbits(patterns, axis=1)]
        counts = targets = draws_for(shares, BASE_DRAWS)
        if self.record is None:
            most = ceil(min(FLAGGED_DRAWS[1] / self.share, MOST_DRAWS))
            least = ceil(max(FLAGGED_DRAWS[0], 256 * self.share) / self.share)
            targets = draws_for(np.maximum(shares, 1 / len(keys)), most).clip(least) - 1
        pending = list(range(len(keys)))
        while pending:
            for count in np.unique(counts[pending]).tolist():
                same = [i for i in pending if counts[i] == count]
                self._ensure(count, {keys[i]: patterns[i] for i in same})
            short = (i for i in pending if counts[i] < targets[i])
            pending = [i for i in short if not self._is_clear(self.known[keys[i]], lowest[i])]
            counts = np.minimum(4 * counts, np.maximum(counts, targets))
        return [self.known[key] for key in keys]

    def _ensure(self, count: int, patterns: dict[bytes, Array]) -> None:
        """Draw for those of these patterns that do not have so many draws yet."""
        keys = [key for key in patterns if key not in self.known or self.known[key].count < count]
        size, lacking = max(1, BATCH_DRAWS // count), np.array([patterns[key] for key in keys])
        batches = [lacking[start : start + size] for start in range(0, len(keys), size)]
        drawn = in_threads(partial(self._draw, count), batches)
        self.known |= zip(keys, (draws for some in drawn for draws in some), strict=True)

    def _is_clear(self, draws: Draws, loglik: float) -> bool:
        """Say whether more draws would almost surely not make this score an outlier."""
        expected = draws.count * self.share
        return bool(
            draws.below[draws.scores.searchsorted(loglik)] > expected + 3 * sqrt(expected) + 2
        )

    def _draw(self, count: int, patterns: Array) -> list[Draws]:
        rng = np.random.default_rng([self.seed, count, *np.packbits(patterns[0])])
        blocks = draw_scores(self.model, patterns, count, rng)
        if count <= KEPT_DRAWS:
            scores = np.sort(np.concatenate(list(blocks)).reshape(-1, count))
            return [Draws.of(count, own, own) for own in scores]
        lowest = first = np.zeros(0)
        for block in blocks:
            first = np.r_[first, block[: KEPT_DRAWS - len(first)]]
            if len(lowest := np.r_[lowest, block]) > KEPT_DRAWS:
                lowest = np.partition(lowest, KEPT_DRAWS)[:KEPT_DRAWS]
        return [Draws.of(count, np.sort(lowest), np.sort(first))]
