"""Sources that Arrow reads with their types: Parquet, JSON Lines and data frames."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from shardfuse.errors import ShardfuseError
from shardfuse.io.parquet_folders import holds_parquet
from shardfuse.io.tables.arrays import sample_of
from shardfuse.io.tables.arrow import arrow_errors, from_values, holds_numbers
from shardfuse.io.tables.source import Source, check_width

JSON_BYTES = 2**21

Read = Callable[[int, list[str]], Any]  # (rows in a batch, column names) -> record batches


class ArrowSource(Source):
    def __init__(
        self, name: str, schema: Any, read: Read, suffix: str = ".parquet", named: bool = True
    ) -> None:
        super().__init__(name, schema.names if named else None, len(schema))
        self.schema, self.read, self.suffix = schema, read, suffix
        self.numeric = {i for i, field in enumerate(schema) if holds_numbers(field)}
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.bookkeeping |= {i for i, column in enumerate(schema.names) if column in index}

    def batches(self, positions: list[int]) -> Iterator[Any]:
        every = self.schema.names
        names = [every[i] for i in positions] if len(set(every)) == len(every) else None
        with arrow_errors(self.name):
            for batch in self.read(self.block_rows, names or every):
                yield batch.select(positions if batch.schema.names == every else names)


def parquet_source(name: str, file: IO[bytes]) -> Source:
    from pyarrow.parquet import ParquetFile

    with arrow_errors(name):
        parts = ParquetFile(
            file, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
        )
        schema = parts.schema_arrow

    def read(rows: int, names: list[str]) -> Any:
        # Arrow's own threads would ignore the bound on cores.
        columns = None if names == schema.names else names
        return parts.iter_batches(rows, columns=columns, use_threads=False)

    return ArrowSource(name, schema, read)


def folder_source(name: str) -> Source:
    """One table of all the parts' columns, and of the keys in folder names such as `year=2020`."""
    from pyarrow import dataset

    if not holds_parquet(folder := Path(name).absolute()):
        raise ShardfuseError(f"{name} is not a folder of Parquet parts; name the tables in it")
    if (folder / "_delta_log").exists() or (folder / ".hoodie").exists():
        raise ShardfuseError(f"{name} may hold parts that its log has deleted; export the table")
    with arrow_errors(name, "every part must be whole Parquet, with the same type for a column"):
        files = dataset.dataset(folder, pa.schema([])).files  # given a schema, it opens none
        found = dataset.dataset(
            [file for file in files if Path(file).stat().st_size],
            partitioning="hive",
            partition_base_dir=folder.as_posix(),
            format=dataset.ParquetFileFormat(page_checksum_verification=True, pre_buffer=False),
        )
        filled = [part for part in found.get_fragments() if part.metadata.num_rows]
        if not filled:
            raise ShardfuseError(f"{name}: no rows of data; check the step that wrote it")
        schemas = [part.physical_schema for part in filled]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        for key in found.partitioning.schema:
            if key.name not in schema.names:
                schema = schema.append(key)

    def read(rows: int, names: list[str]) -> Iterator[Any]:
        for part in filled:
            yield from part.to_batches(
                schema, names, batch_size=rows, batch_readahead=0, use_threads=False
            )

    return ArrowSource(name, schema, read)


def json_source(name: str, file: IO[bytes]) -> Source:
    """Read JSON Lines twice, since a later line may add a key or widen a type."""
    from pyarrow import json

    def tables(schema: Any = None) -> Iterator[Any]:
        file.seek(0)
        line = 1
        while data := file.read(JSON_BYTES) + file.readline():
            if b"NaN" in data:  # not JSON, but Python's json module writes it
                data = re.sub(rb'("(?:[^"\\]|\\.)*+")|NaN', lambda m: m[1] or b"null", data)
            remedy = "each line must be one JSON object, and each key must keep one type"
            with arrow_errors(f"{name} from line {line}", remedy):
                options = json.ReadOptions(False, len(data) + 1), json.ParseOptions(schema)
                table = json.read_json(pa.BufferReader(data), *options)
            yield table
            line += data.count(b"\n")

    schema = pa.schema([])
    for table in tables():
        # Arrow takes some strings for timestamps, which would change their spelling.
        dates = pa.timestamp("s")
        fields = [f.with_type(pa.string()) if f.type == dates else f for f in table.schema]
        with arrow_errors(name, "each key must keep one type"):
            schema = pa.unify_schemas([schema, pa.schema(fields)], promote_options="permissive")
        check_width(name, len(schema))

    if {"format", "family", "weights", "parameters"} <= set(schema.names):
        raise ShardfuseError(f"{name} is a model, not a table; check the order of the arguments")

    def read(rows: int, names: list[str]) -> Iterator[Any]:
        return (batch for table in tables(schema) for batch in table.to_batches(rows))

    return ArrowSource(name, schema, read, ".jsonl")


def frame_source(frame: Any) -> Source:
    """Open a frame or series of any library that is like pandas, or has Arrow's C interface."""
    name, named, mixed = "the data frame", True, {}
    if hasattr(type(frame), "compute"):  # Dask; on a frame itself, any name may be a column's
        frame = frame.compute()
    elif hasattr(type(frame), "collect_schema"):  # polars
        frame = frame.lazy().collect()
    if hasattr(frame, "to_frame") and len(frame.shape) == 1:
        frame, named = frame.to_frame(), frame.name not in (None, "")
    if hasattr(frame, "iloc"):  # its own export refuses mixed columns and repeated names
        check_width(name, frame.shape[1])
        arrays = []
        for i, (_, series) in enumerate(frame.items()):
            arrays.append(from_values(series))
            as_text = arrays[i].type == pa.string()
            if as_text and not all(isinstance(value, str) for value in series.dropna()):
                mixed[i] = sample_of(series)
        table = pa.Table.from_arrays(arrays, names=list(map(str, frame.columns)))
        named = list(frame.columns) != list(range(len(arrays)))
    else:
        if hasattr(frame, "collect_schema") and "Int128" in str(frame.schema):
            import polars as pl

            frame = frame.cast(dict.fromkeys((pl.Int128, pl.UInt128), pl.Decimal(38, 0)))
        if isinstance(frame, pa.Array | pa.ChunkedArray):
            frame, named = {"0": frame}, False
        with arrow_errors(name, "cast its columns to types that Arrow has"):
            table = pa.table(frame)
    source = ArrowSource(name, table.schema, lambda rows, _: table.to_batches(rows), named=named)
    source.samples = mixed
    return source
