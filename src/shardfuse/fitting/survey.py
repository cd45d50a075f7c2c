"""A first look at a table: its gaps, its rounding, and whether a family can hold it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import xxhash

from shardfuse.cores import in_threads
from shardfuse.errors import ShardfuseError
from shardfuse.families.base import VALUES, number_text
from shardfuse.families.product import Product
from shardfuse.families.registry import suitable_family
from shardfuse.table import BLOCK_CELLS, Array, Table, column_key

STEP_ROWS = 8192


class Fingerprint:
    """Identifies a shard by its values, whatever its format or column order."""

    def __init__(self) -> None:
        self._values, self._weights, self._labels = xxhash.xxh3_128(), xxhash.xxh3_128(), ""

    def add(self, table: Table) -> "Fingerprint":
        """Take in a whole table, or the next block of one."""
        keys = [(len(key), key) for key in map(column_key, table.columns)]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        shuffled = order != sorted(order)
        for span in table.spans():
            rows = table.rows(span)
            self._values.update(np.ascontiguousarray(rows[:, order] if shuffled else rows).data)
            if (weights := table.row_weights(span)) is not None:
                self._weights.update(np.ascontiguousarray(weights).data)
        self._labels = repr([table.labels.get(table.columns[index]) for index in order])
        return self

    def __str__(self) -> str:
        parts = self._values.digest() + self._weights.digest() + self._labels.encode()
        return xxhash.xxh3_128_hexdigest(parts)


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
            rows[:, index] = code[np.nan_to_num(rows[:, index], nan=-1).astype(np.intp)]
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


def step_of(values: Array) -> float:
    """Return how finely these values were recorded, or 0 if they are all the same."""
    values = np.sort(values)
    values = values[: values.searchsorted(np.inf)]
    gaps = np.diff(values)
    gaps = np.sort(gaps[gaps > 2e-15 * np.abs(values[1:])])  # the rest is floating-point noise
    if len(gaps) >= 10:
        # A few values off the grid, such as filled-in means, must not hide it.
        usual = gaps[len(gaps) // 10]
        alike = gaps.searchsorted(usual * 1.001) - gaps.searchsorted(usual * 0.999)
        if alike >= max(4, len(gaps) / 10):
            return float(usual)
    return float(gaps[0]) if len(gaps) else 0.0


def measure_steps(table: Table, family: Product) -> Product:
    """Return `family` with each column's rounding, judged from a sample of the rows."""
    stride = max(1, len(table) // min(STEP_ROWS, 2**22 // len(table.columns)))
    sample = np.ascontiguousarray(table.rows(slice(None, None, stride)).T)
    discrete = {name for f in family.factors if f.support.whole or f.labelled for name in f.columns}
    steps, doubtful = np.zeros(len(sample)), {}
    for index, (name, values) in enumerate(zip(family.columns, sample, strict=True)):
        if name not in discrete:
            steps[index] = step_of(values)
            # A column that is nearly always the same may show the sample none of its steps.
            if stride > 1 and len(np.unique(values[:512])) <= 4:
                doubtful[index] = np.unique(values)
    for span in table.spans() if doubtful else ():
        rows = table.rows(span)
        for index, known in doubtful.items():
            if len(known) < 1000:
                doubtful[index] = np.union1d(known, rows[:, index])
    for index, known in doubtful.items():
        steps[index] = step_of(known)
    return replace(family, step=steps)
