"""How surprising real rows were to their shard's model, from which outlier thresholds are taken.

A row's surprise is how far its log-density lies below a reference that the model's own draws set.
It is kept as asinh(surprise / `SCALE`), whose upper tail is close to exponential both when the
model is right and when the rows have heavy tails.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from shardfuse.table import Array

SCALE = 10.0  # nats
MAX_SURPRISE = 1e12
MAX_QUANTILE = 100  # of the squashed surprise, which only extrapolation takes past 26
BODY = (0.25, 0.4, 0.55, 0.7, 0.85, 0.95)  # shares at which groups end, after those that double
MAX_GROUPS = 24
# How much of the gap between fitted and held-out rows remains when many shards are combined, as
# measured on real tables. The widest gaps close most: one shard lacked such rows, but another not.
BULK_GAP, TAIL_GAP = 0.6, 0.1


def squashed(surprise: Array) -> Array:
    return np.arcsinh(np.clip(surprise, -MAX_SURPRISE, MAX_SURPRISE) / SCALE)


@dataclass(frozen=True, eq=False)
class ScoreRecord:
    """Quantiles of the squashed surprise. Each is the mean of a group of rows."""

    shares: Array  # (n_groups,), rising: of the rows that are more surprising
    fitted: Array  # (n_groups,), falling: under a model that was fitted to the rows
    held_out: Array  # the same, under models that were not
    shards: float = 1.0  # the effective number of shards whose models were then combined

    @classmethod
    def of(cls, fitted: Array, held_out: Array, group: int) -> "ScoreRecord":
        """Summarise the rows' surprises, in groups of at least `group` rows."""
        n, edges = len(fitted), [0]
        for edge in [
            *(group * 2**i for i in range(20) if group * 2**i < 0.18 * n),
            *np.multiply(BODY, n),
        ]:
            edges += [int(edge)] * bool(edges[-1] + group <= edge <= n - group)
        # The expected log of the share above the i-th highest of n values.
        log_shares = -np.cumsum(1 / np.arange(n, 0, -1))[::-1]
        ordered = [log_shares, *(-np.sort(-squashed(values)) for values in (fitted, held_out))]
        means = np.array([[v[a:b].mean() for a, b in pairwise([*edges, n])] for v in ordered])
        return cls(np.exp(means[0]).round(8), means[1].round(4), means[2].round(4))

    @classmethod
    def pooled(cls, records: Sequence["ScoreRecord"], weights: Array) -> "ScoreRecord":
        """Return the record of all the shards' rows together."""
        if len(records) == 1:
            return records[0]
        weights = weights / weights.sum()
        least = max(weights**2 @ [record.shares[0] for record in records], 1e-6)
        steps = int(np.clip(np.log2(BODY[0] / least), 1, MAX_GROUPS - len(BODY)))
        shares = np.r_[np.geomspace(min(least, 0.1), BODY[0], steps, endpoint=False), BODY]
        curves = []
        for own in ([r.fitted for r in records], [r.held_out for r in records]):
            grid = np.quantile(np.concatenate(own), np.linspace(0, 1, 400))
            grid = np.unique(
                np.r_[grid, np.linspace(grid[0], min(2 * grid[-1] - grid[0], MAX_QUANTILE), 400)]
            )[::-1]
            above = weights @ [
                _share_above(r.shares, v, grid) for r, v in zip(records, own, strict=True)
            ]
            curves.append(np.interp(np.log(shares), np.log(above + 1e-300), grid).round(4))
        shards = 1 / (weights**2 @ [1 / record.shards for record in records])
        return cls(shares.round(8), curves[0], curves[1], max(round(float(shards), 3), 1.0))

    def p_values(self, surprise: Array) -> Array:
        """Return the share of new rows that would be at least as surprising to the final model."""
        gap = self.held_out - self.fitted
        bulk = np.interp(0.5, self.shares, np.sinh(self.held_out) - np.sinh(self.fitted))
        shift = np.arcsinh(np.sinh(self.fitted) + bulk) - self.fitted
        of_bulk, of_tail = (left + (1 - left) / self.shards for left in (BULK_GAP, TAIL_GAP))
        expected = self.fitted + of_bulk * shift + of_tail * (gap - shift)
        return _share_above(self.shares, np.minimum.accumulate(expected), squashed(surprise))


def _share_above(shares: Array, quantiles: Array, values: Array) -> Array:
    """Interpolate log shares, and go on past either end at the slope of the nearest groups."""
    logs, quantiles = np.log(shares), quantiles - 1e-9 * np.arange(len(shares))
    far = min(2, len(shares) - 1)
    steep, flat = (
        (logs[a] - logs[b]) / (quantiles[a] - quantiles[b]) for a, b in ((0, far), (-1, -2))
    )
    inside = np.interp(values, quantiles[::-1], logs[::-1])
    beyond = steep * np.maximum(values - quantiles[0], 0) + flat * np.minimum(
        values - quantiles[-1], 0
    )
    return np.exp(np.minimum(inside + beyond, 0))
