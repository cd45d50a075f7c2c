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


def with_booleans(block: Columns) -> Columns:
    """Turn each column whose only labels are True and False into Booleans."""
    import pyarrow as pa

    def typed(column: Any) -> Any:
        if not (isinstance(column, tuple) and column[1] and {"False", "True"} >= set(column[1])):
            return column
        codes, labels = column
        return pa.array([label == "True" for label in labels]).take(pa.array(codes, mask=codes < 0))

    return {name: typed(column) for name, column in block.items()}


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
    nullable = {pa.int64(): module.Int64Dtype(), pa.bool_(): module.BooleanDtype()}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count and column.type in nullable:  # or they would be floats or objects
            frame[name] = column.to_pandas(types_mapper=nullable.get)
    return frame
