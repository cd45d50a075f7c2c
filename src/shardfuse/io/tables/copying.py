"""Copy chosen rows of a source to files of the same format."""

import codecs
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shardfuse.io.tables.arrays import ArraySource
from shardfuse.io.tables.source import Source
from shardfuse.io.tables.writing import json_lines
from shardfuse.table import Array

if TYPE_CHECKING:
    from shardfuse.io.tables.text import TextSource

Runs = Iterator[tuple[Any, int, Any]]  # rows for `append`, their count, and a column as `Coded`


class TextCopier:
    def __init__(self, source: "TextSource") -> None:
        self.source = source
        self.suffix = {"\t": ".tsv", " ": ".txt"}.get(source.delimiter, ".csv")
        self.encoders: dict[Path, codecs.IncrementalEncoder] = {}

    def runs(self, column: int | None) -> Runs:
        for records, block in self.source.runs([], [] if column is None else [column], []):
            values = None if column is None else block.columns[column]
            yield list(records.rows()), len(records.lines), values

    def append(self, path: Path, rows: list[bytes], indices: Array) -> None:
        data = b"".join([rows[i] for i in indices.tolist()])
        if path not in self.encoders:
            self.encoders[path] = codecs.getincrementalencoder(self.source.encoding)()
            data = self.source.header + data
        if codecs.lookup(self.source.encoding).name != "utf-8":
            data = self.encoders[path].encode(data.decode())
        with path.open("ab") as file:
            file.write(data)


class NpyCopier:
    """Gathers bare rows, and has NumPy save them once their number is known."""

    suffix = ".npy"

    def __init__(self, source: ArraySource, stack: ExitStack) -> None:
        self.source, self.stack = source, stack

    def runs(self, column: int | None) -> Runs:
        rows, size = self.source.original, self.source.block_rows
        blocks = None if column is None else self.source.blocks([], [column], [])
        for part in (rows[start : start + size] for start in range(0, len(rows), size)):
            yield part, len(part), blocks and next(blocks).columns[column or 0]

    def append(self, path: Path, rows: Array, indices: Array) -> None:
        if not (bare := path.with_suffix(".rows")).exists():
            self.stack.callback(self._save, bare, path)
        with bare.open("ab") as file:
            file.write(rows[indices].tobytes())

    def _save(self, bare: Path, path: Path) -> None:
        like = self.source.original
        with path.open("wb") as file, warnings.catch_warnings(action="ignore"):  # of the version
            np.save(file, np.memmap(bare, like.dtype, "r").reshape(-1, *like.shape[1:]))
        bare.unlink()


class ArrowCopier:
    def __init__(self, source: Any, stack: ExitStack) -> None:
        self.source, self.stack, self.suffix = source, stack, source.suffix
        self.writers: dict[Path, Any] = {}
        source.block_rows *= 8  # every run leaves a row group in every shard

    def runs(self, column: int | None) -> Runs:
        import pyarrow as pa

        from shardfuse.io.tables.arrow import decoded, to_coded, without_views

        schema = self.source.schema
        for batch in filter(len, self.source.batches(list(range(len(schema))))):
            values = None if column is None else to_coded(decoded(schema[column], batch[column]))
            yield (
                batch.cast(pa.schema(map(without_views, schema), schema.metadata)),
                len(batch),
                values,
            )

    def append(self, path: Path, rows: Any, indices: Array) -> None:
        from pyarrow.parquet import ParquetWriter

        if self.suffix == ".jsonl":
            with path.open("ab") as file:
                file.write(json_lines(rows.take(indices)))
            return
        if path not in self.writers:  # given a path with a colon, Arrow would take it for a URI
            file = self.stack.enter_context(path.open("wb"))
            self.writers[path] = self.stack.enter_context(ParquetWriter(file, rows.schema))
        self.writers[path].write_batch(rows.take(indices))


def copier_for(source: Source, stack: ExitStack) -> TextCopier | NpyCopier | ArrowCopier:
    if isinstance(source, ArraySource):
        return NpyCopier(source, stack)
    from shardfuse.io.tables.text import TextSource

    return TextCopier(source) if isinstance(source, TextSource) else ArrowCopier(source, stack)
