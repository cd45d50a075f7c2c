"""What the text of one cell means."""

import math
import re
from collections.abc import Iterable
from itertools import islice

GAPS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL"})
SAMPLE_CELLS = 1_000  # filled cells that decide whether a column is numeric
TRUTH = {"true": 1.0, "false": 0.0}

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.I | re.A)
# Dressed-up numbers mark a column as numeric, so that it is refused and not left out.
_DRESSED = re.compile(
    r"[-+(\u2212]?[$€£]?\s?-?(\d{1,3}([,.'\u2019\s]\d{2,3})*[,.'\u2019\s]\d{3}|\d*)"
    r"([.,]\d+)?(?<=\d)([eE][-+]?\d+)?\s?[-%$€£)]?"
)
_SWAP_MARKS = str.maketrans(",.", ".,")


def to_number(cell: str, decimal: str = ".") -> float | None:
    """The cell's value, NaN for a gap, or None if it is text."""
    cell = cell.strip()
    if cell in GAPS:
        return math.nan
    plain = cell.translate(_SWAP_MARKS) if decimal == "," else cell
    return float(plain) if _NUMBER.fullmatch(plain) else TRUTH.get(cell.lower())


def looks_numeric(cell: str) -> bool:
    return cell not in GAPS and bool(_NUMBER.fullmatch(cell) or _DRESSED.fullmatch(cell))


def mostly_numbers(cells: Iterable[str]) -> bool:
    """Whether a column holds numbers, some of them perhaps spoilt. Gaps alone are numeric."""
    filled = list(islice((c for c in map(str.strip, cells) if c not in GAPS), SAMPLE_CELLS))
    distinct = set(filled)
    numbers = set(filter(looks_numeric, distinct))
    if 2 * len(numbers) >= len(distinct):
        return True
    return 2 * sum(cell in numbers for cell in filled) >= len(filled)


def to_label(cell: str, decimal: str = ".") -> str:
    """Stripped text, with one spelling for each number. Digits alone are an id, and stay."""
    cell = cell.strip()
    plain = cell.replace(decimal, ".")
    if not _NUMBER.fullmatch(plain) or plain.lstrip("+-").isdigit():
        return cell
    if (whole := re.fullmatch(r"(-?[1-9]\d*)\.0*", plain)) is not None:
        return whole[1]
    value = float(plain)
    # Codes such as 12E3 and 01.10 are not how any program writes a number.
    if not math.isfinite(value) or re.match(r"\d+[eE]\d|0\d", plain):
        return cell
    return str(int(value)) if value.is_integer() and abs(value) < 1e21 else repr(value)


def shown(text: str) -> str:
    """Text from a file, made safe and short for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: list[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(shown, names[:most])) + more
