"""What the text of a cell means: a number, a label or a missing value."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import filterfalse, islice

MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", r"\N"})
BOOLEANS = {"true": 1.0, "false": 0.0}
SAMPLE_CELLS = 1_000  # filled cells that decide what a column holds

_PUNCTUATION = re.compile(r"[!-#%-/:-@\[-`{-~\u2010-\u2027\u2212\s]+")
_PLAIN = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.I | re.A)
_ACCOUNTING_ZERO = re.compile(r"[$€£¥₹]\s*-|-\s*[$€£¥₹]")
# A number as a spreadsheet shows it, for each decimal mark: -$1,234.50, (1 234,5 €) or 12%.
_FORMATTED = {
    mark: re.compile(
        r"[-+\u2212(]?(?P<prefix>[$€£¥₹]?)\s*[-\u2212(]?(?=[.,]?\d)"
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?P<group>[{other}'\u2019\s])"
        r"((\d{3}(?P=group))*|(?<=,)(\d\d,)+)\d{3})"  # in threes, or in twos as in India
        rf"([{mark}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d+)?\s?(?P<suffix>[%$€£¥₹]?)[-)]?"
    )
    for mark, other in (".,", ",.")
}


def is_missing(cell: str) -> bool:
    """Whether a stripped cell of a numeric column stands for no value."""
    return cell in MISSING or bool(_PUNCTUATION.fullmatch(cell))


def decimal_marks(cell: str) -> list[str]:
    """The decimal marks under which a cell is a number. `1,234` is one under both."""
    return [mark for mark, pattern in _FORMATTED.items() if pattern.fullmatch(cell)]


def looks_numeric(cell: str) -> bool:
    return cell not in MISSING and bool(_PLAIN.fullmatch(cell) or decimal_marks(cell))


def mostly_numbers(cells: Iterable[str], na_values: Collection[str] = ()) -> bool:
    """Whether half of the values, or of the distinct ones, are numbers. True if there are none."""
    written = [cell for cell in cells if cell not in MISSING and cell not in na_values]
    filled = Counter(islice(filterfalse(is_missing, written), SAMPLE_CELLS))
    numbers = [count for cell, count in filled.items() if looks_numeric(cell)]
    if not numbers:
        # With no number beside it, punctuation is text, unless it is one marker such as ? or ---.
        return not written or (not filled and len({*written}) == 1 and written[0] not in "+-")
    return 2 * len(numbers) >= len(filled) or 2 * sum(numbers) >= filled.total()


class NumberFormat:
    """How one column writes its numbers, learnt from some of its `cells`."""

    def __init__(self, cells: Iterable[str], decimal: str | None) -> None:
        self.decimal, self.pattern = decimal, _FORMATTED[decimal or "."]
        found = list(islice(filter(None, map(self.pattern.fullmatch, cells)), SAMPLE_CELLS))
        units = Counter(match["prefix"] + match["suffix"] for match in found)
        self.unit = max(units, key=units.__getitem__, default="")
        self.ungrouped = any(len(match["whole"]) > 3 and not match["group"] for match in found)

    def parse(self, cell: str) -> float:
        """The value of a stripped cell, or NaN. A `ValueError` says why it has none."""
        if not self.unit and self.decimal != "," and _PLAIN.fullmatch(cell):
            return float(cell)
        match = self.pattern.fullmatch(cell)
        if match is None or ("(" in cell) != (")" in cell):
            return self._word(cell)
        digits = re.sub(r"\D", "", match["whole"])
        value = float(f"{digits}.{match['fraction'] or ''}{match['exponent'] or ''}")
        if value and match["prefix"] + match["suffix"] != self.unit:
            others = f"are in {self.unit}" if self.unit else "have no unit"
            raise ValueError(f"is in a column whose other numbers {others}; use one unit")
        if match["group"] and self.ungrouped:
            raise ValueError("has a separator that the column's other numbers lack; correct it")
        if self.decimal is None and "," in cell and len(decimal_marks(cell)) == 2:
            raise ValueError("is ambiguous; use --decimal . for thousands, or else --decimal ,")
        return -value if re.search(r"(?<![eE])[-\u2212(]", cell) else value

    def _word(self, cell: str) -> float:
        if _ACCOUNTING_ZERO.fullmatch(cell):
            return 0.0
        if is_missing(cell):
            return math.nan
        if cell.lower() in BOOLEANS:
            return BOOLEANS[cell.lower()]
        if len(marks := decimal_marks(cell)) == 1 and marks != [self.decimal or "."]:
            raise ValueError(
                f"is not a number with the decimal mark {self.decimal or '.'!r}; correct it, or "
                f"use --decimal {marks[0]} if the other numbers are written like it"
            )
        if _PLAIN.fullmatch(cell):  # an infinity, which is refused with the other extreme values
            return float(cell)
        raise ValueError(
            "is not a number; correct it, list it in --na-values if it means no value, or leave "
            "the column out with --exclude"
        )


def to_label(cell: str, decimal: str | None = None) -> str:
    """Stripped text, with one spelling for each number and Boolean. Digits alone stay an id."""
    cell = cell.strip().replace("\u00a0", " ")
    if cell.lower() in BOOLEANS:
        return cell.capitalize()
    plain = cell.replace(decimal or ".", ".")
    if not _PLAIN.fullmatch(plain) or plain.lstrip("+-").isdigit():
        return cell
    if (whole := re.fullmatch(r"(-?[1-9]\d*)\.0*", plain)) is not None:
        return whole[1]
    value = float(plain)
    # Codes such as 12E3 and 01.10 are not how any program writes a number.
    if not math.isfinite(value) or re.match(r"\d+[eE]\d|0\d", plain):
        return cell
    return str(int(value)) if value.is_integer() and abs(value) < 1e21 else repr(value)


def missing_labels(cells: Collection[str], lone_na: bool) -> set[str]:
    """The spellings of a missing value in a label column of untyped text, given some cells.

    `lone_na` says that nothing in the file suggests that R wrote it.
    """
    labels = {cell for cell in cells if cell not in MISSING}
    numeric = any(map(looks_numeric, labels)) and mostly_numbers(cells)
    if numeric or all(cell.lower() in BOOLEANS for cell in labels):
        return {*MISSING, *filter(is_missing, labels)}
    two_letter_codes = sum(bool(re.fullmatch("[A-Z]{2}", label)) for label in labels)
    return set() if lone_na or 2 * two_letter_codes > len(labels) else {"NA"}


def shown(text: str) -> str:
    """Text from a file, made safe and short for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: list[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(shown, names[:most])) + more
