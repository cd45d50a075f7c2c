"""NumPy arrays and NPY files. Arrow is not imported unless columns are kept as text."""

import math
import os
from collections.abc import Collection, Iterator, Sequence
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from shardfuse.errors import ShardfuseError
from shardfuse.io.tables.cells import mostly_numbers
from shardfuse.io.tables.source import Block, Coded, Source, row_numbers
from shardfuse.table import Array

_REAL = "biuf"


def map_npy(name: str, file: IO[bytes]) -> Array:
    try:
        old = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
        start = file.tell()
        spare = os.fstat(file.fileno()).st_size - start - math.prod(shape) * dtype.itemsize
        if not dtype.hasobject and spare == 0:
            return np.memmap(file, dtype, "r", start, shape, "F" if fortran else "C")
    except (ValueError, SyntaxError, TypeError, TokenError, OSError) as error:
        raise ShardfuseError(f"{name}: unreadable NPY file ({error}); save it again") from error
    if dtype.hasobject:
        problem = "holds Python objects, which are never unpickled; save it with a numeric dtype"
    elif spare < 0:
        problem = f"is cut short by {-spare:,} bytes; copy or save it again"
    else:
        problem = f"has {spare:,} bytes after its array; save one array in each file"
    raise ShardfuseError(f"{name}: the NPY file {problem}")


def coded(column: Array) -> Coded:
    """A column of any dtype as text. Ids keep every digit, since they never pass through floats."""
    if column.dtype.kind in _REAL:
        gaps = np.ma.getmaskarray(column)
        values, codes = np.unique(np.asarray(column), return_inverse=True)
        texts = [_text(v) for v in (values.astype(int) if values.dtype == bool else values)]
        return Coded(np.where(gaps, len(texts), codes), [*texts, ""])
    seen: dict[str, int] = {}
    return Coded(np.array([seen.setdefault(_text(v), len(seen)) for v in column], int), list(seen))


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    text = str(value)
    gap = value is None or value is np.ma.masked or text in ("nan", "NaN", "NaT", "<NA>")
    return "" if gap and not isinstance(value, str) else text


class ArraySource(Source):
    def __init__(self, name: str, data: Any) -> None:
        if hasattr(data, "toarray"):
            raise ShardfuseError(f"{name} is sparse; pass its .toarray()")
        try:
            rows = data if np.ma.is_masked(data) else np.asarray(data)
            if rows.dtype.kind == "U" and not isinstance(data, np.ndarray):
                rows = np.asarray(data, dtype=object)  # or NaN would become the label "nan"
        except (ValueError, TypeError) as error:
            raise ShardfuseError(f"{name} is not a table; give every row one length") from error
        self.original = rows
        fields = rows.dtype.names
        if rows.ndim not in ((1,) if fields else (1, 2)) or any(
            rows.dtype[field].shape for field in fields or ()
        ):
            raise ShardfuseError(
                f"{name} has shape {rows.shape} and type {rows.dtype}; "
                "reshape it to rows by columns"
            )
        if rows.dtype.kind == "c":
            raise ShardfuseError(f"{name} is complex; put the two parts in columns of their own")
        if not len(rows):
            raise ShardfuseError(f"{name}: no rows of data; check the step that wrote it")
        self.rows = rows[:, None] if rows.ndim == 1 and not fields else rows
        self.plain = rows.dtype.kind in _REAL and not np.ma.isMaskedArray(rows)
        super().__init__(name, fields, len(fields) if fields else self.rows.shape[1])

    def _column(self, position: int) -> Array:
        fields = self.rows.dtype.names
        return self.rows[fields[position]] if fields else self.rows[:, position]

    def is_numeric(self, column: int) -> bool:
        values = self._column(column)
        if values.dtype.kind not in "OSUT":
            return values.dtype.kind in _REAL
        return mostly_numbers(map(_text, values))

    def blocks(
        self, numeric: Collection[int], labelled: Collection[int], keep: Sequence[int]
    ) -> Iterator[Block]:
        whole = {i: self._column(i) for i in (*numeric, *labelled, *keep)}
        for start in range(0, len(self.rows), self.block_rows):
            span = slice(start, start + self.block_rows)
            columns = {i: _numbers(whole[i][span]) for i in numeric}
            columns |= {i: coded(whole[i][span]) for i in labelled}
            kept = []
            if keep:
                from shardfuse.io.tables.arrow import from_coded

                kept = [from_coded(*coded(whole[i][span])).dictionary_decode() for i in keep]
            yield Block(row_numbers(start, len(self.rows[span])), columns, kept)


def _numbers(column: Array) -> Array | Coded:
    if column.dtype.kind not in _REAL:
        return coded(column)
    return np.ma.filled(column.astype(float), np.nan) if np.ma.isMaskedArray(column) else column
