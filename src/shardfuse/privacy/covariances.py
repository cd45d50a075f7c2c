"""Keeping a covariance matrix from giving back the rows behind it.

Rows that are hardly more than their columns lie in a thin subspace, so some of a row's values
determine the others. The same goes for the few rows that have a value in a sparse column. And if
one row carries nearly all of a column's variance, that column's covariances are proportional to it.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.families.product import Product
from shardfuse.privacy.counting import Grouping, Shards, too_few
from shardfuse.statistics.groups import ratio
from shardfuse.statistics.linalg import diagonal, outer
from shardfuse.statistics.moments import FullMoments
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array

DOMINANCE = 0.999  # the share of a column's variance that a few rows may carry
SLIGHT_REMAINDER = 0.05  # of the standardised variance
SCREENED_ROWS = 1024  # clear most cells, which spares a pass over all rows


def rows_needed(statistics: Statistics, min_rows: int) -> Array:
    """Return the (K,) sizes from which each group's covariances may be stored whole."""
    blocks = [block for block in statistics.blocks if isinstance(block, FullMoments)]
    return np.max([np.zeros(len(statistics)), *(_needed(b, min_rows) for b in blocks)], axis=0)


def _needed(moments: FullMoments, min_rows: int) -> Array:
    n_varying = np.count_nonzero(moments.variance > 0, axis=1)
    return (n_varying + np.minimum(n_varying, min_rows)) * (n_varying > 1) * (min_rows > 1)


def truncate(
    statistics: Statistics, sizes: Array, min_rows: int, whole_is_known: bool = False
) -> Statistics:
    """Keep only the leading principal components of undersized groups, and a diagonal remainder.

    A group of n rows keeps n - `min_rows` directions of its correlation matrix. Means and
    variances do not change. `whole_is_known` says that the file also holds the covariance of all
    these groups together. The sum of the remainders can then be worked out, so they keep fewer
    directions, and their remainders share that sum's correlations.
    """
    return statistics.with_blocks(
        _truncate(block, sizes, min_rows, whole_is_known)
        if isinstance(block, FullMoments)
        else block
        for block in statistics.blocks
    )


def _truncate(moments: FullMoments, sizes: Array, min_rows: int, known: bool) -> FullMoments:
    needed = _needed(moments, min_rows)
    if not len(chosen := np.flatnonzero(too_few(sizes, needed))):
        return moments
    sizes, std = sizes[chosen], np.sqrt(np.maximum(moments.variance[chosen], 0))
    ranks = np.maximum(sizes - min_rows, 0)
    # The directions that all the groups may keep, if their remainders are to add up to a matrix
    # that could itself be stored.
    spare = (sizes - 1).sum() - (needed[chosen].max() - 1)
    if known:
        ranks *= np.clip(spare / max(ranks.sum(), 1), 0, 1)
    correlation = ratio(moments.covariance[chosen], outer(std))
    values, axes = np.linalg.eigh(correlation)
    leading = np.arange(values.shape[1], 0, -1) <= ranks[:, None] + 1e-6
    kept = (axes * (np.maximum(values, 0) * leading)[:, None, :]) @ axes.mT
    remainder = correlation - kept
    shares = np.maximum(diagonal(remainder), 0)
    if known:
        pooled = np.tensordot(sizes, remainder * outer(std), 1)
        kept += _as_correlation(pooled) * outer(np.sqrt(shares))
    else:
        # A slight remainder is spread over the leading directions. On the diagonal it would hide
        # nothing more, and would widen the thin directions that `combine` has yet to find.
        n_varying = np.count_nonzero(std, axis=1)
        slight = (shares.sum(1) < SLIGHT_REMAINDER * n_varying) & (sizes <= n_varying)
        diagonal(kept)[...] += np.where(slight[:, None] & (shares < 0.5), 0, shares)
    truncated = moments.covariance.copy()
    truncated[chosen] = _as_correlation((kept + kept.mT) / 2) * outer(std)
    diagonal(truncated)[...] = moments.variance
    return replace(moments, covariance=truncated)


def _as_correlation(covariance: Array) -> Array:
    return ratio(covariance, outer(np.sqrt(np.maximum(diagonal(covariance), 0))))


def dominated_cells(
    shards: Shards, family: Product, statistics: Statistics, groups: Grouping, min_rows: int
) -> tuple[Array, Array]:
    """Mark the (K, n_columns) cells whose variance comes from fewer than `min_rows` rows.

    This is the (n, k) dominance rule of disclosure control, for columns of a covariance matrix.
    Also returns the number of rows, or people, beyond one standard deviation in each marked cell.
    """
    pairs = [_centre_and_std(block) for block in statistics.blocks]
    centre, std = map(family.by_column, zip(*pairs, strict=True))
    cells, beyond = (std > 0) & (min_rows > 1), np.zeros(std.shape)
    observed = family.observed(statistics)
    for most_rows in (SCREENED_ROWS, None):
        if cells.any():
            measure = partial(_deviation_sums, groups, centre, std * cells, most_rows)
            beyond, weight, first, second = shards(measure)
            inner_variance = ratio(second - ratio(first**2, weight), observed)
            cells &= too_few(beyond, min_rows) & (inner_variance < 1 - DOMINANCE)
            if most_rows is None:
                cells &= weight > observed / 2  # or else the group's rows went to others
    return cells, beyond


def interpolated_cells(
    family: Product, statistics: Statistics, sizes: Array, cell_sizes: Array, min_rows: int
) -> Array:
    """Mark the partly observed (K, n_columns) cells that a regression could fit exactly.

    With no more values than predictors, EM learns to give each value from the rest of its row.
    In an undersized group, which is truncated anyway, only mostly missing columns are marked.
    """

    def most_values(moments: FullMoments) -> Array:
        n_varying = np.count_nonzero((varies := _centre_and_std(moments)[1] > 0), axis=1)
        bound = np.where(too_few(sizes, _needed(moments, min_rows)), sizes / 2, n_varying + 1)
        return bound[:, None] * (varies & (moments.observed_share < 1 - 1e-9))

    bounds = family.by_column(
        [
            most_values(m) if isinstance(m, FullMoments) else 0 * m.observed
            for m in statistics.blocks
        ]
    )
    return (cell_sizes < bounds) & (min_rows > 1)


def decorrelate(family: Product, statistics: Statistics, cells: Array) -> Statistics:
    """Set the covariances of these cells with other columns to zero."""

    def apart(moments: FullMoments, marked: Array) -> FullMoments:
        kept = outer(~marked) | np.eye(marked.shape[1], dtype=bool)
        return replace(moments, covariance=np.where(kept, moments.covariance, 0.0))

    return statistics.with_blocks(
        apart(block, cells[:, at]) if cells[:, at].any() else block
        for block, at in zip(statistics.blocks, family.positions, strict=True)
    )


def _centre_and_std(moments: FullMoments) -> tuple[Array, Array]:
    """Return zeros for columns that are not in a covariance matrix, or are alone in it."""
    if not isinstance(moments, FullMoments) or moments.mean.shape[1] < 2:
        return np.zeros(moments.observed.shape), np.zeros(moments.observed.shape)
    return moments.mean, np.sqrt(np.maximum(moments.variance, 0)) * (moments.observed > 0)


@np.errstate(all="ignore")
def _deviation_sums(
    groups_of: Grouping, centre: Array, std: Array, most_rows: int | None, data: Dataset
) -> Array:
    """Return (4, K, n_columns) sums over the rows, for cells whose `std` is not zero.

    They are the count beyond one standard deviation, and the weighted sums of 1, z and z^2 within.
    """
    table, columns = data.table, np.flatnonzero(std.any(0))
    parts: list[Array | slice] = list(table.spans(2**20 // max(len(table.columns), len(std)) + 1))
    if most_rows is not None and len(data) > most_rows:
        parts = [np.sort(np.random.default_rng(0).choice(len(data), most_rows, replace=False))]
    visits = None if table.subjects is None else np.bincount(table.subjects)
    sums = np.zeros((4, *std.shape))
    for part in parts:
        groups, weights = groups_of(data, part), table.row_weights(part)
        weights = np.ones(len(groups)) if weights is None else weights
        counts = weights if data.weights_are_counts else np.ones(len(groups))
        if visits is not None and table.subjects is not None:
            counts = 1 / visits[table.subjects[part]]
        z = (table.rows(part)[:, columns] - centre[:, columns][groups]) / std[:, columns][groups]
        within = np.abs(z) <= 1
        member, inner = groups == np.arange(len(std))[:, None], np.where(within, z, 0)
        sums[0][:, columns] += (member * counts) @ (np.abs(z) > 1)
        sums[1:, :, columns] += (member * weights) @ np.array([within, inner, inner**2])
    return sums
