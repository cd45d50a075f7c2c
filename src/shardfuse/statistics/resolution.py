"""How finely a column was recorded."""

import numpy as np

from shardfuse.table import Array


def step_of(values: Array) -> float:
    """Return how finely these values were recorded, or 0 if they are all the same."""
    return step_of_sorted(np.sort(values))


def step_of_sorted(values: Array) -> float:
    gaps = values[1:] - values[:-1]
    gaps = gaps[gaps > 2e-15 * np.abs(values[1:])]  # the rest is floating-point noise, or NaN
    if len(gaps) >= 10:
        # A few values off the grid, such as filled-in means, must not hide it.
        gaps.partition(len(gaps) // 10)
        usual = gaps[len(gaps) // 10]
        alike = np.count_nonzero((gaps >= usual * 0.999) & (gaps < usual * 1.001))
        if alike >= max(4, len(gaps) / 10):
            return float(usual)
    return float(gaps.min()) if len(gaps) else 0.0
