"""The predictive distribution of one column in each of many rows: a mixture for every row."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shardfuse.families.capabilities import Periodic
from shardfuse.families.univariate import Univariate
from shardfuse.statistics.groups import ratio
from shardfuse.table import Array

MAX_BISECTIONS = 200
LINEAR_MASS = 1e-4  # a distribution function is as good as straight across so little probability


@dataclass(frozen=True)
class NumberPrediction:
    """Mixtures of `parts`, which are listed row by row. Every row has at least one."""

    row: Array  # (n_parts,), ascending
    weight: Array  # (n_parts,), summing to 1 in each row
    parts: Univariate
    circle: Periodic | None = None

    def on_circle(self, circle: Periodic) -> Self:
        """Cut each row's circle opposite its mean direction, so that quantiles have a meaning."""
        period, unrolled = circle.period, self.parts.cdf
        turns = 2j * np.pi / period
        centre = np.angle(self._mix(np.exp(turns * self.parts.mean)))[self.row] / turns.imag
        cut = centre - period / 2
        before = unrolled(cut)

        def cdf(x: Array) -> Array:
            return np.clip(unrolled(x) - before, 0, 1)

        def log_tails(x: Array) -> tuple[Array, Array]:
            below = cdf(cut + (x - cut) % period)
            return np.log(below), np.log1p(-below)

        parts = Univariate(centre, self.parts.std, cdf, log_tails)
        return replace(self, parts=parts, circle=circle)

    def best(self) -> Array:
        """Return the median, which has the least expected absolute error."""
        return self.quantile(0.5)

    def cdf(self, values: Array) -> Array:
        return self._mix(self.parts.cdf(values[self.row]))

    @np.errstate(all="ignore")
    def quantile(self, level: float) -> Array:
        """Return the least value at which each distribution function reaches `level`."""
        # By Cantelli's inequality, these bounds hold for each part, and so for their mixture.
        parts, reach = self.parts, self.parts.std / np.sqrt(min(level, 1 - level))
        low = np.minimum.reduceat(parts.mean - reach, self._starts)
        high = np.maximum.reduceat(parts.mean + reach, self._starts)
        if parts.decimals is not None:
            return parts.spelt(self._on_grid(level, low, high, 10.0**parts.decimals))
        at_low, at_high = self.cdf(low), self.cdf(high)
        for _ in range(MAX_BISECTIONS):
            middle = (low + high) / 2
            if not ((at_high - at_low > LINEAR_MASS) & (low < middle) & (middle < high)).any():
                break
            reached = (at_middle := self.cdf(middle)) >= level
            low, at_low = np.where(reached, (low, at_low), (middle, at_middle))
            high, at_high = np.where(reached, (middle, at_middle), (high, at_high))
        found = low + (high - low) * np.clip(ratio(level - at_low, at_high - at_low), 0, 1)
        return found if self.circle is None else self.circle.wrap(found)

    def _on_grid(self, level: float, low: Array, high: Array, per_unit: float) -> Array:
        low, high = np.floor(low * per_unit) - 1, np.ceil(high * per_unit)
        while ((low < (middle := np.floor((low + high) / 2))) & (middle < high)).any():
            reached = self.cdf(middle / per_unit) >= level
            low, high = np.where(reached, (low, middle), (middle, high))
        return high / per_unit + 0.0

    @np.errstate(all="ignore")
    def log_tail(self, values: Array) -> Array:
        """Return the log of the two-sided tail probability, 2 min(P(X <= x), P(X >= x))."""
        below, above = (
            np.logaddexp.reduceat(side + np.log(self.weight), self._starts)
            for side in self.parts.log_tails(values[self.row])
        )
        return np.where(
            np.isnan(values), np.nan, np.minimum(np.minimum(below, above) + np.log(2), 0)
        )

    @property
    def _starts(self) -> Array:
        return self.row.searchsorted(np.arange(self.row[-1] + 1))

    def _mix(self, values: Array) -> Array:
        return np.add.reduceat(self.weight * values, self._starts)


@dataclass(frozen=True)
class LabelPrediction:
    """Each row's probabilities of the model's labels."""

    chances: Array  # (n_rows, n_labels), summing to 1 in each row
    named: Array  # (n_labels,): False for the pool, which is no label to predict

    def best(self) -> Array:
        """Return the index of the likeliest label, or NaN if the model names none."""
        likeliest = np.where(self.named, self.chances, -1).argmax(1)
        return np.where(self.named[likeliest], likeliest, np.nan)

    def probability(self, codes: Array) -> Array:
        """Return the probability of each row's label: 0 if it is not listed, NaN if missing."""
        index = np.nan_to_num(codes).astype(np.intp)
        own = self.chances[np.arange(len(codes)), index] * (index >= 0)
        return np.where(np.isnan(codes), np.nan, own)

    @np.errstate(all="ignore")
    def log_tail(self, codes: Array) -> Array:
        """Return the log of the probability of a label that is no likelier than each row's."""
        own = self.probability(codes)
        rarer = np.vecdot(self.chances, self.chances <= own[:, None])
        return np.where(np.isnan(own), np.nan, np.log(np.minimum(rarer, 1)))
