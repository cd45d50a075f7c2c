"""Copy chosen rows of a source to files of the same format."""

import codecs
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardfuse.errors import UsageError
from shardfuse.io.tables.arrays import ArraySource
from shardfuse.io.tables.source import Source
from shardfuse.io.tables.writing import write_npy_header
from shardfuse.table import Array

if TYPE_CHECKING:
    from shardfuse.io.tables.frames import ParquetSource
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
    suffix = ".npy"

    def __init__(self, source: ArraySource) -> None:
        self.source = source
        self.counts: dict[Path, int] = {}

    def runs(self, column: int | None) -> Runs:
        for block in self.source.blocks([], [] if column is None else [column], []):
            rows = self.source.original[block.places[0] - 1 : block.places[-1]]
            yield rows, len(rows), None if column is None else block.columns[column]

    def append(self, path: Path, rows: Array, indices: Array) -> None:
        with path.open("r+b" if path in self.counts else "wb") as file:
            self.counts[path] = self.counts.get(path, 0) + len(indices)
            write_npy_header(file, rows.dtype, (self.counts[path], *rows.shape[1:]))
            file.seek(0, 2)
            file.write(rows[indices].tobytes())


class ParquetCopier:
    suffix = ".parquet"

    def __init__(self, source: "ParquetSource", stack: ExitStack) -> None:
        self.source, self.stack = source, stack
        self.writers: dict[Path, Any] = {}
        source.block_rows *= 8  # every run leaves a row group in every shard

    def runs(self, column: int | None) -> Runs:
        from shardfuse.io.tables.frames import as_labels

        for batch in filter(len, self.source.whole_batches()):
            with self.source.errors():
                values = None if column is None else as_labels(batch.column(column))
            yield batch, len(batch), values

    def append(self, path: Path, rows: Any, indices: Array) -> None:
        from pyarrow.parquet import ParquetWriter

        from shardfuse.io.tables.arrow import from_numpy

        if path not in self.writers:
            self.writers[path] = self.stack.enter_context(ParquetWriter(path, rows.schema))
        self.writers[path].write_batch(rows.take(from_numpy(indices)))


def copier_for(source: Source, stack: ExitStack) -> TextCopier | NpyCopier | ParquetCopier:
    if isinstance(source, ArraySource):
        return NpyCopier(source)
    from shardfuse.io.tables.frames import ParquetSource
    from shardfuse.io.tables.text import TextSource

    if isinstance(source, TextSource):
        return TextCopier(source)
    if isinstance(source, ParquetSource):
        return ParquetCopier(source, stack)
    raise UsageError("split reads a file; save the data frame as CSV or Parquet first")
