"""Score rows under a model, a block at a time."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from shardfuse.api.fit import Names, names_of
from shardfuse.api.frames import Frame, to_frame
from shardfuse.api.inputs import sources_of
from shardfuse.api.loading import as_model
from shardfuse.api.model import BY_CONTENT, Model
from shardfuse.diagnostics.blame import worst_cells
from shardfuse.diagnostics.outliers import PValues
from shardfuse.engine.scoring import Scorer
from shardfuse.engine.validation import conform
from shardfuse.errors import UsageError, warn
from shardfuse.io.output import PathName
from shardfuse.io.shards import selection_for
from shardfuse.io.tables.cells import listed
from shardfuse.io.tables.converting import Places
from shardfuse.io.tables.options import ReadOptions
from shardfuse.io.tables.reading import stream_table
from shardfuse.io.tables.writing import Columns
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.isolation import isolated_cells, without_components
from shardfuse.parallel.threads import limit_cores
from shardfuse.progress import report
from shardfuse.table import Array, Missing, Table, column_key, label_codes

RESULTS = ("loglik", "component", "probability")
FLAGS, BLAME, PLACE = ("p_value", "outlier"), ("blame", "expected"), ("file", "line")


def score(
    model: Model | PathName,
    data: Any,
    *,
    outliers: float | None = None,
    explain: bool = False,
    keep: Names | None = None,
    missing: Missing = "model",
    seed: int = 0,
    frame: Frame | None = None,
    reading: ReadOptions = BY_CONTENT,
    jobs: int | None = None,
) -> Any:
    """Return the columns of `shardfuse score`, each with one entry for every row of `data`.

    They come as a dict of arrays, or as a "pandas", "polars" or "arrow" `frame`. A row that
    `missing="drop"` leaves unscored has NaN or None in all but the kept columns.
    """
    with limit_cores(jobs):
        scoring = Scoring(as_model(model), outliers, explain, missing, seed)
        blocks = list(score_blocks(scoring, data, keep, reading))
    if frame is not None:
        return to_frame(blocks, frame)
    return {name: np.concatenate([_to_numpy(b[name]) for b in blocks]) for name in blocks[0]}


def _to_numpy(column: Any) -> Array:
    """Where NumPy would round a kept column or show its storage, give Python objects."""
    if isinstance(column, np.ndarray):
        return column
    if isinstance(column, tuple):
        return np.array([*column[1], None], object)[label_codes(column[0])]
    kind = str(column.type)
    if kind == "extension<arrow.uuid>" or (column.null_count and re.match("u?int", kind)):
        return np.array(column.to_pylist(), object)
    return np.asarray(column.to_pandas() if "pandas." in kind else column)


@dataclass(frozen=True)
class Scoring:
    """A model, and what is to be said of each row under it."""

    model: Model
    outliers: float | None
    explain: bool
    missing: Missing
    seed: int

    @property
    def names(self) -> tuple[str, ...]:
        return RESULTS + FLAGS * (self.outliers is not None) + BLAME * self.explain

    @cached_property
    def ordinary(self) -> Fitted:
        """The model by which rows are judged. Anomalies must not vouch for others like them."""
        model = self.model
        if self.outliers is None or not (cells := isolated_cells(model)).any():
            return model
        columns = listed([model.columns[index] for index in np.flatnonzero(cells.any(0))])
        warn(
            f"{100 * model.weights[cells.any(1)].sum():.2g}% of the model's rows lie far from all "
            f"others in {columns}; --outliers scores without their component(s)"
        )
        return without_components(model, np.asarray(cells.any(1)))

    @cached_property
    def p_values(self) -> PValues | None:
        return None if self.outliers is None else PValues(self.ordinary, self.outliers, self.seed)

    def __call__(self, table: Table) -> Columns:
        results: list[Any] = Scorer(self.model, table).assignments()
        if self.names == RESULTS and self.missing != "drop":
            return dict(zip(RESULTS, results, strict=True))
        if self.ordinary is not self.model:
            results[0] = Scorer(self.ordinary, table).log_densities()
        rows = conform(table, self.model.family).rows()
        dropped = np.asarray(np.isnan(rows).any(1) & (self.missing == "drop"))
        if self.p_values is not None:
            p_values = self.p_values(rows, np.where(dropped, np.nan, results[0]))
            results += [p_values, (p_values <= self.p_values.share).view(np.int8)]
        if self.missing == "drop":
            results = [np.where(dropped, np.nan, values) for values in results]
        if self.explain:
            blamed, expected = worst_cells(self.ordinary, np.where(dropped[:, None], np.nan, rows))
            results += [(blamed, self.model.columns), self._cells(blamed, expected)]
        return dict(zip(self.names, results, strict=True))

    def _cells(self, columns: Array, values: Array) -> Any:
        """Return values of these columns: as numbers or, if the model has labels, as text."""
        if not (labels := self.model.family.labels):
            return values
        texts = np.array([f"{value:.10g}" for value in values.tolist()], dtype=object)
        for name, own in labels.items():
            chosen = columns == self.model.columns.index(name)
            texts[chosen] = np.array([*own, ""], dtype=object)[label_codes(values[chosen])]
        distinct, codes = np.unique(texts, return_inverse=True)
        return np.where(np.isnan(values), -1, codes), tuple(distinct)


def score_blocks(
    scoring: Scoring, data: Any, keep: Names | None, reading: ReadOptions
) -> Iterator[Columns]:
    """Yield what `score` returns a block at a time, in bounded memory."""
    sources, missing = sources_of(data), scoring.missing
    place = PLACE * (len(sources) > 1 and scoring.names != RESULTS)
    kept = tuple({column_key(name): name for name in names_of(keep)}.values())
    if clash := [name for name in kept if column_key(name) in scoring.names + place]:
        raise UsageError(f"--keep {clash[0]!r} has the name of a result; rename that column")
    _ = scoring.p_values  # refuses a bad share before any row is read
    # A dropped row still gets its line, so the reader must not lose it.
    selection = selection_for(scoring.model, None, "model" if missing == "drop" else missing, kept)
    done = 0
    for index, source in enumerate(sources):
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else f"data[{index}]"
        name = "stdin" if name == "-" else os.fsencode(name).decode(errors="replace")
        for table in stream_table(source, selection, replace(reading, keep_empty_rows=True)):
            block = dict(zip(kept, table.kept.columns, strict=True)) if kept else {}
            block |= scoring(table)
            if place:
                block |= {"file": (np.zeros(len(table), int), (name,)), "line": _lines(table)}
            yield block
            report("Scoring rows", done := done + len(table))


def _lines(table: Table) -> Array:
    """Return each row's line in a text file, or else its number, from 1."""
    assert isinstance(table.locate, Places)
    rows, (starts, lines) = np.arange(len(table)), table.locate.runs.T
    return rows + (lines - starts)[starts.searchsorted(rows, side="right") - 1]
