"""A first look at a table: its gaps, and whether a family can hold it."""

from collections.abc import Iterator

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.base import VALUES, number_text
from shardfuse.families.product import Product
from shardfuse.families.registry import suitable_family
from shardfuse.parallel.threads import in_threads
from shardfuse.table import BLOCK_CELLS, Array, Table, label_codes


def conform(table: Table, family: Product, blank: Array | None = None) -> Table:
    """Number the labels as `family` does, -1 for any other, and empty the `blank` columns."""
    codes = {}
    for index, (ours, theirs) in enumerate(zip(family.columns, table.columns, strict=True)):
        if ours in family.labels:
            position = {label: code for code, label in enumerate(family.labels[ours])}
            known = [position.get(label, -1) for label in table.labels.get(theirs, ())]
            codes[index] = np.array([*known, np.nan])
    if not codes and (blank is None or not blank.any()):
        return table

    def change(rows: Array) -> Array:
        rows = rows.copy()
        for index, code in codes.items():
            rows[:, index] = code[label_codes(rows[:, index])]
        if blank is not None:
            rows[:, blank] = np.nan
        return rows

    return table.through(change, labels=family.labels)


def outside(family: Product, rows: Array) -> Array | None:
    """Mark the cells that `family` cannot hold, (rows, columns), if there are any."""
    parts = [(x, factor.outside(x)) for factor, x in family.parts(rows)]
    if all(bad is None for _, bad in parts):
        return None
    return family.by_column([(np.zeros(x.shape, bool) if b is None else b).T for x, b in parts])


def scan(table: Table, family: Product) -> Iterator[tuple[slice, Array, Array | None]]:
    """Yield each run of rows with its gaps in each column, and the cells outside the support."""
    ranges = all(factor.range_is_support for factor in family.factors)

    @np.errstate(all="ignore")
    def look(span: slice) -> tuple[slice, Array, Array | None]:
        rows, gaps = table.rows(span), np.zeros(len(family.columns), dtype=int)
        extremes = np.array([rows.min(), rows.max()])
        if np.isnan(extremes[0]):
            gaps = family.by_column([f.gaps_in(x).sum(1)[None] for f, x in family.parts(rows)])[0]
            extremes = np.array([np.fmin.reduce(rows, axis=None), np.fmax.reduce(rows, axis=None)])
        if ranges and all(factor.support.holds(extremes).all() for factor in family.factors):
            return span, gaps, None
        return span, gaps, outside(family, rows)

    return in_threads(look, list(table.spans(max(1, 2 * BLOCK_CELLS // table.source.shape[1]))))


def inspect(table: Table, family: Product) -> Array:
    """Return the gaps in each column. Refuse values outside the family's support."""
    gaps, faults = np.zeros((2, len(table.columns)), dtype=int)
    first: tuple[int, int] | None = None
    for span, count, bad in scan(table, family):
        gaps += count
        if bad is not None:
            faults += bad.sum(0)
            row, column = np.argwhere(bad)[0]
            first = first or (span.start + int(row), int(column))
    if first is not None:
        raise refusal(table, family, *first, int(faults[first[1]]))
    return gaps


def refusal(table: Table, family: Product, row: int, column: int, count: int) -> ShardfuseError:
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
