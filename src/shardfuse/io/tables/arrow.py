"""What each Arrow type means as a number and as text."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from shardfuse.errors import ShardfuseError
from shardfuse.io.tables.arrays import to_text
from shardfuse.io.tables.source import Block, Coded, Source

_NUMERIC = (types.is_integer, types.is_floating, types.is_decimal, types.is_duration, types.is_null)
_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_VIEWS = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}


@contextmanager
def arrow_errors(name: str, remedy: str = "if it is damaged or cut short, write it again") -> Any:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, ImportError) as error:
        if isinstance(error, MemoryError):
            raise
        raise ShardfuseError(f"cannot read {name} ({str(error).strip()}); {remedy}") from error


def _is_period(field: Any) -> bool:
    """Until pandas has registered its types, its periods arrive as marked integers."""
    return (field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period"


def holds_numbers(field: Any) -> bool:
    kind = field.type.value_type if types.is_dictionary(field.type) else field.type
    return any(test(kind) for test in _NUMERIC) and not _is_period(field)


def without_views(field: Any) -> Any:
    """The field with plain strings and bytes for their views, whose rows Arrow cannot take."""
    kind = field.type
    if types.is_struct(kind):
        return field.with_type(pa.struct(map(without_views, kind)))
    if types.is_list(kind) or types.is_large_list(kind):
        nest = pa.list_ if types.is_list(kind) else pa.large_list
        return field.with_type(nest(without_views(kind.value_field)))
    return field.with_type(_VIEWS.get(str(kind), kind))


def decoded(field: Any, array: Any) -> Any:
    """The array's values, whichever way they are stored."""
    if types.is_dictionary(array.type):
        return decoded(field, array.dictionary).take(array.indices)
    if _is_period(field) and array.type == pa.int64():
        import pandas as pd

        frequency = json.loads(field.metadata[b"ARROW:extension:metadata"])["freq"]
        ordinals = array.fill_null(pd.NaT.value).to_numpy()
        return pa.array(pd.PeriodIndex.from_ordinals(ordinals, freq=frequency).array)
    viewless = without_views(pa.field("", array.type)).type
    return array if viewless == array.type else array.cast(viewless)


def to_numbers(array: Any) -> Any:
    """Floats, with NaN for null and durations in seconds. Any other type is `Coded`."""
    if types.is_duration(array.type):
        return np.divide(to_numbers(array.view(pa.int64())), _TICKS_PER_SECOND[array.type.unit])
    if types.is_decimal(array.type):
        array = array.cast(pa.string()).cast(pa.float64())  # the direct cast is not exact
    elif types.is_boolean(array.type) or types.is_null(array.type):
        array = array.cast(pa.float64())
    elif not (types.is_integer(array.type) or types.is_floating(array.type)):
        return to_coded(array)
    # `to_numpy` would import pandas, which takes longer than a small fit.
    if not array.null_count:
        return np.from_dlpack(array)
    return np.asarray(pa.record_batch([array], ["x"]).to_tensor(null_to_nan=True))[:, 0]


def to_strings(array: Any) -> Any:
    kind = array.type
    if types.is_duration(kind):
        array = from_values(to_numbers(array))
    elif getattr(kind, "extension_name", "").startswith("pandas."):
        array = from_values(array.to_pandas().astype("string"))
    elif isinstance(kind, pa.BaseExtensionType) or types.is_nested(kind) or "binary" in str(kind):
        array = pa.array(map(to_text, array.to_pylist()), pa.string())
    return array.cast(pa.string())


def to_coded(array: Any) -> Coded:
    encoded = array
    if not types.is_dictionary(array.type):
        encoded = to_strings(array).dictionary_encode(null_encoding="encode")
    null = (None, "nan") if types.is_floating(array.type) else (None,)
    texts = ["" if text in null else text for text in encoded.dictionary.to_pylist()]
    return Coded(np.from_dlpack(encoded.indices), texts)


def from_values(values: Any) -> Any:
    """A NumPy array or a pandas series as an Arrow array, with NaN as null."""
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if isinstance(values, np.ndarray) and values.dtype in ("m8[m]", "m8[h]", "m8[D]", "m8[W]"):
        values = values.astype("m8[s]")  # Arrow's coarsest unit
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):  # Arrow has no columns of mixed types
        array = pa.array(map(to_text, values.tolist()), pa.string())
    return contiguous(array)


def contiguous(column: Any) -> Any:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def map_texts(strings: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` once to each distinct string."""
    encoded = strings.dictionary_encode()
    return pa.array(map(change, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


def to_blocks(
    source: Source, numeric: list[int], labelled: list[int], keep: list[int]
) -> Iterator[Block]:
    positions, done = sorted({*numeric, *labelled, *keep}), 0
    with arrow_errors(source.name):
        for batch in filter(len, source.batches(positions)):
            arrays = dict(zip(positions, map(decoded, batch.schema, batch.columns), strict=True))
            columns = {i: to_numbers(arrays[i]) for i in numeric}
            columns |= {i: to_coded(arrays[i]) for i in labelled}
            yield Block(done + 1 + np.arange(len(batch)), columns, [arrays[i] for i in keep])
            done += len(batch)
