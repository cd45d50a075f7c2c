"""Stream columns to CSV, JSON Lines, NPY or Parquet."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.io.escaping import CONTROL, FORMULA, SIGNED_NUMBER, escape
from shardfuse.io.output import PathName, atomic_write
from shardfuse.io.tables.arrays import ArraySource
from shardfuse.io.tables.cells import BOOLEANS, looks_numeric, shown
from shardfuse.parallel.threads import in_threads
from shardfuse.table import BLOCK_CELLS, Array, label_codes

Columns = Mapping[str, Any]  # each a NumPy array, an Arrow array or a (codes, labels) pair

_SUFFIXES = re.compile(
    r"(\.(?P<text>csv|tsv|txt|jsonl|ndjson))?(\.(?P<zip>gz|bz2|xz|zst))?$|\.(?P<binary>npy|parquet|pq)$"
)


def is_delimited(path: PathName) -> bool:
    """Say whether `write_table` writes CSV or TSV there, whose cells have no types."""
    suffix: Any = _SUFFIXES.search(Path(path).name.lower())
    return (suffix["text"] or suffix["binary"]) in (None, "csv", "tsv", "txt")


def write_table(
    path: PathName, blocks: Iterable[Columns], rows: int | None = None, like: Any = None
) -> None:
    """Write blocks of the same columns atomically, in the format that the suffix names.

    `like` is the source of a table that is written again. It lends its delimiter, or its length.
    """
    name = Path(path).name.lower()
    suffix: Any = _SUFFIXES.search(name)
    kind = suffix["text"] or suffix["binary"]
    if kind is None and re.search(r".\.[a-z]\w*$", name[: suffix.start()]):
        raise UsageError(f"{path}: unknown format; use .csv, .tsv, .jsonl, .parquet or .npy")
    rows = len(like.rows) if isinstance(like, ArraySource) else rows
    # With decimal commas, a comma between cells would not read back.
    comma = ";" if getattr(like, "delimiter", ",") == ";" else ","
    if kind == "npy" and rows is None:
        raise UsageError(f"{path}: NPY needs the number of rows in advance; use .csv or .parquet")
    with atomic_write(path) as file, ExitStack() as stack:
        rest = iter(blocks)
        if (first := next(rest, None)) is None:
            raise ShardfuseError(f"{path}: there are no rows to write")
        names, blocks = list(first), chain([first], rest)
        if suffix["zip"]:
            from xopen import xopen

            file = stack.enter_context(xopen(file, "wb", threads=0, format=suffix["zip"]))
        batches = map(partial(to_batch, names), blocks)
        if kind == "npy":
            _write_npy(file, names, blocks, rows or 0)
        elif kind in ("parquet", "pq"):
            _write_parquet(file, batches)
        elif kind in ("jsonl", "ndjson"):
            file.writelines(map(json_lines, _short(batches)))
        else:
            _write_csv(file, names, batches, "\t" if kind == "tsv" else comma)


def _write_npy(file: BinaryIO, names: list[str], blocks: Iterable[Columns], rows: int) -> None:
    header, written = True, 0
    for block in blocks:
        values = np.column_stack([_numbers(name, block[name]) for name in names])
        if header:  # only now, so that a refusal sends nothing down a pipe
            fields = npy.header_data_from_array_1_0(np.empty(0)) | {"shape": (rows, len(names))}
            npy.write_array_header_1_0(file, fields)
        file.write(np.ascontiguousarray(values).data)
        header, written = False, written + len(values)
    if written != rows:
        raise ShardfuseError(f"{written:,} rows came for an NPY file of {rows:,}")


def _numbers(name: str, column: Any) -> Array:
    if not isinstance(column, tuple):
        return np.asarray(column, np.float64)
    codes, labels = column
    numbers = np.full(len(labels) + 1, np.nan)
    for i, label in enumerate(labels):
        with suppress(ValueError):
            numbers[i] = BOOLEANS.get(label.lower(), label)
        rounded = label.lstrip("-").isdecimal() and float(numbers[i]) != int(label[:400])
        if label and (np.isnan(numbers[i]) or rounded):
            raise ShardfuseError(
                f"column {shown(name)} holds the label {shown(label)}, which NPY cannot store "
                "as a number; write .csv or .parquet"
            )
    return numbers[label_codes(codes)]


def to_batch(names: list[str], block: Columns) -> Any:
    """Return these columns as an Arrow record batch."""
    import pyarrow as pa

    from shardfuse.io.tables.arrow import contiguous, from_values

    def convert(column: Any) -> Any:
        if isinstance(column, tuple):
            codes = label_codes(column[0]).astype(np.int32)
            return pa.DictionaryArray.from_arrays(codes, pa.array(column[1], "string"), codes < 0)
        return from_values(column) if isinstance(column, np.ndarray) else contiguous(column)

    return pa.record_batch([convert(block[name]) for name in names], names)


def _short(batches: Iterable[Any]) -> Iterator[Any]:
    for batch in batches:
        size = max(1, BLOCK_CELLS // batch.num_columns)
        yield from (batch.slice(start, size) for start in range(0, len(batch), size))


def _write_parquet(file: BinaryIO, batches: Iterator[Any]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = (first := next(batches)).schema
    texts = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(file, schema, use_dictionary=texts, write_page_checksum=True) as writer:
        for batch in chain([first], batches):
            try:
                writer.write_batch(batch if batch.schema == schema else batch.cast(schema))
            except pa.ArrowException as error:
                raise ShardfuseError(f"a column cannot be Parquet ({error}); write .csv") from error


def json_lines(batch: Any) -> bytes:
    """One object for each row. Durations are seconds, and types that JSON lacks are strings."""
    import orjson
    from pyarrow import types

    from shardfuse.io.tables.arrow import to_numbers, to_strings

    def values(column: Any) -> list[Any]:
        if types.is_duration(column.type):
            return np.asarray(to_numbers(column)).tolist()
        as_text = types.is_temporal(column.type) or hasattr(column.type, "extension_name")
        return (to_strings(column) if as_text else column).to_pylist()

    names, rows = batch.schema.names, zip(*map(values, batch.columns), strict=True)
    return b"".join(orjson.dumps(dict(zip(names, row, strict=True)), str) + b"\n" for row in rows)


def _write_csv(file: BinaryIO, names: list[str], batches: Iterable[Any], delimiter: str) -> None:
    cells = [escape(name) for name in names]
    # Quotes tell the reader that names such as 0 and 1 are a header, not a row.
    if any(looks_numeric(cell) or re.search(r'[\s,;|"]|^#', cell) for cell in cells):
        cells = ['"' + cell.replace('"', '""') + '"' for cell in cells]
    file.write(delimiter.join(cells).encode(errors="backslashreplace") + b"\n")
    file.writelines(in_threads(partial(_csv_rows, delimiter), _short(batches)))


def _csv_rows(delimiter: str, batch: Any) -> Any:
    import pyarrow as pa
    from pyarrow import csv

    def write(quoting: str) -> Any:
        sink = pa.BufferOutputStream()
        options = csv.WriteOptions(include_header=False, delimiter=delimiter, quoting_style=quoting)
        csv.write_csv(safe, sink, options)
        return sink.getvalue()

    safe = pa.record_batch([_escaped(column) for column in batch.columns], batch.schema.names)
    try:
        text = write("none")
    except pa.ArrowInvalid:  # Arrow quotes every string or none
        text = write("needed")
    if batch.num_columns == 1 and batch.column(0).null_count:  # an empty line is easily lost
        return re.sub(rb'("[^"]*")|(?<![^\n])(?=\n)', lambda m: m[1] or b'""', text.to_pybytes())
    return text


def _escaped(column: Any) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    from shardfuse.io.tables.arrow import map_texts, to_strings

    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column
    if pa.types.is_dictionary(column.type):
        return _escaped(column.dictionary).take(column.indices)
    column = to_strings(column)
    risky = column.filter(pc.match_substring_regex(column, f"{FORMULA}|{CONTROL}"))
    harmless = pc.all(pc.match_substring_regex(risky, SIGNED_NUMBER), min_count=0).as_py()
    return column if harmless else map_texts(column, escape)
