"""From a source's blocks to tables: numbers, label codes, weights and the rule for gaps."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.io.tables.cells import looks_numeric, shown, to_label, to_number
from shardfuse.io.tables.choosing import Choice
from shardfuse.io.tables.source import Block, Coded, Source
from shardfuse.limits import MAX_CATEGORIES
from shardfuse.table import Array, Missing, Table


@dataclass(frozen=True)
class Places:
    """Maps rows to lines. `runs` holds (row, line) wherever the lines stop being consecutive."""

    unit: str
    runs: Array

    @classmethod
    def of(cls, unit: str, places: Array) -> "Places":
        starts = np.flatnonzero(np.diff(places, prepend=-1) != 1)
        return cls(unit, np.column_stack([starts, places[starts]]))

    def __call__(self, index: int) -> str:
        row, place = self.runs[bisect_right(self.runs[:, 0], index) - 1]
        return f"{self.unit} {place + index - row}"


class Converter:
    """Holds the label codes, which last from one block to the next."""

    def __init__(self, source: Source, choice: Choice, missing: Missing) -> None:
        self.source, self.choice, self.missing = source, choice, missing
        self.codes: dict[int, dict[str, int]] = {i: {} for i in choice.labelled}

    def tables(self) -> Iterator[Table]:
        """Yield a table for every block, even one whose rows were all removed."""
        choice = self.choice
        numeric = {*choice.features, choice.weight} - choice.labelled
        wanted = sorted(i for i in numeric if i is not None)
        return map(self._table, self.source.blocks(wanted, sorted(choice.labelled), choice.keep))

    def _table(self, block: Block) -> Table:
        source, choice = self.source, self.choice
        rows = np.empty((len(block.places), len(choice.features)), order="F")
        spellings = {}
        for j, i in enumerate(choice.features):
            column = block.columns[i]
            if i in choice.labelled and isinstance(column, Coded):
                spellings[j] = [to_label(text, source.decimal) for text in column.texts]
                gaps = np.array([not label for label in spellings[j]])
                rows[:, j] = np.where(gaps[column.codes], np.nan, column.codes)
            else:
                rows[:, j] = self._numbers(block, i)
        rows = np.ascontiguousarray(rows)
        weights = None if choice.weight is None else self._weights(block, choice.weight)
        stays, dropped = self._staying(block, rows, weights)
        places = block.places
        if stays is not None:
            rows, places = rows[stays], places[stays]
            weights = None if weights is None else weights[stays]
        labels = {
            choice.names[j]: self._recode(rows[:, j], texts, choice.features[j])
            for j, texts in spellings.items()
        }
        kept = None
        if choice.keep:
            from shardfuse.io.tables.arrow import kept_table

            kept = kept_table(block.kept, [source.names[i] for i in choice.keep], stays)
        return Table(
            source.name,
            choice.names,
            rows,
            weights=weights,
            labels=labels,
            unnamed_width=None if source.named else len(source.names),
            locate=Places.of(source.unit, places),
            dropped=dropped,
            kept=kept,
        )

    def _fault(self, block: Block, row: int, column: int, problem: str) -> ShardfuseError:
        source = self.source
        return ShardfuseError(
            f"{source.name}, {source.unit} {block.places[row]}, "
            f"column {shown(source.names[column])}: {problem}"
        )

    def _numbers(self, block: Block, position: int) -> Array:
        column = block.columns[position]
        if not isinstance(column, Coded):
            return column
        values = [to_number(text, self.source.decimal) for text in column.texts]
        bad = np.array([value is None for value in values])[column.codes]
        if bad.any():
            row = int(bad.argmax())
            cell = column.texts[column.codes[row]].strip()
            remedy = "correct or empty the cell, or leave the column out with --exclude"
            if self.source.unit == "line" and looks_numeric(cell):
                remedy = (
                    "write it with no thousands separator or unit, or set the decimal mark with "
                    f"--decimal (now {self.source.decimal!r})"
                )
            elif self.source.unit == "line" and row < 3 and block.places[0] < 20:
                remedy += "; delete a line of units, or use --header or --skip-rows for headings"
            raise self._fault(block, row, position, f"{shown(cell)} is not a number; {remedy}")
        return np.array(values, dtype=np.float64)[column.codes]

    def _weights(self, block: Block, position: int) -> Array:
        weights = np.asarray(self._numbers(block, position), dtype=np.float64)
        bad = ~(np.isfinite(weights) & (weights >= 0))
        if bad.any():
            row = int(bad.argmax())
            value = "missing" if np.isnan(weights[row]) else f"{weights[row]:g}"
            problem = f"the weight is {value}; --weight-column needs finite numbers of 0 or more"
            raise self._fault(block, row, position, problem)
        return weights

    def _staying(
        self, block: Block, rows: Array, weights: Array | None
    ) -> tuple[Array | None, int]:
        """A mask of the rows that stay, or None for all, and how many went for their gaps."""
        stays = np.ones(len(rows), bool) if weights is None else weights > 0
        dropped = 0
        if self.missing != "model":
            gappy = np.isnan(rows).any(axis=1) & stays
            dropped = int(gappy.sum())
            if dropped and self.missing == "error":
                row = int(gappy.argmax())
                column = self.choice.features[np.isnan(rows[row]).argmax()]
                problem = "the value is missing; fill it in, or use --missing model or drop"
                raise self._fault(block, row, column, problem)
            stays &= ~gappy
        return (None if stays.all() else stays), dropped

    def _recode(self, column: Array, texts: list[str], position: int) -> tuple[str, ...]:
        """Change a block's own codes to the lasting ones, in place, and return all labels."""
        codes = self.codes[position]
        filled = ~np.isnan(column)
        local = column[filled].astype(np.intp)
        lasting, first = np.zeros(len(texts)), np.full(len(texts), len(local))
        np.minimum.at(first, local, np.arange(len(local)))
        for code in np.argsort(first)[: np.count_nonzero(first < len(local))].tolist():
            lasting[code] = codes.setdefault(texts[code], len(codes))
        if len(codes) > MAX_CATEGORIES:
            raise ShardfuseError(
                f"{self.source.name}, column {shown(self.source.names[position])}: more labels "
                f"than the limit of {MAX_CATEGORIES:,}; group them, or use --exclude"
            )
        column[filled] = lasting[local]
        return tuple(codes)
