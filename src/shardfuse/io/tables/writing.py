"""Stream columns to CSV, NPY or Parquet."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.io.escaping import CONTROL, FORMULA, SIGNED_NUMBER, escape
from shardfuse.io.output import PathName, atomic_write
from shardfuse.io.tables.arrays import coded
from shardfuse.io.tables.cells import looks_numeric, shown, to_number
from shardfuse.parallel.threads import in_threads
from shardfuse.table import BLOCK_CELLS, Array, label_codes

Columns = Mapping[str, Any]  # each a NumPy array, an Arrow array or a (codes, labels) pair


def write_table(path: PathName, blocks: Iterable[Columns], rows: int | None = None) -> None:
    """Write blocks of the same columns atomically, in the format that the suffix names."""
    suffix = Path(path).suffix.lower()
    if suffix == ".npy" and rows is None:
        raise UsageError(f"{path}: NPY needs the number of rows in advance; use .csv or .parquet")
    with atomic_write(path) as file:
        rest = iter(blocks)
        if (first := next(rest, None)) is None:
            raise ShardfuseError(f"{path}: there are no rows to write")
        names, blocks = list(first), chain([first], rest)
        if suffix == ".npy":
            _write_npy(file, names, blocks, rows or 0)
        elif suffix in (".parquet", ".pq"):
            _write_parquet(file, names, blocks)
        elif suffix in (".gz", ".bz2", ".xz", ".zst"):
            from xopen import xopen

            with xopen(file, "wb", threads=0, format=suffix[1:]) as compressed:
                _write_csv(compressed, names, blocks)
        else:
            _write_csv(file, names, blocks)


def write_npy_header(file: BinaryIO, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    """NumPy pads the header, so it has one length whatever the number of rows."""
    fields = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(file, fields)


def _write_npy(file: BinaryIO, names: list[str], blocks: Iterable[Columns], rows: int) -> None:
    header, written = True, 0
    for block in blocks:
        values = np.column_stack([_numbers(name, block[name]) for name in names])
        if header:  # only now, so that a refusal sends nothing down a pipe
            write_npy_header(file, values.dtype, (rows, len(names)))
        file.write(np.ascontiguousarray(values).data)
        header, written = False, written + len(values)
    if written != rows:
        raise ShardfuseError(f"{written:,} rows came for an NPY file of {rows:,}")


def _numbers(name: str, column: Any) -> Array:
    if not isinstance(column, tuple):
        values = column if isinstance(column, np.ndarray) else np.array(column.to_pylist(), object)
        if values.dtype.kind in "biuf":
            return values.astype(np.float64, copy=False)
        column = coded(values)
    codes, labels = column
    numbers = [to_number(label) for label in labels]
    for label, number in zip(labels, numbers, strict=True):
        rounded = label.lstrip("-").isdecimal() and number != int(label[:400])
        if label and (number is None or np.isnan(number) or rounded):
            raise ShardfuseError(
                f"column {shown(name)} holds the label {shown(label)}, which NPY cannot store "
                "as a number; write .csv or .parquet"
            )
    return np.array([*numbers, np.nan])[label_codes(codes)]


def _arrow_table(names: list[str], block: Columns) -> Any:
    import pyarrow as pa

    from shardfuse.io.tables.arrow import contiguous, from_coded, from_numpy

    def convert(column: Any) -> Any:
        if isinstance(column, np.ndarray):
            return from_numpy(column) if column.dtype.kind in "biuf" else from_coded(*coded(column))
        return from_coded(*column) if isinstance(column, tuple) else contiguous(column)

    return pa.RecordBatch.from_arrays([convert(block[name]) for name in names], names=names)


def _write_parquet(file: BinaryIO, names: list[str], blocks: Iterable[Columns]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    batches = (_arrow_table(names, block) for block in blocks)
    first = next(batches)
    texts = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(file, first.schema, use_dictionary=texts) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)


def _write_csv(file: BinaryIO, names: list[str], blocks: Iterable[Columns]) -> None:
    def batches() -> Iterator[Any]:
        step = max(1, BLOCK_CELLS // len(names))
        for batch in (_arrow_table(names, block) for block in blocks):
            yield from (batch.slice(start, step) for start in range(0, len(batch), step))

    cells = [escape(name) for name in names]
    # Quotes tell the reader that names such as 0 and 1 are a header, not a row.
    if any(looks_numeric(cell) or re.search(r'[\s,;|"]|^#', cell) for cell in cells):
        cells = ['"' + cell.replace('"', '""') + '"' for cell in cells]
    file.write(",".join(cells).encode(errors="backslashreplace") + b"\n")
    for text in in_threads(_csv_rows, batches()):
        file.write(text)


def _csv_rows(batch: Any) -> Any:
    import pyarrow as pa
    from pyarrow import csv

    def write(quoting: str) -> Any:
        sink = pa.BufferOutputStream()
        options = csv.WriteOptions(include_header=False, batch_size=4096, quoting_style=quoting)
        csv.write_csv(safe, sink, options)
        return sink.getvalue()

    safe = pa.RecordBatch.from_arrays([_escaped(c) for c in batch.columns], batch.schema.names)
    try:
        text = write("none")
    except pa.ArrowInvalid:  # Arrow quotes every string or none
        text = write("needed")
    if batch.num_columns == 1 and batch.column(0).null_count:  # an empty line is easily lost
        return re.sub(rb'("[^"]*")|(?<![^\n])(?=\n)', lambda m: m[1] or b'""', text.to_pybytes())
    return text


def _escaped(column: Any) -> Any:
    import pyarrow as pa

    from shardfuse.io.tables.arrow import from_texts, map_texts

    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column
    import pyarrow.compute as pc

    if pa.types.is_dictionary(column.type):
        labels = [escape(str(label)) for label in column.dictionary.to_pylist()]
        return from_texts(labels).take(column.indices)
    column = column.cast(pa.string())
    risky = column.filter(pc.match_substring_regex(column, f"{FORMULA}|{CONTROL}"))
    harmless = pc.all(pc.match_substring_regex(risky, SIGNED_NUMBER), min_count=0).as_py()
    return column if harmless else map_texts(column, escape)
