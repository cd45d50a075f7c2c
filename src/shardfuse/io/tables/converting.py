"""From a source's blocks to tables: numbers, label codes, weights and missing values."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.io.tables.cells import NumberFormat, looks_numeric, missing_labels, shown, to_label
from shardfuse.io.tables.choosing import ModelSelection, choose
from shardfuse.io.tables.options import ReadOptions
from shardfuse.io.tables.sentinels import Sentinels
from shardfuse.io.tables.source import Block, Coded, Source
from shardfuse.limits import MAX_CATEGORIES, MAX_READ_LABELS
from shardfuse.table import Array, Selection, Table, column_key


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


def label_reader(
    source: Source, position: int, selection: Selection, na_values: tuple[str, ...]
) -> Callable[[str], str]:
    """Return the function from a column's cells to its labels, with "" for a missing one."""
    respelt, key = {}, column_key(source.names[position])
    literal = selection.literal_labels if isinstance(selection, ModelSelection) else None
    if position in source.samples:
        lone_na = source.lone_na and literal is None  # or else the model decides
        respelt = dict.fromkeys(missing_labels(source.samples[position], lone_na), "")
    respelt |= {to_label(label): label for name, label in literal or () if column_key(name) == key}
    respelt |= dict.fromkeys(map(to_label, na_values), "")
    return lambda cell: respelt.get(label := to_label(cell, source.decimal), label)


class Converter:
    """Holds what lasts from one block to the next: label codes, number formats and sentinels."""

    def __init__(self, source: Source, selection: Selection, options: ReadOptions) -> None:
        self.source, self.missing = source, selection.missing
        self.most_labels = MAX_READ_LABELS if selection.mixed else MAX_CATEGORIES
        self.na_words, _ = options.split_na_values()
        self.choice = choice = choose(source, selection, options.na_values)
        self.codes: dict[int, dict[str, int]] = {i: {} for i in choice.labelled}
        self.labels = {i: label_reader(source, i, selection, options.na_values) for i in self.codes}
        self.formats: dict[int, NumberFormat] = {}
        self.sentinels = Sentinels(source.name, choice.names, options)

    def tables(self) -> Iterator[Table]:
        """Yield a table for every block, even one whose rows were all removed."""
        choice = self.choice
        numeric = {*choice.features, choice.weight} - choice.labelled
        wanted = sorted(i for i in numeric if i is not None)
        return map(self._table, self.source.blocks(wanted, sorted(choice.labelled), choice.keep))

    def _table(self, block: Block) -> Table:
        source, choice = self.source, self.choice
        rows = np.empty((len(block.places), len(choice.features)), order="F")
        for j, i in enumerate(choice.features):
            rows[:, j] = np.nan if i in choice.labelled else self._numbers(block, i)
        self.sentinels.scan(rows)
        rows, spellings = self.sentinels.blank(rows), {}
        for j, i in enumerate(choice.features):
            if i in choice.labelled:
                codes, texts = block.columns[i]
                spellings[j] = list(map(self.labels[i], texts))
                rows[:, j] = np.where(np.array(list(map(bool, spellings[j])))[codes], codes, np.nan)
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
            import pyarrow as pa

            kept = pa.Table.from_arrays(block.kept, [source.names[i] for i in choice.keep])
            kept = kept if stays is None else kept.filter(stays)
        return Table(
            source.name,
            choice.names,
            rows,
            weights=weights,
            labels=labels,
            unnamed_width=None if source.named else len(source.names),
            locate=Places.of(source.unit, places),
            dropped=dropped,
            left_out=choice.left_out,
            kept=kept,
            header=tuple(
                name for i, name in enumerate(source.names) if i not in source.bookkeeping
            ),
            coded=self.sentinels.coded,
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
        cells = [text.strip() for text in column.texts]
        if position not in self.formats:
            sample = list(filter(looks_numeric, self.source.samples.get(position, ())))
            self.formats[position] = NumberFormat(sample or cells, self.source.decimal)
        values = np.full(len(cells), np.nan)
        for code, cell in enumerate(cells):  # in order of appearance
            try:
                if cell not in self.na_words:
                    values[code] = self.formats[position].parse(cell)
            except ValueError as error:
                row = int((column.codes == code).argmax())
                problem = f"{shown(cell)} {error}"
                if block.places[row] == 1 and self.source.unit == "line":
                    problem += "; use --header if this line holds the names"
                raise self._fault(block, row, position, problem) from None
        return values[column.codes]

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
        """A mask of the rows that stay, or None for all, and how many went for a missing value."""
        stays = np.ones(len(rows), bool) if weights is None else weights > 0
        dropped = 0
        if self.missing != "model":
            incomplete = np.isnan(rows).any(axis=1) & stays
            dropped = int(incomplete.sum())
            if dropped and self.missing == "error":
                row = int(incomplete.argmax())
                column = self.choice.features[np.isnan(rows[row]).argmax()]
                problem = "the value is missing; fill it in, or use --missing model or drop"
                raise self._fault(block, row, column, problem)
            stays &= ~incomplete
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
        if len(codes) > self.most_labels:
            raise ShardfuseError(
                f"{self.source.name}, column {shown(self.source.names[position])}: more labels "
                f"than the limit of {self.most_labels:,}; group them, or use --exclude"
            )
        column[filled] = lasting[local]
        return tuple(codes)
