"""Checking a table against a family: its labels, its support and its missing values."""

from collections.abc import Iterator

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.base import VALUES, number_text
from shardfuse.families.product import Product
from shardfuse.families.registry import suitable_family
from shardfuse.mixture.labels import label_positions, recode
from shardfuse.parallel.threads import in_threads
from shardfuse.table import BLOCK_CELLS, Array, Table


def conform(table: Table, family: Product) -> Table:
    """Number the table's labels as `family` does. One that it lacks gets its pool's code, or -1."""
    codes = {
        index: label_positions(table.labels.get(theirs, ()), family.labels[ours])
        for index, (ours, theirs) in enumerate(zip(family.columns, table.columns, strict=True))
        if ours in family.labels
    }

    def renumbered(rows: Array) -> Array:
        rows = rows.copy()
        for index, positions in codes.items():
            rows[:, index] = recode(rows[:, index], positions)
        return rows

    return table.through(renumbered, labels=family.labels) if codes else table


def outside(family: Product, rows: Array) -> Array | None:
    """Mark the cells that `family` cannot hold, (rows, columns), if there are any."""
    parts = [(x, factor.outside(x)) for factor, x in family.parts(rows)]
    if all(bad is None for _, bad in parts):
        return None
    return family.by_column([(np.zeros(x.shape, bool) if b is None else b).T for x, b in parts])


def scan(table: Table, family: Product) -> Iterator[tuple[slice, Array, Array | None]]:
    """Yield each span, its missing cells per column, and any cells outside the support."""
    # Where the support is an interval, the least and the greatest value settle it.
    intervals = all(f.has_marginals and not f.support.whole for f in family.factors)

    @np.errstate(all="ignore")
    def look(span: slice) -> tuple[slice, Array, Array | None]:
        rows, n_missing = table.rows(span), np.zeros(len(family.columns), dtype=int)
        extremes = np.array([rows.min(), rows.max()])
        if np.isnan(extremes[0]):
            n_missing = family.by_column(
                [f.marginalised(x).sum(1)[None] for f, x in family.parts(rows)]
            )[0]
            extremes = np.array([np.fmin.reduce(rows, axis=None), np.fmax.reduce(rows, axis=None)])
        if intervals and all(factor.support.holds(extremes).all() for factor in family.factors):
            return span, n_missing, None
        return span, n_missing, outside(family, rows)

    return in_threads(look, list(table.spans(max(1, 2 * BLOCK_CELLS // table.source.shape[1]))))


def count_missing(table: Table, family: Product) -> Array:
    """Count the missing cells in each column, and refuse values outside the family's support."""
    n_missing, faults = np.zeros((2, len(table.columns)), dtype=int)
    first: tuple[int, int] | None = None
    for span, count, bad in scan(table, family):
        n_missing += count
        if bad is not None:
            faults += bad.sum(0)
            row, column = np.argwhere(bad)[0]
            first = first or (span.start + int(row), int(column))
    if first is not None:
        raise support_error(table, family, *first, int(faults[first[1]]))
    return n_missing


def support_error(
    table: Table, family: Product, row: int, column: int, count: int
) -> ShardfuseError:
    """Return the error for a cell outside the support, one of `count` in its column."""
    name, value = family.columns[column], table.rows(slice(row, row + 1))[0, column]
    place = f"{table.name}, {table.locate(row)}, column {name!r}: {number_text(value)}"
    if not VALUES.holds(value):
        return ShardfuseError(
            f"{place} is too large to model; correct or empty such cells ({count:,} in this column)"
        )
    factor = next(factor for factor in family.factors if name in factor.columns)
    other = suitable_family(table.rows(span).T[[column]] for span in table.spans())
    return ShardfuseError(
        f"{place} is outside the support of {factor.name}, {factor.support.description} "
        f"({count:,} such {'value' if count == 1 else 'values'} in this column); correct the "
        f"data, or use a family that fits it, such as {other}"
    )
