"""Thresholds below which a share of a model's own draws falls, one for each pattern of gaps.

The m-th lowest of m / share - 1 draws has that share below it on average, whatever m is, with a
relative error of 1 / sqrt(m). So a common pattern gets a large m, and rare ones a small m each,
as their errors are independent and cancel. Draws come in levels, each four times the last, and
a pattern stops at the first level that clears all of its rows.
"""

from dataclasses import dataclass
from functools import partial
from math import ceil, log, sqrt

import numpy as np

from shardfuse.diagnostics.marginals import log_densities
from shardfuse.errors import UsageError
from shardfuse.limits import MIN_OUTLIER_SHARE
from shardfuse.mixture.fitted import Fitted
from shardfuse.parallel.threads import in_threads
from shardfuse.table import Array, missing_patterns

BATCH_DRAWS = 2**15
MOST_DRAWS = 30_000_000
REMEMBERED_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Cut:
    level: int
    clear: float = np.inf  # almost surely above the true threshold
    threshold: float = -np.inf


class Outliers:
    def __init__(self, model: Fitted, share: float, seed: int = 0) -> None:
        if not MIN_OUTLIER_SHARE <= share < 1:
            raise UsageError(
                f"--outliers must be a share from {MIN_OUTLIER_SHARE:g} to below 1, not {share:g}; "
                "for rarer rows, set your own threshold on loglik"
            )
        if seed < 0:
            raise UsageError(f"--seed must be at least 0, not {seed}")
        self.model, self.share, self.seed = model, share, seed
        self.rank = max(4, ceil(256 * share))  # m at level 0
        self.top = min(4, int(log(MOST_DRAWS * share / self.rank, 4)))
        self.untried = Cut(-1 - int(log(self.rank / share / 24, 4)))
        self.cuts: dict[bytes, Cut] = {}

    def __call__(self, gaps: Array, logliks: Array) -> Array:
        """Mark the outliers among rows with these (rows, columns) gaps and log-densities."""
        gaps = gaps & ~self.model.unseen()
        keys, pattern = _patterns(gaps)
        if len(self.cuts) * (len(keys[0]) + 250) > REMEMBERED_BYTES:
            self.cuts.clear()
        open_ = np.isfinite(logliks) & ~(gaps | self.model.unseen()).all(1)
        lowest = np.full(len(keys), np.inf)
        np.minimum.at(lowest, pattern, np.where(open_, logliks, np.inf))
        importance = np.maximum(np.bincount(pattern) / len(pattern), 1 / len(keys))
        targets = np.maximum(self.top + np.ceil(np.log2(importance) / 2), 0)
        targets[[not any(key) for key in keys]] = self.top

        cuts = [self.cuts.get(key, self.untried) for key in keys]
        for level in range(self.untried.level + 1, self.top + 1):
            pending = [
                i
                for i, cut in enumerate(cuts)
                if cut.level < level <= targets[i] and lowest[i] < cut.clear
            ]
            size = max(1, BATCH_DRAWS // self._draws(level))
            batches = [
                [keys[i] for i in pending[at : at + size]] for at in range(0, len(pending), size)
            ]
            found = (
                cut for some in in_threads(partial(self._calibrate, level), batches) for cut in some
            )
            for i, cut in zip(pending, found, strict=True):
                cuts[i] = self.cuts[keys[i]] = cut
        thresholds = np.array([cut.threshold for cut in cuts])
        return (open_ & (logliks < thresholds[pattern])) | np.isneginf(logliks)

    def _draws(self, level: int) -> int:
        return ceil(self.rank * 4.0**level / self.share) - 1

    def _calibrate(self, level: int, keys: list[bytes]) -> list[Cut]:
        count, rank = self._draws(level), self.rank * 4.0**level
        clear = ceil(rank + 3 * sqrt(rank) + 2)
        tails = self._lowest(keys, count, clear + 1, level)
        cuts = []
        for tail in tails:
            threshold = -np.inf
            if level >= 0:
                m = int(rank)
                # Tied rows cross the threshold together, so chance must not carry it past them.
                if np.isclose(tail[[m - 2, m]], tail[m - 1], rtol=1e-12, atol=0).any():
                    m = ceil(max(m - 3 * sqrt(m), m / 2))
                threshold = tail[m - 1] - _rounding(tail[m - 1])
            cuts.append(Cut(level, tail[clear - 1], threshold))
        return cuts

    def _lowest(self, keys: list[bytes], count: int, keep: int, level: int) -> Array:
        """Return each pattern's `keep` lowest log-densities among `count` draws of its own."""
        packed = np.frombuffer(b"".join(keys), np.uint8).reshape(len(keys), -1)
        gaps = np.unpackbits(packed, axis=1, count=len(self.model.columns)).astype(bool)
        rng = np.random.default_rng([self.seed, self.top - level, *keys[0]])
        scores, done = [], 0
        for rows in self.model.draw(count * len(keys), rng):
            rows[gaps[np.arange(done, done := done + len(rows)) // count]] = np.nan
            scores.append(log_densities(self.model, rows))
            if len(keys) == 1 and len(so_far := np.concatenate(scores)) > keep:
                scores = [np.partition(so_far, keep)[:keep]]
        padding = np.full((len(keys), max(0, keep - count)), np.inf)
        return np.sort(np.hstack([np.concatenate(scores).reshape(len(keys), -1), padding]))[
            :, :keep
        ]


def _patterns(gaps: Array) -> tuple[list[bytes], Array]:
    """Return the distinct patterns, packed, and each row's index among them."""
    if not gaps.any():
        return [np.packbits(gaps[0]).tobytes()], np.zeros(len(gaps), dtype=np.intp)
    keys, pattern = missing_patterns(gaps)
    return keys.tolist(), pattern


def _rounding(loglik: float) -> float:
    """How far apart two ways of computing one row's log-density may come out."""
    return 1e-8 * (1 + abs(loglik)) if np.isfinite(loglik) else 0.0
