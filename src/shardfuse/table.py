"""Rows in memory or mapped from disk, as the numerical code sees them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Missing = Literal["model", "drop", "error"]

BLOCK_CELLS = 2**17


def column_key(name: str) -> str:
    """Names that differ only in case or surrounding spaces are the same column."""
    return name.strip().casefold()


def label_codes(column: Array) -> Array:
    """Return a labelled column as indices, with -1 for a missing value."""
    return np.fmax(column, -1).astype(np.intp)


def missing_patterns(missing: Array) -> tuple[Array, Array]:
    """Return the distinct rows of a (rows, columns) mask, packed, and each row's index in them."""
    packed = np.ascontiguousarray(np.packbits(missing, axis=1))
    return np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True)


def _row_number(index: int) -> str:
    return f"row {index + 1}"


class _Skipping:
    """A read-only view of an array without some of its rows."""

    def __init__(self, source: Array, skipped: Array) -> None:
        self.source, self.kept_before = source, skipped - np.arange(len(skipped))
        self.shape = (len(source) - len(skipped), source.shape[1])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: slice | Array) -> Array:
        rows = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        return self.source[rows + self.kept_before.searchsorted(rows, side="right")]


@dataclass(frozen=True)
class Selection:
    """Which columns to read, and how. Names are matched by `column_key`."""

    columns: tuple[str, ...] | None = None  # exactly these, in this order; None: all numeric ones
    exclude: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()  # must be there, and be read as numbers
    labelled: tuple[str, ...] = ()  # must be there, and be read as labels
    rest_labelled: bool = False  # every chosen column that is not in `numeric` holds labels
    mixed: bool = False  # text is labels too, unless it is dates or free text; no limit on labels
    weight: str | None = None
    missing: Missing = "model"
    # Set when a model dictates `columns`: the width that data without names must have. Such data
    # is matched by name if `columns` are 0, 1, ..., and otherwise by position. 0 refuses it.
    unnamed_width: int | None = None
    na_values: tuple[str, ...] = ()  # that a model remembers, beside those of `ReadOptions`
    keep: tuple[str, ...] = ()  # passed through in their own types, in `Table.kept`
    optional: bool = False  # those of `columns` that the source lacks are skipped, unless all are

    def within(self, names: Iterable[str]) -> "Selection":
        """Return the selection less the columns that are not among `names`, if any is left."""
        present = set(map(column_key, names))
        columns, numeric, labelled = (
            tuple(name for name in chosen or () if column_key(name) in present)
            for chosen in (self.columns, self.numeric, self.labelled)
        )
        return (
            replace(self, columns=columns, numeric=numeric, labelled=labelled) if columns else self
        )


@dataclass(frozen=True)
class Table:
    """A whole shard, or one block of a stream. NaN is missing; a label is its index."""

    name: str  # as messages should show it
    columns: tuple[str, ...]
    source: Array  # (rows, any width), any real dtype and order; read it through `rows`
    view: Callable[[Array], Array] | None = None  # float64 rows of `source` -> rows of `columns`
    weights: Array | None = None  # (rows,), positive
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # in order of appearance
    unnamed_width: int | None = None  # width of the input, if it had no column names
    locate: Callable[[int], str] = _row_number  # row index -> "line 7"
    dropped: int = 0  # rows left out by missing="drop"
    subjects: Array | None = None  # (rows,): a number for each person, where rows are not people
    left_out: tuple[str, ...] = ()  # columns of text, of which a warning has told
    kept: Any = None  # a pyarrow.Table, when `Selection.keep` asks for one
    header: tuple[str, ...] = ()  # the names of all the input's columns, chosen or not
    coded: tuple[str, ...] = ()  # columns in which a number such as -999 was read as missing

    def __len__(self) -> int:
        return len(self.source)

    def rows(self, index: slice | Array = slice(None)) -> Array:
        """Return (rows, columns) in float64. It may share memory with the source."""
        block = np.asarray(self.source[index], dtype=np.float64)
        return block if self.view is None else self.view(block)

    def row_weights(self, index: slice | Array = slice(None)) -> Array | None:
        return None if self.weights is None else np.asarray(self.weights[index], dtype=np.float64)

    def spans(self, size: int | None = None) -> Iterator[slice]:
        """Cut the rows into runs of `size`, by default about a megabyte each."""
        size = size or max(1, BLOCK_CELLS // max(1, self.source.shape[1]))
        return (slice(start, min(start + size, len(self))) for start in range(0, len(self), size))

    def take(self, index: slice | Array) -> "Table":
        """Return the chosen rows as a table in memory."""
        return Table(
            self.name,
            self.columns,
            self.rows(index),
            weights=self.row_weights(index),
            labels=self.labels,
            unnamed_width=self.unnamed_width,
            subjects=None if self.subjects is None else self.subjects[index],
        )

    def without(self, rows: Array) -> "Table":
        """Return the table less these few rows, given in order. The others are not copied."""
        weights, subjects = (
            None if values is None else np.delete(values, rows)
            for values in (self.weights, self.subjects)
        )
        source = cast(Array, _Skipping(self.source, rows))
        return replace(self, source=source, weights=weights, subjects=subjects, locate=_row_number)

    def through(self, change: Callable[[Array], Array], **fields: Any) -> "Table":
        """Return a table whose rows pass through `change` as they are read."""
        before = self.view
        view = change if before is None else lambda block: change(before(block))
        return replace(self, view=view, **fields)
