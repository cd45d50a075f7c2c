"""Delimited text, parsed by Arrow with every column's type stated."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from shardfuse.errors import ShardfuseError
from shardfuse.io.escaping import unescape
from shardfuse.io.tables.arrow import contiguous, map_texts, to_numbers
from shardfuse.io.tables.cells import MISSING, is_missing, shown
from shardfuse.io.tables.dialect import DELIMITERS, find_dialect, split_cells
from shardfuse.io.tables.options import ReadOptions
from shardfuse.io.tables.records import (
    Records,
    detect_encoding,
    read_records,
    to_utf8,
    unfinished,
    whole_records,
    without_padding,
)
from shardfuse.io.tables.source import Block, Coded, Source
from shardfuse.limits import MAX_LINE_BYTES
from shardfuse.parallel.threads import in_threads

_TEXT = pa.dictionary(pa.int32(), pa.string())
_PLAIN = re.compile(r"[-+]?\d*[.,]?\d*([eE][-+]?\d+)?")  # as Arrow can read it
_HEAD_LINES = 1_000
_COLUMNS_AT_ONCE = 8_192  # Arrow takes kilobytes for each column that it is converting
_SAMPLE_CELLS = 20_000


def _head(pieces: Iterator[bytes], skip: int) -> tuple[bytes, Iterator[bytes]]:
    """The text after the skipped lines, as enough to find the dialect in, and the rest."""
    head = next(pieces, b"").removeprefix(b"\xef\xbb\xbf")
    if b"\r" in head and head.count(b"\n") < 2 < head.count(b"\r"):  # classic Mac line ends
        head, pieces = head.replace(b"\r", b"\n"), (p.replace(b"\r", b"\n") for p in pieces)
    for piece in chain(pieces, [b"\n"]):
        *skipped, head = (head + piece).split(b"\n", skip)
        skip -= len(skipped)
        if skip:
            head = b""
        elif head.count(b"\n") > 3 or len(head) > 3 * MAX_LINE_BYTES:
            break
    return head, pieces


class TextSource(Source):
    unit = "line"

    def __init__(self, name: str, pieces: Iterator[bytes], options: ReadOptions) -> None:
        first = next(pieces)
        self.encoding = options.encoding or detect_encoding(name, first)
        head, rest = _head(to_utf8(name, chain([first], pieces), self.encoding), options.skip_rows)
        top = whole_records(head, options.delimiter or DELIMITERS, options.skip_rows + 1)
        raw = enumerate(top.rows())
        filled = list(islice(((i, r) for i, r in raw if r.strip(b" \t\r\n,;|")), _HEAD_LINES))
        if not filled and head[len(top.data) :].strip():
            raise unfinished(name, options.skip_rows + top.data.count(b"\n") + 1, head.lstrip())
        lines = [row.decode(errors="replace") for _, row in filled]
        if lines and "\0" in lines[0]:
            raise ShardfuseError(
                f"{name} is not text, NPY or Parquet; convert it, or set --encoding"
            )
        dialect = find_dialect(name, lines, options)
        super().__init__(name, dialect.names, dialect.width)
        self.delimiter, self.decimal = dialect.delimiter, dialect.decimal
        self.header = b"" if dialect.header is None else filled[dialect.header][1]
        above = filled[dialect.start - 1][0] + 1 if self.header else filled[dialect.start][0]
        offset = int(top.ends[above - 1]) if above else 0
        line = options.skip_rows + head.count(b"\n", 0, offset) + 1

        # Arrow pays for each column of each run, so wide tables take longer runs.
        rest = _joined(rest, min(4, 1 + dialect.width // 500))
        body = chain([head[offset:]], rest)
        runs = read_records(name, body, self.delimiter, line, options.keep_empty_rows)
        opening = next(runs, None)
        if opening is None:
            raise ShardfuseError(f"{name}: a header but no rows; check the step that wrote it")
        self.records = chain([opening], runs)
        self.lone_na = b'"' not in opening.data and len(re.findall(b"NA", opening.data)) == 1
        self.nulls = {*MISSING, *options.split_na_values()[0]}
        self._sample(opening, dialect.names)

    def _sample(self, records: Records, names: list[str] | None) -> None:
        """Note the cells of rows from all over the first run, and of empty columns in full."""
        width, count = len(self.names), len(records.lines)
        step = max(1, count * width // _SAMPLE_CELLS)
        spread = records.pick(np.arange(count) % step == 0)
        self.samples = self._texts(spread, range(width), records)
        empty = [i for i, cells in self.samples.items() if all(map(is_missing, cells))]
        if empty and step > 1:
            self.samples |= self._texts(records, empty, records)
        for i in reversed(range(1, width)):  # left by a delimiter at the end of every line
            if (names and names[i]) or any(self.samples[i]):
                break
            if names or i == width - 1:
                self.bookkeeping.add(i)

    def _texts(
        self, records: Records, positions: Iterable[int], around: Records
    ) -> dict[int, list[str]]:
        try:
            columns = self._parse(records, dict.fromkeys(positions, pa.binary()))
        except pa.ArrowInvalid as error:
            raise self._fault(around, error) from error
        return {
            i: [cell.decode(errors="replace").strip() for cell in column.to_pylist()]
            for i, column in columns.items()
        }

    def blocks(self, numeric: list[int], labelled: list[int], keep: list[int]) -> Iterator[Block]:
        return (block for _, block in self.runs(numeric, labelled, keep))

    def runs(
        self, numeric: list[int], labelled: list[int], keep: list[int]
    ) -> Iterator[tuple[Records, Block]]:
        """Yield each block beside the text that it came from."""
        types = dict.fromkeys(labelled, _TEXT)
        other_mark = "." if self.decimal == "," else ","
        for i in numeric:
            odd = {c for c in self.samples[i][:500] if other_mark in c or not _PLAIN.fullmatch(c)}
            self.nulls.update(filter(is_missing, odd))
            types[i] = pa.float64() if odd <= self.nulls else _TEXT
        return in_threads(partial(self._block, types, keep), self.records)

    def _block(
        self, types: dict[int, Any], keep: list[int], records: Records
    ) -> tuple[Records, Block]:
        as_text = dict.fromkeys(keep, pa.string())
        try:
            try:
                parsed = self._parse(records, as_text | types)
            except pa.ArrowInvalid:  # as text, the cell at fault can be found and named
                parsed = self._parse(records, as_text | dict.fromkeys(types, _TEXT))
            again = {i: pa.string() for i in keep if i in types}
            texts = parsed | (self._parse(records, again) if again else {})
        except pa.ArrowInvalid as error:
            raise self._fault(records, error) from error
        columns = {i: _column(parsed[i]) for i in types}
        kept = [texts[i] for i in keep]
        if kept and b"'" in records.data:
            kept = [map_texts(column, unescape) for column in kept]
        return records, Block(records.lines, columns, kept)

    def _parse(self, records: Records, types: dict[int, Any]) -> dict[int, Any]:
        if len(types) > _COLUMNS_AT_ONCE:
            items = iter(types.items())
            groups = iter(lambda: dict(islice(items, _COLUMNS_AT_ONCE)), {})
            return dict(pair for group in groups for pair in self._parse(records, group).items())
        types = types or {0: pa.binary()}  # given no columns, Arrow would infer them all
        data = without_padding(records.data, self.delimiter)
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(
                use_threads=False,
                block_size=len(data) + 1,
                column_names=[str(i) for i in range(len(self.names))],
            ),
            csv.ParseOptions(
                delimiter=self.delimiter, newlines_in_values=b'"' in data, ignore_empty_lines=False
            ),
            csv.ConvertOptions(
                column_types={str(i): kind for i, kind in types.items()},
                include_columns=[str(i) for i in types],
                null_values=[space + null for null in self.nulls for space in ("", " ")],
                decimal_point=self.decimal or ".",
            ),
        )
        if len(table) != len(records.lines):
            raise pa.ArrowInvalid("stray quotes or line ends")
        return dict(zip(types, map(contiguous, table.columns), strict=True))

    def _fault(self, records: Records, error: Exception) -> ShardfuseError:
        """Find the line that Arrow refused."""
        width = len(self.names)
        for line, row in zip(records.lines, records.rows(), strict=True):
            text = row.decode(errors="replace").rstrip("\r\n")
            found = len(split_cells(text, self.delimiter))
            if found != width:
                remedy = "remove the extra text, or quote a cell that holds the delimiter"
                remedy = remedy if found > width else "complete it, or delete it if it is a note"
                problem = (
                    f"has {found} cell(s) where the table has {width}; {remedy}; if the line is "
                    "right, set --delimiter, --decimal or --skip-rows"
                )
            elif "UTF8" in str(error) and "\ufffd" in text:
                problem = "is not UTF-8; set --encoding, perhaps to cp1252"
            elif "\r" in text and '"' not in text:
                problem = "holds a carriage return; end every line in the same way"
            else:
                continue
            return ShardfuseError(f"{self.name}, line {line}: {shown(text)} {problem}")
        return ShardfuseError(
            f"{self.name}, lines {records.lines[0]} to {records.lines[-1]}: "
            f"{shown(str(error))}; check the quotes, or set --delimiter"
        )


def _column(array: Any) -> Any:
    column = to_numbers(array)
    if isinstance(column, Coded):
        return Coded(column.codes, list(map(unescape, column.texts)))
    return column


def _joined(pieces: Iterator[bytes], count: int) -> Iterator[bytes]:
    while group := list(islice(pieces, count)):
        yield b"".join(group)
