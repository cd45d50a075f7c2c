"""Telling a column of labels from one of dates, free text or identifiers."""

import re
from collections import Counter

from shardfuse.io.tables.cells import SAMPLE_CELLS, is_missing
from shardfuse.io.tables.source import Source

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)"
    rf"|\d\d?[- ]?{_MONTH}[-, ]*\d{{2,4}}|{_MONTH}\.? \d\d?,? \d{{4}})([T ].*)?"
    r"|\d\d?:\d\d:\d\d([.,]\d+)?",
    re.I,
)
MIN_CELLS = 12  # with fewer, labels may well all differ
MOSTLY = 0.8


def holds_labels(source: Source, position: int) -> bool:
    """Say whether a column that is not numeric is neither mostly dates nor mostly distinct."""
    cells = [cell for cell in _cells(source, position) if not is_missing(cell)]
    first = cells[:SAMPLE_CELLS]
    if sum(bool(_DATE.fullmatch(cell)) for cell in first) > MOSTLY * len(first):
        return False
    once = sum(count == 1 for count in Counter(cells).values())
    return len(cells) < MIN_CELLS or once <= MOSTLY * len(cells)


def is_lettered(source: Source, position: int) -> bool:
    """Say whether a column holds words or letters that recur, and so no serial numbers."""
    cells = [cell for cell in _cells(source, position) if not is_missing(cell)]
    distinct = set(cells)
    return 4 * len(distinct) <= len(cells) and not re.search(r"\d", "".join(distinct))


def _cells(source: Source, position: int) -> list[str]:
    """Return some cells as text. A typed source has no sample, but can be read twice."""
    if position in source.samples:
        return source.samples[position]
    for block in source.blocks([], [position], []):
        codes, texts = block.columns[position]
        return [texts[code].strip() for code in codes[: 4 * SAMPLE_CELLS].tolist()]
    return []
