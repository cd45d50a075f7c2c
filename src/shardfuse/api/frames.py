"""Results as data frames, with their columns' types."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any, Literal, get_args

from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.io.tables.writing import Columns, to_batch

Frame = Literal["pandas", "polars", "arrow"]


def library_of(data: Any) -> Frame | None:
    """Return the library whose kind of frame this is, if it is one."""
    if hasattr(type(data), "collect_schema"):
        return "polars"
    if hasattr(type(data), "iloc"):
        return "pandas"
    return "arrow" if hasattr(type(data), "__arrow_c_stream__") else None


def to_frame(blocks: Iterable[Columns], library: Frame) -> Any:
    """Join blocks of the same columns. Labels become a categorical column."""
    import pyarrow as pa

    if library not in get_args(Frame):
        raise UsageError(f"frame must be one of {', '.join(get_args(Frame))}, not {library!r}")
    try:
        module = import_module("pyarrow" if library == "arrow" else library)
    except ImportError:
        raise ShardfuseError(
            f"{library} is not installed; install it, or use frame='arrow'"
        ) from None
    tables = [pa.table(to_batch(list(block), block)) for block in blocks]
    table = pa.concat_tables(tables, promote_options="permissive")
    if library != "pandas":
        return table if library == "arrow" else module.from_arrow(table)
    frame = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count and column.type == pa.int64():  # pandas would make it floats
            frame[name] = column.to_pandas(types_mapper={pa.int64(): module.Int64Dtype()}.get)
    return frame
