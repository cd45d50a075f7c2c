"""A column's marginal distribution, and the monotone map from its values to normal scores."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from shardfuse.table import Array

PSEUDO_ROWS = 0.5  # spread over the range, and again beyond each end, so no value is impossible
WARP_GRID = np.linspace(-4, 4, 129)
BIN_PENALTY = 2.0  # nats that one more bin must gain


def _empty() -> Array:
    return np.zeros(0)


@dataclass(frozen=True, eq=False)
class Histogram:
    """Listed values with their counts, and bins with the counts of all other values.

    Values are rounded to `step`, and each stands for the interval that rounds to it. Bin i holds
    edges[i] <= x < edges[i + 1]. Beyond the range, the normal score grows with the logarithm of
    the distance, so the tails are heavy.
    """

    decimals: int = 0
    values: Array = field(default_factory=_empty)
    value_counts: Array = field(default_factory=_empty)
    edges: Array = field(default_factory=_empty)
    bin_counts: Array = field(default_factory=_empty)
    spacing: int = 1  # every value was a multiple of so many steps, and so is every draw
    warp: Array | None = None  # the score that each of `WARP_GRID` becomes; see `calibrated`

    @property
    def step(self) -> float:
        return 10.0**-self.decimals

    @property
    def total(self) -> float:
        return float(self.value_counts.sum() + self.bin_counts.sum())

    @cached_property
    def range(self) -> tuple[float, float]:
        """The least and the greatest value that can be drawn."""
        low, high = self.rounded(self._knots[[0, -1]] + [self.step / 2, -self.step / 2])
        return float(low), float(high)

    def rounded(self, x: Array) -> Array:
        return round_to(x, self.decimals)

    def spaced(self, x: Array) -> Array:
        """Move values to the nearest multiple of the spacing that is within the range."""
        if self.spacing == 1:
            return x
        unit = self.spacing * self.step
        low, high = np.array(self.range) / unit
        return self.rounded(
            np.clip(np.rint(x / unit), np.ceil(low - 1e-6), np.floor(high + 1e-6)) * unit
        )

    def find(self, x: Array, listed: Array) -> Array:
        """Return the index of the listed value that rounds as each of `x` does, or else -1."""
        if not len(listed):
            return np.full(x.shape, -1)
        x, listed = self.rounded(x), self.rounded(listed)
        at = np.minimum(listed.searchsorted(x), len(listed) - 1)
        return np.where(listed[at] == x, at, -1)

    def as_listed(self, x: Array, listed: Array) -> Array:
        """Give rounded values the further digits that a listed one has, as 1/3 does."""
        if (self.rounded(listed) == listed).all():
            return x
        return np.where((at := self.find(x, listed)) < 0, x, listed[at])

    def scores(self, x: Array) -> Array:
        """Map points of the line, such as the ends of a value's interval, to normal scores."""
        from scipy.special import ndtri

        knots, (left, right) = self._knots, self._tail_scales
        scores = ndtri(np.interp(x, knots, self._padded))
        if self.warp is not None:
            scores = _extended(scores, WARP_GRID, self.warp)
        beyond = np.flatnonzero((x < knots[0]) | (x > knots[-1]))
        far = x.flat[beyond]
        scores.flat[beyond] += np.log1p(np.maximum(far - knots[-1], 0) / right)
        scores.flat[beyond] -= np.log1p(np.maximum(knots[0] - far, 0) / left)
        return scores

    def log_slope(self, x: Array) -> Array:
        """Return the log of the derivative of `scores`."""
        from scipy.special import ndtri

        knots, (left, right) = self._knots, self._tail_scales
        at = np.clip(knots.searchsorted(x), 1, len(knots) - 1) - 1
        density = np.log(np.diff(self._padded) / np.diff(knots))[at]
        plain = ndtri(np.interp(x, knots, self._padded))
        inside = density + (plain**2 + np.log(2 * np.pi)) / 2
        if self.warp is not None:
            slopes = np.pad(np.diff(self.warp) / np.diff(WARP_GRID), 1, constant_values=1)
            inside += np.log(slopes)[WARP_GRID.searchsorted(plain)]
        distance = np.where(x < knots[0], left + knots[0] - x, right + np.abs(x - knots[-1]))
        return np.where((x < knots[0]) | (x > knots[-1]), -np.log(distance), inside)

    def invert(self, scores: Array) -> tuple[Array, Array]:
        """Return the values that have these scores, and the place in each one's interval, 0 to 1.

        The pseudo-rows are left out, so every value lies where some rows did.
        """
        from scipy.special import ndtr

        if self.warp is not None:
            scores = _extended(scores, self.warp, WARP_GRID)
        points = np.interp(ndtr(scores) * self.total, self._cumulative, self._knots)
        values = self.spaced(np.clip(self.rounded(points), *self.range))
        return self.as_listed(values, self.values), np.clip(
            (points - values) / self.step + 0.5, 0, 1
        )

    def calibrated(self, weight: Array, mean: Array, std: Array) -> "Histogram":
        """Return the map under which scores from this mixture of normals have this histogram.

        It takes a value's quantile to the mixture's, and not to a standard normal's. That makes the
        model a Gaussian mixture copula (Tewari et al. 2011), whose marginals are exact.
        """
        from scipy.special import ndtr, ndtri

        points = np.linspace(-6, 6, 241)
        below = weight @ ndtr((points - mean[:, None]) / std[:, None]) / weight.sum()
        # A trace of a wide normal keeps the function strictly rising between distant components.
        plain = ndtri((1 - 1e-6) * below + 1e-6 * ndtr(points / 2))
        return replace(self, warp=_extended(WARP_GRID, plain, points))

    def binned_below(self, x: Array) -> Array:
        """Return the count of the unlisted values below each of `x`."""
        if not len(self.edges):
            return np.zeros(len(x))
        return np.interp(x, self.edges, np.cumsum([0, *self.bin_counts]))

    @cached_property
    def _units(self) -> Array:
        """The least value to the right of each knot, in steps."""
        listed, edges = np.rint(self.values / self.step), np.rint(self.edges / self.step)
        units = np.unique(np.concatenate([listed, listed + 1, edges]))
        return units if len(units) > 1 else np.array([0.0, 1.0])

    @cached_property
    def _knots(self) -> Array:
        return (self._units - 0.5) * self.step

    @cached_property
    def _cumulative(self) -> Array:
        listed = np.cumsum([0, *self.value_counts])[
            self.rounded(self.values).searchsorted(self._knots)
        ]
        return listed + self.binned_below(self._units * self.step)

    @cached_property
    def _padded(self) -> Array:
        """The distribution function at each knot, with the pseudo-rows."""
        # Half of them by width and half by knot, so that no stretch is too narrow to get any.
        across = (self._units - self._units[0]) / np.ptp(self._units)
        across = (across + np.linspace(0, 1, len(across))) / 2
        return (self._cumulative + PSEUDO_ROWS * (1 + across)) / (self.total + 3 * PSEUDO_ROWS)

    @cached_property
    def _tail_scales(self) -> tuple[float, float]:
        """The widths of the lowest and the highest tenth."""
        low, high = np.interp(
            [0.1, 0.9], np.interp(self._padded, self._padded[[0, -1]], [0, 1]), self._knots
        )
        return max(low - self._knots[0], self.step), max(self._knots[-1] - high, self.step)


def _extended(x: Array, knots: Array, values: Array) -> Array:
    """Interpolate linearly, and go on with a slope of 1 beyond the ends."""
    return np.interp(x, knots, values - knots) + x


def round_to(x: Array, decimals: int) -> Array:
    """Round to a power of ten, giving the float that the decimal text would read as."""
    unit = 10.0 ** abs(decimals)
    with np.errstate(over="ignore"):
        rounded = np.rint(x * unit) / unit if decimals >= 0 else np.rint(x / unit) * unit
    return np.where(np.isinf(rounded), x, rounded) + 0.0


def common_spacing(units: Array) -> int:
    """Return the greatest common divisor of values in steps, or 1 if floats cannot tell it."""
    if not np.abs(units).max(initial=0) < 2**50:
        return 1
    return max(1, int(np.gcd.reduce(np.rint(units).astype(np.int64))))


def best_bins(edges: Array, below: Array, least: float) -> Array:
    """Return the indices of the edges to keep, given the count `below` each.

    This is the dynamic programme of Bayesian blocks (Scargle et al. 2013): the histogram with the
    highest penalised likelihood, among those with `least` rows in every bin.
    """
    counts, widths = below[:, None] - below, edges[:, None] - edges
    with np.errstate(all="ignore"):
        gains = counts * (np.log(counts) - np.log(widths)) - BIN_PENALTY
    gains[~(counts >= least)] = -np.inf
    best, start = np.zeros(len(edges)), np.zeros(len(edges), dtype=int)
    for end in range(1, len(edges)):
        totals = best[:end] + gains[end, :end]
        start[end] = totals.argmax()
        best[end] = totals[start[end]]
    kept = [len(edges) - 1]
    while kept[-1]:
        kept.append(start[kept[-1]])
    return np.array(kept[::-1])
