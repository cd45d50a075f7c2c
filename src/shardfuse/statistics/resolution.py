"""The resolution of a column: how finely its values were recorded."""

import numpy as np

from shardfuse.table import Array

MIN_SUPPORT = 5  # pairs of rows that must lie a distance apart before it is taken for a grid's
MAX_DIGITS = 7  # significant digits of a fraction; a value with more was computed, not typed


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
        return written_precision(ordered[:1])
    steps, counts = steps[starts], np.diff(starts, prepend=-1, append=len(ordered) - 1)
    support = np.minimum(counts[1:], counts[:-1])
    # The lower decile comes first, so that a few values off the grid, such as imputed means,
    # do not hide it.
    for step in np.partition(steps, len(steps) // 10)[len(steps) // 10], steps.min():
        alike = np.abs(steps - step) < 1e-3 * step
        common = step == steps.min() or np.count_nonzero(alike) >= max(4, len(steps) / 10)
        if common and support[alike].sum() >= min_support:
            return float(step)
    below = 10.0 ** np.floor(np.log10(steps.min() * (1 + 1e-6)))
    return float(min(below, _decimal_unit(ordered[:: 1 + len(ordered) // 64]) or np.inf))


def written_precision(values: Array) -> float:
    """Return the unit of the last decimal needed to write these values: 1 for whole numbers."""
    largest = float(np.abs(values).max())
    return _decimal_unit(values) or float(10.0 ** (np.floor(np.log10(largest)) + 1 - MAX_DIGITS))


def _decimal_unit(values: Array) -> float | None:
    """Return the largest power of ten up to 1 that divides all values, if it takes few digits."""
    if (values == np.rint(values)).all():
        return 1.0
    magnitude = max(int(np.floor(np.log10(np.abs(values).max()))), -150)
    units = 10.0 ** np.arange(min(magnitude + 1, -1), magnitude - MAX_DIGITS, -1)
    multiples = values / units[:, None]
    # The tolerance admits a short decimal that was stored in single precision.
    slack = np.minimum(1e-7 * np.abs(multiples), 1e-3)
    divides = (np.abs(multiples - np.rint(multiples)) <= slack).all(1)
    return float(units[divides.argmax()]) if divides.any() else None
