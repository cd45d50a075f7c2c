"""NumPy arrays and NPY files. Arrow is not imported for an array that can be used in place."""

import math
import os
from collections.abc import Iterable, Iterator
from itertools import islice
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from shardfuse.errors import ShardfuseError
from shardfuse.io.tables.cells import SAMPLE_CELLS
from shardfuse.io.tables.source import Source
from shardfuse.limits import MAX_LINE_BYTES
from shardfuse.parallel.workers import check_mappable
from shardfuse.table import Array


def map_npy(name: str, file: IO[bytes]) -> Array:
    """Map an open NPY file. `numpy.load` maps only a path, which the copy of a pipe lacks."""
    try:
        version = npy.read_magic(file)[0]
        read_header = npy.read_array_header_1_0 if version == 1 else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(file, max_header_size=MAX_LINE_BYTES)
        if version == 3 and dtype.names:  # it differs from version 2 only in using UTF-8
            dtype.names = tuple(field.encode("latin-1").decode() for field in dtype.names)
    except (ValueError, SyntaxError, TypeError, TokenError, OSError) as error:
        raise ShardfuseError(f"{name}: unreadable NPY file ({error}); save it again") from error
    size = math.prod(shape) * dtype.itemsize
    spare = os.fstat(file.fileno()).st_size - file.tell() - size
    if dtype.hasobject:
        problem = "holds Python objects, which are never unpickled; save it with a numeric dtype"
    elif spare < 0:
        problem = f"is cut short by {-spare:,} bytes; copy or save it again"
    elif spare > 0:
        problem = f"has {spare:,} bytes after its array; save one array in each file"
    else:
        check_mappable(name, size)
        return np.memmap(file, dtype, "r", file.tell(), shape, "F" if fortran else "C")
    raise ShardfuseError(f"{name}: the NPY file {problem}")


def to_text(value: Any) -> str | None:
    """Any Python value as text, or None if it is one of the missing values of NumPy or pandas."""
    if isinstance(value, str | bytes):
        return value if isinstance(value, str) else value.decode(errors="backslashreplace")
    return None if str(value) in ("None", "nan", "NaN", "NaT", "<NA>", "--") else str(value)


def sample_of(values: Iterable[Any]) -> list[str]:
    return [text.strip() for text in islice(filter(None, map(to_text, values)), SAMPLE_CELLS)]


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
        self.original, fields = rows, rows.dtype.names
        nested = any(rows.dtype[field].shape for field in fields or ())
        if nested or rows.ndim not in ((1,) if fields else (1, 2)):
            raise ShardfuseError(
                f"{name} has shape {rows.shape} and type {rows.dtype}; make it rows by columns"
            )
        if rows.dtype.kind == "c":
            raise ShardfuseError(f"{name} is complex; put the two parts in columns of their own")
        if not len(rows):
            raise ShardfuseError(f"{name}: no rows of data; check the step that wrote it")
        self.rows = rows[:, None] if rows.ndim == 1 and not fields else rows
        self.plain = rows.dtype.kind in "biuf" and not np.ma.isMaskedArray(rows)
        super().__init__(name, fields, len(fields) if fields else self.rows.shape[1])
        self.columns = [rows[field] for field in fields] if fields else list(self.rows.T)
        for i, column in enumerate(self.columns):
            if column.dtype.kind in "biufm":
                self.numeric.add(i)
            elif column.dtype.kind in "OSUT":
                self.samples[i] = sample_of(column)

    def batches(self, positions: list[int]) -> Iterator[Any]:
        import pyarrow as pa

        from shardfuse.io.tables.arrow import from_values

        for start in range(0, len(self.rows), self.block_rows):
            parts = (self.columns[i][start : start + self.block_rows] for i in positions)
            yield pa.record_batch(list(map(from_values, parts)), list(map(str, positions)))
