"""Fill in a table's missing cells, and predict one column from the others."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from shardfuse.api.frames import Frame, library_of, to_frame
from shardfuse.api.loading import as_model
from shardfuse.api.model import BY_CONTENT, Model
from shardfuse.api.sampling import column_index, typed_column
from shardfuse.diagnostics.unlisted import Unlisted
from shardfuse.engine.conditionals import Conditionals, block_rows, from_the_rest
from shardfuse.engine.validation import conform
from shardfuse.errors import ShardfuseError, UsageError, check_least, warn
from shardfuse.io.output import PathName
from shardfuse.io.shards import selection_for
from shardfuse.io.tables.cells import listed, shown
from shardfuse.io.tables.filling import Filler, without_absent
from shardfuse.io.tables.opening import open_source
from shardfuse.io.tables.options import ReadOptions
from shardfuse.io.tables.writing import Columns
from shardfuse.mixture.predictive import LabelPrediction
from shardfuse.parallel.threads import in_threads, limit_cores
from shardfuse.progress import report
from shardfuse.table import Array, Table, column_key


@dataclass(frozen=True)
class Imputer:
    """A model with the options of `impute`."""

    model: Model
    draw: bool = False
    target: str | int | None = None
    level: float = 0.9
    seed: int = 0

    def __post_init__(self) -> None:
        check_least(self, seed=0)
        if not 0 < self.level < 1:
            raise UsageError(f"--level must be between 0 and 1, not {self.level}")
        if (name := self.target_name) and self.model.unseen()[self.model.columns.index(name)]:
            raise ShardfuseError(f"the model was fitted without values in {shown(name)}")

    @property
    def target_name(self) -> str | None:
        """The target as the model spells it."""
        if self.target is None:
            return None
        return self.model.columns[column_index(self.model, self.target, "--target")]

    @contextmanager
    def opened(self, data: Any, reading: ReadOptions) -> Iterator[Filler]:
        selection = selection_for(self.model)
        na_values = (*reading.na_values, *selection.na_values)
        reading = replace(reading, keep_empty_rows=True, na_values=na_values)
        with open_source(data, reading) as source:
            yield Filler(source, without_absent(selection, source, self.target_name), reading)

    def blocks(self, filler: Filler, as_text: bool = False) -> Iterator[Columns]:
        """Yield the filled table a block at a time, in bounded memory."""
        model, done, unlisted = self.model, 0, Unlisted()
        left = np.zeros(len(model.columns), dtype=bool)
        for block in filler.blocks():
            at = [model.columns.index(name) for name in block.columns]
            unlisted += Unlisted.of(model, table := self._widened(block, at))
            rows = conform(table, model.family).rows()
            jobs = [(done + s.start, rows[s]) for s in block.spans(block_rows(model))]
            filled, *predicted = map(
                np.concatenate, zip(*in_threads(self._fill, jobs), strict=True)
            )
            left[at] |= np.isnan(filled[:, at]).any(0)
            labels = model.family.labels
            values = [
                (filled[:, j], labels[name]) if name in labels else filled[:, j]
                for j, name in zip(at, block.columns, strict=True)
            ]
            columns = filler.filled(block, values, as_text)
            added = self._named(predicted, filler.source.decimal if as_text else None)
            if clash := [name for name in columns if column_key(name) in map(column_key, added)]:
                raise ShardfuseError(
                    f"{block.name} already has a column {shown(clash[0])}; rename it"
                )
            yield columns | added
            report("Filling rows", done := done + len(block))
        if not done:
            raise ShardfuseError(
                f"{filler.source.name}: no rows of data; check the step that wrote it"
            )
        unlisted.warn("the model", model)
        if left.any():
            names = listed(list(compress(model.columns, left)))
            warn(f"{filler.source.name}: left {names} unfilled, as the model knows no values there")

    def _widened(self, block: Table, at: list[int]) -> Table:
        """Return the block in the model's columns, of which it has these."""
        rows = np.full((len(block), len(self.model.columns)), np.nan)
        rows[:, at] = block.rows()
        return Table(block.name, self.model.columns, rows, labels=block.labels)

    def _fill(self, job: tuple[int, Array]) -> list[Array]:
        """Return the filled rows, and then the columns that `target` adds."""
        start, rows = job
        filled, incomplete = rows.copy(), np.isnan(rows).any(1)
        if incomplete.any():
            cells, rng = Conditionals(self.model, rows[incomplete]), [self.seed, start]
            filled[incomplete] = (
                cells.drawn(np.random.default_rng(rng)) if self.draw else cells.filled()
            )
        if (name := self.target_name) is None:
            return [filled]
        prediction = from_the_rest(self.model, rows, self.model.columns.index(name))
        best = prediction.best()
        if isinstance(prediction, LabelPrediction):
            return [filled, best, prediction.probability(best)]
        if self.model.family.whole_ranges.get(name) == (0, 1):
            return [filled, best, np.abs(best - prediction.cdf(np.zeros(len(best))))]
        return [
            filled,
            best,
            *(prediction.quantile((1 + side * self.level) / 2) for side in (-1, 1)),
        ]

    def _named(self, predicted: list[Array], decimal: str | None) -> dict[str, Any]:
        if (name := self.target_name) is None:
            return {}
        kinds = (
            ["predicted", "probability"] if len(predicted) == 2 else ["predicted", "low", "high"]
        )
        columns = {
            f"{name}_{kind}": x if kind == "probability" else typed_column(self.model, name, x)
            for kind, x in zip(kinds, predicted, strict=True)
        }
        if decimal == ",":
            for key, x in columns.items():
                if isinstance(x, np.ndarray):
                    columns[key] = np.strings.replace(x.astype(str), ".", ",")
        return columns


def impute(
    model: Model | PathName,
    data: Any,
    *,
    draw: bool = False,
    target: str | int | None = None,
    level: float = 0.9,
    seed: int = 0,
    frame: Frame | None = None,
    reading: ReadOptions = BY_CONTENT,
    jobs: int | None = None,
) -> Any:
    """Return `data` with its missing cells filled, as `shardfuse impute` does.

    A data frame comes back as one of its own library, and an array as an array. A path gives a
    dict of arrays, as in `score`. `frame` asks for a frame of that library in any case.
    """
    imputer = Imputer(as_model(model), draw, target, level, seed)
    library = frame or library_of(data)
    with limit_cores(jobs), imputer.opened(data, reading) as filler:
        table = to_frame(imputer.blocks(filler), library or "arrow")
    if library == library_of(data) == "pandas":
        return _like(data, table, filler.positions)
    if library is not None:
        return table
    columns = {name: np.asarray(table[name]) for name in table.column_names}
    if filler.source.named or isinstance(data, str | os.PathLike):
        return columns
    return np.column_stack(list(columns.values()))


def _like(original: Any, filled: Any, modelled: list[int]) -> Any:
    """Return a pandas frame with the original's index, names, types and other columns."""
    result = original.compute() if hasattr(type(original), "compute") else original
    result = result.to_frame() if result.ndim == 1 else result.copy()
    filled, width = filled.set_axis(result.index), result.shape[1]
    for position in modelled:
        old, new = result.iloc[:, position], filled.iloc[:, position]
        if old.dtype == "category":
            old = old.cat.add_categories(new[~new.isin(old.cat.categories)].dropna().unique())
        if new.dtype == "float64" and old.dtype.kind == "O" and old.dtype != "category":
            result.isetitem(position, new)  # numbers that were held as text
        else:
            result.isetitem(position, new.astype(old.dtype))
    return result.assign(**{name: filled[name].array for name in filled.columns[width:]})
