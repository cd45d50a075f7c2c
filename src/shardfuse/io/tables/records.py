"""Find where rows of text end.

Arrow parses the cells, but it gives no line numbers, takes an unclosed quote for one long cell, and
cannot tell a blank line from a line of delimiters.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from charset_normalizer import from_bytes

from shardfuse.errors import ShardfuseError, warn
from shardfuse.limits import MAX_LINE_BYTES
from shardfuse.table import Array

NO_DELIMITER = "\x1f"  # stands in for the delimiter of a one-column file

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_TOTALS = re.compile(rb'[\s,;|"]*(grand )?(totals?|sum):?"? *[,;|\t]', re.IGNORECASE)
_NEWLINE, _QUOTE = ord("\n"), ord('"')


class Records(NamedTuple):
    data: bytes  # UTF-8
    ends: Array  # just past each row's newline
    lines: Array  # where each row starts

    def pick(self, chosen: Array) -> "Records":
        sizes = np.diff(self.ends, prepend=0)
        data = np.frombuffer(self.data, np.uint8)[np.repeat(chosen, sizes)].tobytes()
        return Records(data, np.cumsum(sizes[chosen]), self.lines[chosen])

    def last(self) -> bytes:
        return self.data[self.ends[-2] if len(self.ends) > 1 else 0 :]

    def rows(self) -> Iterator[bytes]:
        ends = self.ends.tolist()
        return (self.data[start:end] for start, end in zip([0, *ends], ends, strict=False))


def detect_encoding(name: str, start: bytes) -> str:
    # Before two ASCII bytes at an even offset, no character of these encodings is cut in half.
    cuts = (i for i in range(2**18, len(start), 2) if start[i : i + 2].isascii())
    sample = start[: next(cuts, None)]
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    possible = [encoding for match in matches for encoding in match.could_be_from_charset]
    if not possible:
        raise ShardfuseError(f"{name} is not UTF-8, UTF-16 or cp1252 text; set --encoding")
    return min(possible, key=_ENCODINGS.index)


def to_utf8(name: str, pieces: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    if codecs.lookup(encoding).name == "utf-8":
        yield from pieces  # the parser checks the cells that it reads
        return
    try:
        yield from (text.encode() for text in codecs.iterdecode(pieces, encoding))
    except UnicodeError as error:
        raise ShardfuseError(f"{name} is not {encoding} text throughout; set --encoding") from error


def _odd_quotes(codes: Array, ends: Array) -> bool:
    """Whether any line holds an odd number of quotes."""
    quotes = (codes[: ends.max(initial=0)] == _QUOTE).view(np.uint8)
    return len(ends) > 0 and bool(np.bitwise_xor.reduceat(quotes, np.append(0, ends[:-1])).any())


def whole_records(data: bytes, delimiters: str, line: int) -> Records:
    """The rows that `data` holds in full. A newline inside quotes does not end one."""
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == _NEWLINE) + 1
    closing = np.arange(len(ends))
    if b'"' in data and _odd_quotes(codes, ends):
        edge = re.escape(delimiters.encode()) + rb"\r\n"
        outside = np.ones(len(ends), bool)
        quoted = rb'(?<![^%b]) *+"(?:[^"]++|"")*+("(?= *[%b]))?' % (edge, edge)
        for cell in re.finditer(quoted, data):
            if b"\n" in cell[0]:
                first, last = np.searchsorted(ends, cell.span(), side="right")
                # A quote that does not end its cell would swallow rows: count it as still open.
                outside[first : last if cell[1] else None] = False
        ends, closing = ends[outside], closing[outside]
    lines = line + np.concatenate([[0], closing + 1])[:-1]
    return Records(data[: ends[-1] if len(ends) else 0], ends, lines)


def unfinished(name: str, line: int, text: bytes) -> ShardfuseError:
    """The fault of a row that starts with `text`, and has not ended in time."""
    problem = "a quote is opened and not closed; close it, or remove it"
    if b"\n" not in text[:MAX_LINE_BYTES]:
        problem = f"longer than the limit of {MAX_LINE_BYTES:,} bytes; save it as NPY or Parquet"
    return ShardfuseError(f"{name}, line {line}: {problem}")


def _blank(records: Records, delimiter: str) -> Array:
    """Mark the rows that hold only delimiters and spaces."""
    filler = b" \t\r\n" + delimiter.encode()
    starts = np.concatenate([[0], records.ends])[:-1]
    is_filler = np.zeros(256, bool)
    is_filler[list(filler)] = True
    codes = np.frombuffer(records.data, np.uint8)
    blank = is_filler[codes[starts]]
    if blank.any():
        blank = np.logical_and.reduceat(is_filler[codes], starts)
    return blank


def read_records(
    name: str, pieces: Iterable[bytes], delimiter: str, line: int, keep_empty_rows: bool
) -> Iterator[Records]:
    """Yield runs of rows, leaving out blank lines. In one column, those before a value stay."""
    rest, last_row, empty, first_empty = b"", b"", 0, 0
    for piece in chain(pieces, [None]):
        data = rest + piece if piece is not None else rest.rstrip(b"\x1a") + b"\n"
        records = whole_records(data, " \t" if delimiter == " " else delimiter, line)
        sizes = np.diff(records.ends, prepend=0)
        if sizes.max(initial=0) > MAX_LINE_BYTES:
            raise unfinished(name, records.lines[(sizes > MAX_LINE_BYTES).argmax()], b"")
        blank = _blank(records, delimiter)
        if delimiter == NO_DELIMITER and blank.any():  # the last ones wait for a value to follow
            records = records.pick(~np.logical_and.accumulate(blank[::-1])[::-1])
        rest = data[len(records.data) :]
        if len(records.lines):
            line = int(records.lines[-1]) + records.last().count(b"\n")
        if delimiter != NO_DELIMITER and blank.any():
            skipped = records.pick(blank)
            if delimiter != " " and delimiter.encode() in skipped.data:
                has_cells = np.array([delimiter.encode() in row for row in skipped.rows()])
                if keep_empty_rows:
                    blank[blank] = ~has_cells
                else:
                    lines = skipped.lines[has_cells]
                    empty, first_empty = empty + len(lines), first_empty or lines[0]
            records = records.pick(~blank)
        if len(records.lines):
            last_row, last_line = records.last(), records.lines[-1]
            yield records
        if (piece is None or len(rest) > MAX_LINE_BYTES) and (text := rest.lstrip()):
            raise unfinished(name, line + rest[: -len(text)].count(b"\n"), text)
    if _TOTALS.match(last_row):
        raise ShardfuseError(
            f"{name}, line {last_line}: the last row looks like totals; delete it or, if it is "
            "data, move it up"
        )
    if empty:
        warn(
            f"{name}: skipped {empty:,} line(s) of delimiters only, first on line {first_empty}; "
            "write NA in a cell to keep such a line as a row"
        )


def without_padding(data: bytes, delimiter: str) -> bytes:
    """Remove the spaces that Arrow would misread: before a quote, or in a run between cells."""
    codes = np.frombuffer(data, np.uint8)
    if delimiter != " ":
        if b'"' in data and b" " in data and (codes[:-1][codes[1:] == _QUOTE] == ord(" ")).any():
            padded = rb'(?<![^%b\n]) *+("(?:[^"]++|"")*+")' % re.escape(delimiter.encode())
            return re.sub(padded, rb"\1", data)
        return data
    low = codes <= ord(" ")
    if not (low[0] or b"\t" in data or (low[1:] & low[:-1]).any()):
        return data
    space = (codes == ord(" ")) | (codes == ord("\t")) | (codes == ord("\r"))
    if b'"' in data:
        space &= ~np.logical_xor.accumulate(codes == _QUOTE)
    needless = space & np.roll(space | (codes == _NEWLINE), 1)
    codes, space = np.where(space, np.uint8(ord(" ")), codes)[~needless], space[~needless]
    return codes[~(space & np.roll(codes == _NEWLINE, -1))].tobytes()
