"""Arrow arrays to and from NumPy, through buffers: the usual calls would import pandas."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardfuse.io.tables.source import Coded
from shardfuse.table import Array


def to_numpy(array: Any, dtype: Any, gap: float) -> Array:
    validity, data = array.buffers()
    span = slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data, dtype, span.stop)[span]
    if not array.null_count:
        return values
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[span]
    return np.where(valid.view(bool), values, gap)


def to_coded(array: Any) -> Coded:
    """Read a dictionary array of strings with int32 indices. Null is the empty text."""
    texts = [text or "" for text in array.dictionary.to_pylist()]
    return Coded(to_numpy(array.indices, np.int32, len(texts)), [*texts, ""])


def _bits(mask: Array) -> Any:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def from_numpy(values: Array, gaps: Array | None = None) -> Any:
    """Wrap real numbers, with NaN as null and truth as 1 or 0."""
    dtype = np.dtype(np.uint8) if values.dtype == bool else values.dtype.newbyteorder("=")
    if dtype.kind == "f":
        dtype, gaps = np.dtype(np.float64), np.isnan(values)
    validity = _bits(~gaps) if gaps is not None and gaps.any() else None
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(values, dtype))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(dtype), len(values), buffers)


def from_texts(texts: Sequence[str]) -> Any:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def from_coded(codes: Array, texts: Sequence[str]) -> Any:
    """A dictionary array. A code that is NaN or negative is null."""
    gaps = ~(codes >= 0)
    indices = from_numpy(np.where(gaps, 0, codes).astype(np.int32), gaps)
    return pa.DictionaryArray.from_arrays(indices, from_texts(texts))


def map_texts(strings: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` once to each distinct string."""
    encoded = strings.dictionary_encode()
    return from_texts([change(text) for text in encoded.dictionary.to_pylist()]).take(
        encoded.indices
    )


def contiguous(column: Any) -> Any:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def kept_table(columns: list[Any], names: list[str], stays: Array | None) -> Any:
    table = pa.Table.from_arrays(columns, names=names)
    return table if stays is None else table.take(from_numpy(np.flatnonzero(stays)))
