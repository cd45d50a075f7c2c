"""The resolution of a column: how finely its values were recorded."""

import numpy as np

from shardfuse.table import Array

MIN_SUPPORT = 5  # pairs of rows that must lie a distance apart before it is taken for a grid's
MAX_DIGITS = 7  # significant ones; a value with more was computed, or stored in single precision


def resolution_of(ordered: Array, min_support: int = MIN_SUPPORT) -> float:
    """Return the resolution of these sorted values, or 0 if all are NaN.

    It is the spacing of the grid that they lie on, if `min_support` pairs of rows show one.
    Otherwise it is a power of ten, so it never discloses the difference between two rows.
    """
    ordered = ordered[: np.searchsorted(ordered, np.nan)]
    if not len(ordered):
        return 0.0
    steps = np.diff(ordered)
    starts = np.flatnonzero(steps > 2e-15 * np.abs(ordered[1:]))  # the rest is rounding error
    if not len(starts):
        return written_precision(ordered[0])
    steps, counts = steps[starts], np.diff(starts, prepend=-1, append=len(ordered) - 1)
    support = np.minimum(counts[1:], counts[:-1])
    # The lower decile comes first, so that a few values off the grid, such as imputed means,
    # do not hide it.
    for step in np.partition(steps, len(steps) // 10)[len(steps) // 10], steps.min():
        alike = np.abs(steps - step) < 1e-3 * step
        common = step == steps.min() or np.count_nonzero(alike) >= max(4, len(steps) / 10)
        if common and support[alike].sum() >= min_support:
            return float(step)
    below = float(10.0 ** np.floor(np.log10(steps.min() * (1 + 1e-6))))
    # A few stray values, perhaps wild ones, say nothing of a column that is otherwise constant.
    nearly_constant = len(ordered) - counts.max() < min(min_support, counts.max())
    return min(below, written_precision(ordered[len(ordered) // 2])) if nearly_constant else below


def written_precision(value: float) -> float:
    """Return the unit of the last decimal needed to write this value: 1 for a whole number."""
    digits, _, exponent = np.format_float_scientific(value, MAX_DIGITS - 1, trim="-").partition("e")
    decimals = len(digits.partition(".")[2]) - int(exponent)
    return 10.0 ** -min(decimals, 150) if decimals > 0 else 1.0
