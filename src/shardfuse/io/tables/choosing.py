"""Which of a source's columns a selection means."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from shardfuse.errors import ShardfuseError, UsageError, warn
from shardfuse.io.tables.cells import listed, mostly_numbers, shown
from shardfuse.io.tables.source import Source
from shardfuse.io.tables.text_kinds import holds_labels, is_lettered
from shardfuse.privacy.identifiers import is_identifier, may_name_a_kind, warn_of_identifiers
from shardfuse.table import Selection, column_key


@dataclass(frozen=True)
class ModelSelection(Selection):
    # (column, label) for the model's labels that would be respelt or taken as missing, such as NA
    literal_labels: tuple[tuple[str, str], ...] = ()


class Choice(NamedTuple):
    """Positions in the source."""

    names: tuple[str, ...]
    features: list[int]
    labelled: set[int]
    weight: int | None
    keep: list[int]
    left_out: tuple[str, ...]


class ColumnFinder:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.positions: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(source.names):
            self.positions[column_key(name)].append(position)

    def every(self, name: str) -> list[int]:
        if found := self.positions.get(column_key(name)):
            return found
        remedy = "check the name" if self.source.named else "use positions, or give it a header"
        raise ShardfuseError(
            f"{self.source.name}: no column {shown(name)} among {listed(self.source.names)}; "
            + remedy
        )

    def one(self, name: str) -> int:
        first, *others = self.every(name)
        if others:
            raise ShardfuseError(
                f"{self.source.name}: columns {first + 1} and {others[0] + 1} are both named "
                f"{shown(name)}; rename one, or leave both out with --exclude"
            )
        return first


def choose(source: Source, selection: Selection, na_values: tuple[str, ...]) -> Choice:
    find = ColumnFinder(source)
    weight = None if selection.weight is None else find.one(selection.weight)
    keep = [find.one(name) for name in selection.keep]
    barred = {weight, *(i for name in selection.exclude for i in find.every(name))}
    if selection.columns is not None and selection.unnamed_width is not None:
        if not source.named:
            _match_unnamed(find, selection.columns, selection.unnamed_width, weight)
        if weight is not None and weight in map(find.one, selection.columns):
            raise UsageError(
                f"{shown(source.names[weight])} is one of the model's columns; "
                "give --weight-column another"
            )
    numeric = {find.one(name) for name in selection.numeric}
    labelled = {find.one(name) for name in selection.labelled}

    text: list[str] = []
    if selection.columns is not None:
        wanted = [name for name in selection.columns if barred.isdisjoint(find.every(name))]
        if len(set(map(column_key, wanted))) < len(wanted):
            raise UsageError(f"--columns names a column twice: {listed(wanted)}")
    else:
        wanted, text = _by_content(source, barred, numeric | labelled, selection, na_values)
    if not wanted:
        check = "check --delimiter and --skip-rows" if source.unit == "line" else "use --columns"
        raise ShardfuseError(
            f"{source.name}: no numeric columns, only {listed(text)}; {check}, or model labels "
            "with --family auto"
            if text and not selection.mixed
            else f"{source.name}: no columns to use; check the data, --columns and --exclude"
        )
    features = [find.one(name) for name in wanted]
    if selection.mixed:
        asked = numeric | labelled
        labelled |= {
            i for i in features if i not in asked and not _is_numeric(source, i, na_values)
        }
        _warn_of_unusable(source, text)
    elif text:
        warn(
            f"{source.name}: left out columns that are not numeric: {listed(text, 50)}; "
            "--family auto models labels too, and --columns or --exclude settles the choice"
        )
    labelled = set(features) - numeric if selection.rest_labelled else labelled & set(features)
    return Choice(tuple(wanted), features, labelled, weight, keep, tuple(text))


def _warn_of_unusable(source: Source, names: list[str]) -> None:
    if names:
        warn(
            f"{source.name}: left out dates and free text: {listed(names, 50)}; --as "
            "COLUMN=categorical brings one back, and --columns or --exclude settles the choice"
        )


def _is_numeric(source: Source, position: int, na_values: tuple[str, ...]) -> bool:
    return position in source.numeric or (
        position in source.samples and mostly_numbers(source.samples[position], na_values)
    )


def _by_content(
    source: Source,
    barred: set[int | None],
    asked: set[int],
    selection: Selection,
    na_values: tuple[str, ...],
) -> tuple[list[str], list[str]]:
    """Return the names of the columns to model, and of those left out because of their text."""
    wanted, text, identifiers = [], [], []
    for i, name in enumerate(source.names):
        if i in barred or (i in source.bookkeeping and i not in asked):
            continue
        usable = i in asked or selection.rest_labelled or _is_numeric(source, i, na_values)
        is_key = i not in asked and is_identifier(name) and len(source.names) > 1
        if is_key and selection.mixed and may_name_a_kind(name) and not usable:
            is_key = not is_lettered(source, i)
        if is_key and (usable or selection.mixed):
            identifiers.append(name)
        elif usable or (selection.mixed and holds_labels(source, i)):
            wanted.append(name)
        else:
            text.append(name)
    if identifiers:
        warn_of_identifiers(source.name, identifiers)
    return wanted, text


def _match_unnamed(
    find: ColumnFinder, columns: tuple[str, ...], width: int, weight: int | None
) -> None:
    """Check nameless data against a model, and lend it the model's names if need be."""
    name, found = find.source.name, len(find.source.names)
    remedy = f"give it a header that names {listed(list(columns))}"
    if width == 0:
        raise ShardfuseError(f"{name}: the columns have no names; {remedy}")
    free = [i for i in range(found) if i != weight]
    by_name = all(column.isdecimal() and int(column) < width for column in columns)
    if width not in (found, len(free)) or not (by_name or len(free) == len(columns)):
        expected = width if by_name else len(columns)
        raise ShardfuseError(
            f"{name}: {found} unnamed columns, but the model needs {expected}; {remedy}"
        )
    if not by_name:
        find.positions.update({column_key(c): [i] for c, i in zip(columns, free, strict=True)})
