"""One column's histogram and marginal densities, on a range that outliers cannot stretch."""

import numpy as np

from shardfuse.diagnostics.marginals import log_densities, marginal
from shardfuse.mixture.fitted import Fitted
from shardfuse.table import Array

BINS = 40
GRID = 400


def extent(*samples: Array) -> tuple[float, float]:
    """A range that holds the bulk of each sample, and as much of its tails as lies near."""
    ends = []
    for values in samples:
        if len(values := values[np.isfinite(values)]):
            least, low, high, most = np.quantile(values, [0.0005, 0.01, 0.99, 0.9995])
            reach = (high - low) / 3 or np.inf
            ends += [max(least, low - reach), min(most, high + reach)]
    low, high = min(ends, default=0), max(ends, default=0)
    margin = 0 if high - low > 1e-12 * abs(high) else max(0.5, 1e-6 * abs(high))
    return low - margin, high + margin


def bin_edges(low: float, high: float, step: float, origin: float, count: int) -> Array:
    """Bins of a whole number of steps, so that rounded values make no false comb."""
    width = (high - low) / np.clip(2 * np.cbrt(count), 8, BINS)
    if step > width / 50:
        width = step * max(1, round(width / step))
        low = origin + step * (np.floor((low - origin) / step + 1e-6) - 0.5)
    return low + width * np.arange(max(1, np.ceil((high - low) / width)) + 1)


def histogram(values: Array, edges: Array, period: float | None = None) -> Array:
    """The density in each bin, as a share of all the values, in range or not."""
    values = values[~np.isnan(values)]
    counted = np.add.outer(values, [-period, 0, period]) if period else values
    return np.histogram(counted, edges)[0] / (max(len(values), 1) * np.diff(edges))


def density(model: Fitted, column: str, points: Array) -> Array | None:
    """The exact marginal density, if the column's family has one. That of `auto` is all spikes."""
    alone = None if model.family.mixed else marginal(model, [column])
    return None if alone is None else np.exp(np.minimum(log_densities(alone, points[:, None]), 700))


def grid(model: Fitted, at: int, low: float, high: float) -> Array:
    """Even points, and more around each component, which may be too narrow for those."""
    centres, spreads = (part[:64, at, None] for part in model.family.describe(model.parameters))
    points = np.union1d(np.linspace(low, high, GRID), centres + spreads * np.linspace(-4, 4, 33))
    return points[(points >= low) & (points <= high)]
