"""All that reaches the user: results on stdout; errors, warnings and summaries on stderr."""

import os
import sys
import unicodedata
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from shardfuse.io.escaping import printable
from shardfuse.io.output import write_errors

_verbosity = 0
_bar_shown = False


def set_verbosity(quiet: bool, verbose: bool) -> None:
    global _verbosity
    _verbosity = -1 if quiet else int(verbose)


def _styled(text: str, code: str, stream: TextIO) -> str:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" or not stream.isatty()
    return text if plain else f"\x1b[{code}m{text}\x1b[0m"


def _write(text: str) -> None:
    with write_errors("-"):
        sys.stdout.write(text + "\n")
        sys.stdout.flush()


def out(line: str = "") -> None:
    """Print one line of results, never wrapped or cut."""
    _write(printable(line))


def print_json(value: Any) -> None:
    """Print strict JSON, in which what is not finite is null."""
    import json

    text = json.dumps(value, default=lambda array: array.tolist())
    finite = json.loads(text, parse_constant=lambda _: None)
    _write(json.dumps(finite, indent=2))


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    shown = (c for c in text if not unicodedata.combining(c))
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in shown)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: Container[int] = (0,)
) -> None:
    """Print aligned columns: those whose positions are in `left` to the left, others right."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(width_of, column)) for column in zip(*cells, strict=True)]

    def padded(index: int, cell: str) -> str:
        room = " " * (widths[index] - width_of(cell))
        return cell + room if index in left else room + cell

    first, *rest = ("  ".join(map(padded, range(len(row)), row)).rstrip() for row in cells)
    _write("\n".join([_styled(first, "1", sys.stdout), *rest]))


def _tell(message: str, label: str = "", colour: str = "") -> None:
    prefix = _styled(f"shardfuse: {label}:", colour, sys.stderr) + " " if label else ""
    if _bar_shown:
        prefix = "\r\x1b[K" + prefix  # in the bar's place; it is drawn again below
    with suppress(OSError):  # a lost message must not stop the work, or change the exit status
        sys.stderr.write(f"{prefix}{printable(message)}\n")


def error(message: str) -> None:
    _tell(message, "error", "1;31")


def warning(message: str) -> None:
    if _verbosity >= 0:
        _tell(message, "warning", "1;33")


def verbose() -> bool:
    return _verbosity > 0


def watched() -> bool:
    """Whether a summary would be shown: on a terminal without -q, or with -v."""
    return verbose() or (_verbosity == 0 and sys.stderr.isatty())


def note(message: str) -> None:
    """Print one line of a summary, if anyone is watching."""
    if watched():
        _tell(message)


def count(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'s' * (number != 1)}"


@contextmanager
def working(title: str, streams: bool = False) -> Iterator[None]:
    """On a terminal, show progress if the block takes long. `streams`: it writes to stdout."""
    in_the_way = streams and sys.stdout.isatty()
    if _verbosity < 0 or in_the_way or not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield
        return
    from shardfuse.cli.bars import showing_progress

    global _bar_shown
    _bar_shown = True
    try:
        with showing_progress(printable(title)):
            yield
    finally:
        _bar_shown = False
