"""Typed columns: Parquet files, Arrow tables, and pandas and polars frames."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa

from shardfuse.errors import ShardfuseError
from shardfuse.io.tables.arrays import ArraySource, coded
from shardfuse.io.tables.arrow import contiguous, from_coded, to_coded, to_numpy
from shardfuse.io.tables.cells import mostly_numbers
from shardfuse.io.tables.source import Block, Coded, Source, check_width, row_numbers
from shardfuse.table import Array

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


def _holds_numbers(kind: Any) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    return any(test(kind) for test in tests)


def _strings(array: Any) -> Any:
    if pa.types.is_boolean(array.type):  # spelt as Python and pandas write it
        return from_coded(to_numpy(array.cast(pa.int8()), np.int8, -1), ["False", "True"]).cast(
            pa.string()
        )
    return array.cast(pa.string())


def as_labels(array: Any) -> Coded:
    codes, texts = to_coded(_strings(array).dictionary_encode())
    if pa.types.is_floating(array.type):
        texts = ["" if text == "nan" else text for text in texts]
    return Coded(codes, texts)


def _numbers(array: Any) -> Array | Coded:
    if _holds_numbers(array.type) or pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.float64(), safe=False), np.float64, np.nan)
    return as_labels(array)


class _ArrowSource(Source):
    def __init__(self, name: str, schema: Any, named: bool = True) -> None:
        super().__init__(name, schema.names if named else None, len(schema))
        self.schema = schema
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.bookkeeping |= {i for i, column in enumerate(schema.names) if column in index}

    @abstractmethod
    def _batches(self, positions: list[int]) -> Iterator[Any]: ...

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise ShardfuseError(
                f"cannot read {self.name} ({str(error).strip()!r}); write it again if it is "
                "damaged or cut short, and --exclude columns of lists or bytes"
            ) from error

    def is_numeric(self, column: int) -> bool:
        kind = self.schema.field(column).type
        if kind not in _TEXT_TYPES:
            return _holds_numbers(kind)
        with self.errors():
            filled = (
                batch.column(0).cast(pa.string()).drop_null() for batch in self._batches([column])
            )
            return mostly_numbers(cell.as_py() for cells in filled for cell in cells)

    def blocks(
        self, numeric: Collection[int], labelled: Collection[int], keep: Sequence[int]
    ) -> Iterator[Block]:
        positions, start = sorted({*numeric, *labelled, *keep}), 0
        with self.errors():
            for batch in filter(len, self._batches(positions)):
                arrays = dict(zip(positions, map(contiguous, batch.columns), strict=True))
                columns = {i: _numbers(arrays[i]) for i in numeric}
                columns |= {i: as_labels(arrays[i]) for i in labelled}
                kept = [_strings(arrays[i]) for i in keep]
                yield Block(row_numbers(start, len(batch)), columns, kept)
                start += len(batch)


class ParquetSource(_ArrowSource):
    def __init__(self, name: str, file: IO[bytes]) -> None:
        import pyarrow.parquet as pq

        self.name = name
        with self.errors():
            self.file = pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False)
            super().__init__(name, self.file.schema_arrow)

    def whole_batches(self, names: list[str] | None = None) -> Iterator[Any]:
        # Arrow's own threads would ignore the bound on cores.
        with self.errors():
            yield from self.file.iter_batches(self.block_rows, columns=names, use_threads=False)

    def _batches(self, positions: list[int]) -> Iterator[Any]:
        names = [self.schema.field(i).name for i in positions]
        if len(set(self.schema.names)) < len(self.schema):
            return (batch.select(positions) for batch in self.whole_batches())
        return (batch.select(names) for batch in self.whole_batches(names))


class _TableSource(_ArrowSource):
    def __init__(self, table: Any, named: bool = True) -> None:
        super().__init__("the data frame", table.schema, named)
        self.table = table

    def _batches(self, positions: list[int]) -> Iterator[Any]:
        return iter(self.table.select(positions).to_batches(self.block_rows))


def frame_source(frame: Any) -> Source:
    """Open a pandas, polars or Arrow object, through its own methods."""
    if hasattr(frame, "iloc"):
        return _pandas_source(frame.to_frame() if frame.ndim == 1 else frame)
    if hasattr(frame, "to_arrow"):
        if len(frame.shape) == 1:
            return _TableSource(frame.to_frame().to_arrow(), named=bool(frame.name))
        return _TableSource(frame.to_arrow())
    if isinstance(frame, pa.Array | pa.ChunkedArray):
        return _TableSource(pa.Table.from_arrays([frame], names=["0"]), named=False)
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return _TableSource(pa.table(frame))
    return ArraySource(f"the {type(frame).__name__}", frame)


def _pandas_source(frame: Any) -> Source:
    width = frame.shape[1]
    check_width("the data frame", width)
    arrays = []
    for _, series in frame.items():
        try:
            arrays.append(pa.array(series, from_pandas=True))
        except (pa.ArrowException, TypeError, OverflowError):  # Arrow has no mixed columns
            arrays.append(from_coded(*coded(series.to_numpy(object))).dictionary_decode())
    table = pa.Table.from_arrays(arrays, names=[str(name) for name in frame.columns])
    return _TableSource(table, named=list(frame.columns) != list(range(width)))
