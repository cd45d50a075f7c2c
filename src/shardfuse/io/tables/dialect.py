"""Where a text table starts, what its columns are called, and how its numbers are written."""

import csv
import re
from collections import Counter
from itertools import chain, compress, islice
from typing import NamedTuple

from shardfuse.errors import ShardfuseError, warn
from shardfuse.io.escaping import unescape
from shardfuse.io.tables.cells import (
    MISSING,
    decimal_marks,
    is_missing,
    looks_numeric,
    mostly_numbers,
    shown,
)
from shardfuse.io.tables.options import ReadOptions
from shardfuse.io.tables.records import NO_DELIMITER
from shardfuse.io.tables.source import check_width

DELIMITERS = "\t;|, "  # in order of preference
MOST_TITLES = 20  # lines above the header
MOST_CAPTIONS = 3  # rows of units or captions under it

_QUOTED = re.compile(r'"[^"]*"')
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # #DIV/0! and its kin are cells
_SAMPLE_CELLS = 5_000


class Dialect(NamedTuple):
    delimiter: str
    decimal: str | None
    names: list[str] | None
    width: int
    header: int | None  # the header's index among the lines
    start: int  # the first row's


def split_cells(line: str, delimiter: str) -> list[str]:
    line = line.strip().replace("\t", " ") if delimiter == " " else line.rstrip("\r\n")
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a huge cell or a stray return, which the real parser will judge
        cells = line.split(delimiter)
    return [cell.strip() for cell in cells] or [""]


def _delimiter(lines: list[str], options: ReadOptions) -> str:
    """The first mark in the first line, preferring those that most of the next lines hold too."""
    if options.delimiter:
        return options.delimiter
    first, *below = (_QUOTED.sub("q", line[:5000]).strip(" \r\n") for line in lines[:10])
    marks = [m for m in DELIMITERS if 2 * sum(m in line for line in below) >= len(below)]
    marks += [mark for mark in DELIMITERS if mark != " "]
    if options.decimal == "," and '"' not in "".join(lines[:10]):
        marks = [mark for mark in marks if mark != ","]
    mark = next((mark for mark in marks if mark in first), NO_DELIMITER)
    if mark == "\t" and len({len(line.split()) for line in (first, *below)}) == 1:
        cells = [cell for cell in (first, *below)[-1].split("\t") if not looks_numeric(cell)]
        if any(len(row) > 1 and all(map(looks_numeric, row)) for row in map(str.split, cells)):
            return " "  # spaces separate the numbers, and the tab is only more white space
    return mark


def _has_number(cells: list[str]) -> bool:
    return any(map(looks_numeric, cells))


def _titles(lines: list[str], options: ReadOptions) -> int:
    """Count the lines above the first that can be a header over rows with numbers."""
    for count, line in enumerate(lines[: MOST_TITLES + 1]):
        if looks_numeric(re.split(r"[\s,;|]", line.strip())[0]):
            break
        delimiter = _delimiter(lines[count:], options)
        rows = [split_cells(text, delimiter) for text in lines[: count + MOST_CAPTIONS + 2]]
        above, header, below = rows[:count], rows[count], rows[count + 1 :]
        data = next(filter(_has_number, below), [])
        fits = len(data) == len(header) and all(len(row) <= len(data) for row in below[:1])
        if fits and not _has_number(header) and not _padded(header, below[0]):
            titles = all(len(row) != len(header) or _padded(row, header) for row in above)
            return count if titles and len(header) > 1 else 0
    return 0


def _padded(row: list[str], header: list[str]) -> bool:
    """Whether a row is a title that a spreadsheet has filled up with empty cells."""
    return not row[-1] and not _has_number(header) and row.count("") > header.count("")


def _captions(rows: list[list[str]], na_values: tuple[str, ...]) -> int:
    """Count the first rows that hold no number, and are a rule or have text above numbers."""
    # A censored value, such as <0.5, is data too.
    measured = (_has_number([cell.lstrip("<>≤≥ ") for cell in row]) for row in rows)
    first = next((i for i, found in enumerate(measured) if found), 0)
    if not 0 < first <= MOST_CAPTIONS:
        return 0
    columns = zip(*rows[first:], strict=False)
    numeric = [any(map(looks_numeric, c)) and mostly_numbers(c, na_values) for c in columns]
    for count in range(first, 0, -1):
        row = rows[count - 1]
        cells = compress(row, numeric) if len(row) == len(rows[first]) else row
        ruled = re.fullmatch(r"[-=:+]*(--|==)[-=:+]*", "".join(row))
        if ruled or any(
            cell == "%" or not (is_missing(cell) or cell in na_values) for cell in cells
        ):
            return count
    return 0


def _years(cells: list[str]) -> bool:
    """Whether a row is some text and then rising years, as over a table of annual figures."""
    numbers = list(filter(looks_numeric, cells))
    return (
        1 < len(numbers) < len(cells)
        and numbers == sorted(set(numbers)) == cells[-len(numbers) :]
        and all(re.fullmatch(r"(19|20)\d\d", cell) for cell in numbers)
    )


def _is_header(name: str, lines: list[str], rows: list[list[str]]) -> bool:
    first, *below = rows
    columns = list(zip(*(row for row in below if len(row) == len(first)), strict=True))
    counting = [str(i) for i in range(len(first))]
    if len(first) > 1 and first == ["", *counting[:-1]] and (not below or below[0][0]):
        return True
    quoted = [line.count('"') >= 2 * len(first) for line in lines]
    rows_quote_numbers = any(map(_has_number, compress(below, quoted[1:])))
    needless_quotes = quoted[0] and not any("," in cell for cell in first)
    if needless_quotes and not rows_quote_numbers and not set(first) <= MISSING:
        return True
    years = _years(first) and not any(map(_years, below))
    if (first == counting or years) and columns:
        fractions = (all(re.search(r"\d[.,]\d|^$", cell) for cell in cells) for cells in columns)
        header = years or any(fractions)
        if header or len(first) > 2:
            warn(
                f"{name}: the first row, {', '.join(first[:3])}..., is read as "
                f"{'a header' if header else 'data'}; settle this with --header or --no-header"
            )
        return header
    if _has_number(first) or set(first) <= MISSING:
        return False
    pairs = list(zip(first, columns, strict=False))
    over_numbers = [cell for cell, column in pairs if any(map(looks_numeric, column))]
    if over_numbers and over_numbers != [""]:
        return not all(map(is_missing, over_numbers)) or "%" in over_numbers
    return not pairs or not all(cell in column for cell, column in pairs if cell)


def _decimal(rows: list[list[str]], delimiter: str) -> str | None:
    """The mark that more cells need. `1,234` needs a comma among semicolons, and a point with $."""
    votes: Counter[str] = Counter()
    for cell in islice(filter(re.compile(r"[.,]\d").search, chain(*rows)), 1_000):
        marks = decimal_marks(cell)
        if len(marks) == 2 and re.search("[$€£¥₹]", cell):  # money has no three decimals
            marks = ["." if "," in cell else ","]
        elif len(marks) == 2:
            marks = [","] if delimiter == ";" and "," in cell else []
        elif "," not in cell and delimiter != ";":
            marks = [mark for mark in marks if mark == "."]  # 10.100.200.100 may be an address
        votes.update(marks)
    return max(".,", key=votes.__getitem__) if votes else None


def find_dialect(name: str, lines: list[str], options: ReadOptions) -> Dialect:
    """Apply the rules in docs/input.md to a file's first lines that are not blank."""
    comments = next((i for i, line in enumerate(lines) if not _COMMENT.match(line)), len(lines))
    if comments == len(lines):
        raise ShardfuseError(f"{name}: no rows of data; check --skip-rows and what wrote the file")
    start = comments + (0 if options.header is False else _titles(lines[comments:], options))
    delimiter = _delimiter(lines[start:], options)
    first = split_cells(lines[start], delimiter)
    check_width(name, len(first))
    sample = lines[start : start + 3 + _SAMPLE_CELLS // len(first)]
    rows = [split_cells(line, delimiter) for line in sample]

    header, names = None, None
    if options.header is not False:
        remark = split_cells(lines[start - 1][1:], delimiter) if 0 < comments == start else []
        remark_fits = len(remark) == len(first) and not any(map(looks_numeric, remark))
        # Over text alone, `#id,name` is a likelier header than the row after it.
        if remark_fits and lines[start - 1][1] != " " and not any(map(looks_numeric, chain(*rows))):
            header, names = start - 1, remark
        elif (options.header and not remark_fits) or _is_header(name, sample, rows):
            header, names, rows, start = start, first, rows[1:], start + 1
        elif remark_fits and not any(cell.endswith(":") for cell in remark):
            header, names = start - 1, remark
    if names is not None:
        names = [unescape(cell) for cell in names]
        if count := _captions(rows, options.na_values):
            warn(
                f"{name}: skipped {count} row(s) under the header as units or captions, from "
                f"{shown(lines[start].strip())}; use --skip-rows if the true header is among them"
            )
            rows, start = rows[count:], start + count
        if rows and all(len(row) == len(names) + 1 for row in rows):
            if not any(row[-1] for row in rows):
                names = [*names, ""]
            elif lines[start].startswith('"') and len({row[0] for row in rows}) == len(rows):
                names = ["", *names]  # R gives its row names no heading
    elif delimiter == "," and not options.delimiter:
        _refuse_lone_decimal_commas(name, sample)
    decimal = options.decimal or _decimal(rows, delimiter)
    return Dialect(delimiter, decimal, names, len(names or first), header, start)


def _refuse_lone_decimal_commas(name: str, lines: list[str]) -> None:
    """Whole numbers are not written -0 or 05, so these would not be two columns."""
    cells = [line.strip() for line in lines]
    odd = next((cell for cell in cells if re.match(r"-0,|-?\d+,0\d", cell)), None)
    if odd and all(re.fullmatch(r"-?\d+(,\d+)?", cell) for cell in cells):
        raise ShardfuseError(
            f"{name}: {odd!r} may be one number or two; use --decimal , for one column, "
            "or --delimiter , for two"
        )
