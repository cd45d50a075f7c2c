"""Suppressing components, and columns within components, that rest on too few rows.

A cell is one column of one component; masks of cells are (K, n_columns).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from shardfuse.engine.em import Run
from shardfuse.engine.independence import observed_moments, without_correlations
from shardfuse.families.product import Product, with_counts
from shardfuse.mixture.estimation import erase_cells, estimate
from shardfuse.mixture.reduction import merge_costs
from shardfuse.privacy.counting import Likeliest, Shards, all_together, group_sizes, too_few
from shardfuse.statistics.missing import DIFFUSE
from shardfuse.statistics.statistics import Statistics, stack
from shardfuse.table import Array


@dataclass(frozen=True)
class CellSuppression:
    """What becomes of the cells that have too few values."""

    erased: Array  # (K, n_columns): these become unknown
    pooled: Array  # (n_columns,): every component gets these columns' overall moments
    overall: Statistics | None = None  # those moments, of independent columns

    def apply(self, family: Product, statistics: Statistics) -> Statistics:
        if self.overall is not None and self.pooled.any():
            statistics = _with_overall_moments(family, statistics, self.overall, self.pooled)
        if len(statistics) != len(self.erased):  # EM lost a component; the cells are found again
            return statistics
        return erase_cells(family, statistics, self.erased)


@dataclass(frozen=True)
class Settled:
    """EM's result, once no component and no cell is too small."""

    run: Run
    cells: CellSuppression
    sizes: Array  # (K,)
    cell_sizes: Array  # (K, n_columns)
    grouping: Likeliest


def suppress_small(
    shards: Shards, run: Run, min_rows: int, adapt: Callable[[Run, CellSuppression], Run] | None
) -> Settled:
    """Merge small components into others, and erase or pool small cells, until none is left.

    `adapt` may take further EM steps in which the erased cells are missing. None follow a merge,
    as they would only take a component back to its few people.
    """
    family, grouping = run.mixture.family, Likeliest.of(run)
    cells = CellSuppression(np.zeros((0, 0), bool), np.zeros(len(family.columns), bool))
    whole, n_hidden = run.statistics, np.zeros(len(family.columns))
    while True:
        sizes, cell_sizes = group_sizes(shards, family, run.statistics, grouping)
        unknown = family.observed(run.statistics) == 0
        rare = too_few(cell_sizes, min_rows) & ~unknown & ~cells.pooled
        if len(sizes) > 1 and too_few(sizes, min_rows).any():
            run, groups = _merge_smallest(run, sizes, min_rows)
            grouping = replace(grouping, merged_into=groups[grouping.merged_into])
        elif rare.any():
            n_hidden += (cell_sizes * rare).sum(0)
            left = erase_cells(family, run.statistics, rare)
            misleading = ~too_few(n_hidden, min_rows) & _is_far_narrower(family, left, whole)
            cells = _pool_or_erase(shards, family, cells, rare, unknown, misleading, min_rows)
            run = _with_statistics(run, cells.apply(family, run.statistics))
            if adapt is not None:
                run = adapt(run, cells)
                grouping = Likeliest.of(run)
        else:
            return Settled(run, replace(cells, erased=unknown), sizes, cell_sizes, grouping)


def _with_statistics(run: Run, statistics: Statistics) -> Run:
    return replace(run, mixture=estimate(run.mixture.family, statistics), statistics=statistics)


def _merge_smallest(run: Run, sizes: Array, min_rows: int) -> tuple[Run, Array]:
    """Merge small components where that costs least likelihood. Also return where each went.

    A third go at a time, so that small components can grow by taking in each other.
    """
    statistics, count = run.statistics, -(-too_few(sizes, min_rows).sum() // 3)
    small = np.isin(np.arange(len(sizes)), np.argsort(sizes, kind="stable")[:count])
    groups = np.cumsum(~small) - 1
    costs = merge_costs(run.mixture.family, statistics, *np.nonzero(np.outer(small, ~small)))
    groups[small] = costs.reshape(count, -1).argmin(1)
    return _with_statistics(replace(run, slots=run.slots[~small]), statistics.merge(groups)), groups


def _is_far_narrower(family: Product, left: Statistics, whole: Statistics) -> Array:
    """Mark the columns whose cells that are `left` hardly vary, making erased values absurd."""

    def variances(some: Statistics) -> Array:
        totals = (block.by_column().total() for block in some.blocks)
        return family.by_column([getattr(m, "variance", 0 * m.observed) for m in totals])[0]

    return variances(left) * DIFFUSE < variances(whole)


def _pool_or_erase(
    shards: Shards,
    family: Product,
    cells: CellSuppression,
    rare: Array,
    unknown: Array,
    misleading: Array,
    min_rows: int,
) -> CellSuppression:
    """Pool the columns that have enough values overall, but in no component. Erase other cells.

    The `misleading` columns are pooled too.
    """
    pooled, overall = misleading | rare.any(0) & (rare | unknown).all(0), cells.overall
    if pooled.any():
        overall = shards(observed_moments)
        pooled &= ~too_few(group_sizes(shards, family, overall, all_together)[1][0], min_rows)
    pooled |= cells.pooled
    return CellSuppression((rare | unknown) & ~pooled, pooled, overall)


def _with_overall_moments(
    family: Product, statistics: Statistics, overall: Statistics, columns: Array
) -> Statistics:
    """Give every component the `overall` moments of these columns, and their share of values."""
    # An erased cell is filled from the column's other cells, of which only `overall` is left.
    source = without_correlations(family, overall)
    cells = np.vstack([np.zeros_like(columns), np.tile(columns, (len(statistics), 1))])
    filled = erase_cells(family, stack([source, statistics]), cells)[1:]
    spread = np.outer(statistics.weight, family.observed(overall)[0] / overall.weight[0])
    observed = np.where(columns, spread, family.observed(statistics))
    return with_counts(family, filled, statistics.effective_n, observed)


def with_counts_gathered(
    family: Product, statistics: Statistics, source: Statistics, columns: Array, min_rows: int
) -> Statistics:
    """Credit `source`'s values in pooled `columns` to as many of the largest groups as get enough.

    All groups hold the same moments there. This way, no count in a file is under the threshold.
    """
    observed, order = (
        family.observed(statistics),
        np.argsort(-statistics.effective_n, kind="stable"),
    )
    weight, sizes = statistics.weight[order], statistics.effective_n[order]
    totals = family.observed(source).sum(0)
    for column in np.flatnonzero(columns):
        shares = np.minimum(totals[column] / np.cumsum(weight), 1)
        count = max(1, int(np.count_nonzero(~too_few(shares * sizes, min_rows))))
        observed[order, column] = shares[count - 1] * weight * (np.arange(len(order)) < count)
    return with_counts(family, statistics, statistics.effective_n, observed)
