"""Array helpers for components and rows that are numbered by group."""

from collections.abc import Callable

import numpy as np

from shardfuse.table import Array


def ratio(numerator: Array, denominator: Array) -> Array:
    """Divide elementwise, giving zero wherever the denominator is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def renumber(groups: Array) -> Array:
    """Renumber groups from 0 with no number unused, keeping their order."""
    return (np.cumsum(np.bincount(groups) > 0) - 1)[groups]


def members(groups: Array) -> list[Array]:
    """Return the positions that hold each group number, in the order of those numbers."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)


def group_summer(groups: Array) -> Callable[[Array], Array]:
    """Return a function that sums an array's first axis within each group."""
    n_groups = int(groups.max()) + 1
    if n_groups > 64:  # with fewer, one matrix product is quicker than sorting
        order = np.argsort(groups, kind="stable")
        starts = groups[order].searchsorted(np.arange(n_groups))
        return lambda values: np.add.reduceat(values[order], starts)
    member = (groups == np.arange(n_groups)[:, None]).astype(np.float64)
    return lambda values: (member @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])
