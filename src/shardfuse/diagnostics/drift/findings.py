"""Saying what is odd in a shard: in the data's units, and each fault once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardfuse.diagnostics.drift import SHORT_HISTORY
from shardfuse.diagnostics.drift.measures import Measure
from shardfuse.io.escaping import abridged
from shardfuse.mixture.profile import Outline, name_hash
from shardfuse.table import column_key

# For each measure: its kind of finding, whether it is a share, and how it is put.
WORDING = {
    "rows": ("rows", False, "the number of rows is {value}"),
    "repeated": ("repeated", True, "{value} of rows repeat an earlier row"),
    "missing": ("missing", True, "{0} is missing in {value} of rows"),
    "coded": ("missing", True, "{0} has a code such as -999, or no value, in {value} of rows"),
    "whole": ("rounding", True, "{0} is a whole number in {value} of rows"),
    "ties": ("stuck", True, "{0} is the same{mode} in {value} of pairs of rows"),
    "level": ("level", False, "{0} is typically {value}"),
    "spread": ("spread", False, "{0} has a spread of {value}"),
    "low": ("tail", False, "{0} has a lower tail {value} times as long as its spread"),
    "high": ("tail", False, "{0} has an upper tail {value} times as long as its spread"),
    "below": ("wild", False, "{0} has several values of {value} or less"),
    "above": ("wild", False, "{0} has several values of {value} or more"),
    "label": ("labels", True, "{0} is {label} in {value} of rows"),
    "new": ("labels", True, "{0} has a new label ({label}) in {value} of rows"),
    "link": ("relation", False, "{0} is related to the other columns with a strength of {value}"),
    "relation": ("relation", False, "{0} and {1} have a rank correlation of {value}"),
}
MOST_NAMED = 3  # new labels in a message


@dataclass(frozen=True)
class Finding:
    """One way in which a shard differs from a history."""

    kind: str
    columns: tuple[str, ...]
    message: str
    p_value: float = 0.0  # allowing for the number of measures; 0 for a plain fact
    measure: Measure | None = None
    value: float | None = None
    usual: tuple[float, float] | None = None  # the history's range, without its own bad shards
    history: tuple[float, ...] = ()  # the value in each of its shards, or NaN


def word(
    measure: Measure,
    value: float,
    usual: tuple[float, float],
    new: Outline,
    past: Sequence[Outline],
) -> tuple[str, str]:
    """Return a finding's kind and its message."""
    kind, is_share, text = WORDING[measure.name]
    label, mode = repr(abridged(measure.label)), ""
    if measure.name == "new":
        known = {name for outline in past for name in _labels(outline, measure.columns[0])}
        names = [repr(abridged(s)) for s in _labels(new, measure.columns[0]) if s not in known]
        label = ", ".join(names[:MOST_NAMED]) + ", ..." * (len(names) > MOST_NAMED)
    elif measure.name == "ties":
        kind, mode = kind if value > usual[1] else "spread", _mode(new, measure.columns[0])
    shown, low, high = _texts([value, *usual], is_share)
    names = [
        abridged(name, 60) if not name.isdecimal() else f"column {name}" for name in measure.columns
    ]
    said = text.format(*names, value=shown, label=label, mode=mode)
    return kind, f"{said}; usually {low if low == high else f'{low} to {high}'}"


def _labels(outline: Outline, column: str) -> list[str]:
    key = column_key(column)
    return next((list(own) for name, own in outline.labels.items() if column_key(name) == key), [])


def _mode(outline: Outline, column: str) -> str:
    mode = outline.statistics["mode"][
        list(map(column_key, outline.columns)).index(column_key(column))
    ]
    if labels := _labels(outline, column):
        return f" (mostly {abridged(labels[0])!r})"
    return "" if np.isnan(mode) else f" (mostly {mode:.10g})"


def _texts(numbers: Sequence[float], is_share: bool) -> list[str]:
    """Write numbers with as few digits as tell the first from the others."""
    for digits in range(2 if is_share else 3, 16):
        texts = [_text(100 * x, digits) + "%" if is_share else _text(x, digits) for x in numbers]
        if all(x == numbers[0] or t != texts[0] for x, t in zip(numbers, texts, strict=True)):
            break
    return texts


def _text(number: float, digits: int) -> str:
    if 10 ** (digits - 1) <= abs(number) < 1e15:
        return f"{number:,.0f}"
    return f"{number + 0.0:,.{digits}g}".replace("1e+02", "100").replace("1e+03", "1,000")


def without_consequences(findings: Sequence[Finding]) -> list[Finding]:
    """Drop the findings that follow from another. They are given the most serious first."""
    measured = [(found.measure, found) for found in findings if found.measure is not None]
    for measure, found in measured:
        if measure.name == "repeated" and (found.value or 0) > 0.5:
            return [found, *(other for other in findings if other.kind == "rows")]
    names = {(measure.name, *measure.columns) for measure, _ in measured}
    stuck = {
        found.columns for _, found in measured if found.kind == "stuck" and (found.value or 0) > 0.9
    }
    blamed = {name for found in findings if found.kind != "relation" for name in found.columns}
    explained = {c for measure, _ in measured if measure.name != "link" for c in measure.columns}
    causes = {
        "missing": ("coded",),
        **dict.fromkeys(("low", "high", "below", "above"), ("level", "spread")),
        "ties": ("label", "whole", "spread"),
    }
    kept, said = [], set()
    for measure, found in measured:
        if measure.columns in stuck:
            follows = measure.name not in ("ties", "missing", "coded")
        elif measure.name == "link":
            follows = measure.columns[0] in explained
        elif measure.name == "relation":
            follows = not blamed.isdisjoint(measure.columns)
            blamed.update(() if follows else measure.columns)
        else:
            follows = any(
                (cause, *measure.columns) in names for cause in causes.get(measure.name, ())
            )
        if not follows and (measure.name, measure.columns) not in said:
            said.add((measure.name, measure.columns))
            kept.append(found)
    return kept


def changed_columns(
    past: Sequence[Outline], new: Outline, header: Sequence[str], in_order: bool
) -> Iterator[Finding]:
    """Yield the columns that went, and those among `header` that no shard of the history had.

    If the history is `in_order` before the new shard, a column that came a while ago can go too.
    """
    layouts = {columns: set(map(column_key, columns)) for columns in {o.columns for o in past}}
    names = {column_key(name): name for outline in past for name in outline.columns}
    own = set(map(column_key, new.columns))
    for key in sorted(names.keys() - own):
        held = [key in layouts[outline.columns] for outline in past]
        since = held[held.index(True) :]
        since = since if in_order and len(since) >= SHORT_HISTORY else held
        if since.count(False) <= max(len(since) // 10, len(since) > 2):
            how = "was left out of the model" if name_hash(key) in new.unmodelled else "is gone"
            yield Finding("columns", (names[key],), f"the column {abridged(names[key], 60)} {how}")
    unmodelled = {hashed for outline in past for hashed in outline.unmodelled}
    for name in header:
        if column_key(name) not in names and name_hash(name) not in unmodelled:
            yield Finding("columns", (name,), f"the column {abridged(name, 60)} is new")
