"""Score rows under a model, and draw rows from it, a block at a time."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from shardfuse.api.fit import Names, names_of
from shardfuse.api.inputs import sources_of
from shardfuse.api.loading import as_model
from shardfuse.api.model import BY_CONTENT, Model
from shardfuse.diagnostics.outliers import Outliers
from shardfuse.engine.scoring import Scorer
from shardfuse.errors import UsageError
from shardfuse.io.output import PathName
from shardfuse.io.shards import selection_for
from shardfuse.io.tables.options import ReadOptions
from shardfuse.io.tables.reading import stream_table
from shardfuse.io.tables.writing import Columns
from shardfuse.parallel.threads import limit_cores
from shardfuse.progress import report
from shardfuse.table import Array, Missing, column_key

RESULTS = ("loglik", "component", "probability", "outlier")


def score(
    model: Model | PathName,
    data: Any,
    *,
    outliers: float | None = None,
    keep: Names | None = None,
    missing: Missing = "model",
    seed: int = 0,
    reading: ReadOptions = BY_CONTENT,
    jobs: int | None = None,
) -> dict[str, Array]:
    """Return the columns of `shardfuse score`, each with one entry for every row of `data`.

    A row that `missing="drop"` leaves unscored has NaN in all but the kept columns.
    """
    with limit_cores(jobs):
        blocks = list(score_blocks(as_model(model), data, outliers, keep, missing, seed, reading))
    return {name: np.concatenate([_to_numpy(b[name]) for b in blocks]) for name in blocks[0]}


def _to_numpy(column: Any) -> Array:
    """Where NumPy would round a kept column or show its storage, give Python objects."""
    if isinstance(column, np.ndarray):
        return column
    kind = str(column.type)
    if kind == "extension<arrow.uuid>" or (column.null_count and re.match("u?int", kind)):
        return np.array(column.to_pylist(), object)
    return np.asarray(column.to_pandas() if "pandas." in kind else column)


def score_blocks(
    model: Model,
    data: Any,
    outliers: float | None,
    keep: Names | None,
    missing: Missing,
    seed: int,
    reading: ReadOptions,
) -> Iterator[Columns]:
    """Yield what `score` returns a block at a time, in bounded memory."""
    flag = None if outliers is None else Outliers(model, outliers, seed)
    kept = tuple({column_key(name): name for name in names_of(keep)}.values())
    if clash := [name for name in kept if column_key(name) in RESULTS[: 4 if flag else 3]]:
        raise UsageError(f"--keep {clash[0]!r} has the name of a result; rename that column")
    # A dropped row still gets its line, so the reader must not lose it.
    selection = selection_for(model, None, "model" if missing == "drop" else missing, kept)
    done = 0
    for source in sources_of(data):
        for table in stream_table(source, selection, replace(reading, hollow_rows=True)):
            results = Scorer(model, table).assignments()
            if flag or missing == "drop":
                absent = np.isnan(table.rows())
                scored = ~absent.any(1) if missing == "drop" else True
                if flag:
                    results.append(flag(absent, np.where(scored, results[0], np.inf)).view(np.int8))
                if missing == "drop":
                    results = [np.where(scored, values, np.nan) for values in results]
            passed = dict(zip(kept, table.kept.columns, strict=True)) if kept else {}
            yield passed | dict(zip(RESULTS, results, strict=False))
            report("Scoring rows", done := done + len(table))
