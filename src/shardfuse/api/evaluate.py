"""How well models explain rows: the mean log-likelihood, and what could make it mislead."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import compress
from operator import add
from typing import Any

import numpy as np

from shardfuse.api.combine import Models, read_inputs
from shardfuse.api.inputs import sources_of
from shardfuse.api.model import BY_CONTENT, Model
from shardfuse.diagnostics.missingness import adjusted_loglik
from shardfuse.diagnostics.tally import Tallied, Tally, tally_source
from shardfuse.errors import CheckFailed, ShardfuseError, UsageError, warn
from shardfuse.io.tables.cells import listed
from shardfuse.io.tables.options import ReadOptions
from shardfuse.parallel.scheduler import open_workers
from shardfuse.parallel.threads import limit_cores
from shardfuse.parallel.workers import or_raise
from shardfuse.table import Missing


@dataclass(frozen=True)
class TableEvaluation:
    """One model on one table, which is what `--fail-below` judges."""

    table: str
    rows: float  # total weight
    loglik: float
    adjusted_loglik: float  # lowered for unusually many missing cells
    impossible: int  # lines
    empty_columns: list[str]  # the model has seen values in them, but the table has none
    unseen_columns: list[str]  # the table has values in them, but the model has seen none


@dataclass(frozen=True)
class Evaluation:
    """One model on one split. None marks what the model file alone cannot tell."""

    model: str
    split: str  # train, test or data
    rows: float  # total weight
    loglik: float  # mean nats per row; -inf if any row is impossible
    stderr: float | None  # of `possible_loglik`
    total: float
    gaps: int | None  # missing cells
    impossible: int  # lines
    possible_loglik: float | None  # the mean without the impossible rows
    dropped: int | None  # lines left out by missing="drop"
    empty_columns: list[str]  # without a single value in at least one table
    tables: list[TableEvaluation]  # sorted by name
    unlisted: int | None  # lines with a label that the model does not list
    unlisted_labels: dict[str, dict[str, int]]  # those lines, by column and label


def evaluate(
    models: Models,
    data: Any = None,
    *,
    train: Any = None,
    test: Any = None,
    weight_column: str | int | None = None,
    missing: Missing = "model",
    reading: ReadOptions = BY_CONTENT,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> list[Evaluation]:
    """Return one result for each model and split; with no data, what `fit` stored.

    `data`, `train` and `test` are each an array, a data frame or a path, or a list of them.
    """
    inputs = list(read_inputs(models))
    if not inputs:
        raise UsageError("there is no model to evaluate; name one, such as combined.model")
    names, loaded = [item.name for item in inputs], [Model.of(item.model) for item in inputs]
    given = {"train": train, "test": test, "data": data}
    splits = {split: sources_of(tables) for split, tables in given.items() if tables is not None}
    if not splits:
        return list(map(_stored, names, loaded))
    weight = None if weight_column is None else str(weight_column)
    found = {}
    with limit_cores(jobs), open_workers(scheduler) as workers:
        for split, sources in splits.items():
            work = partial(tally_source, loaded, weight, missing, reading, split == "test")
            with closing(workers.each(work, sources)) as answers:
                tables = list(map(_named_as_given, or_raise(answers), sources))
            found[split] = sorted(tables, key=lambda table: table.name)
    results = []
    for index, (name, model) in enumerate(zip(names, loaded, strict=True)):
        for split, tables in found.items():
            tallies = [(table.name, table.tallies[index]) for table in tables]
            with limit_cores(jobs):
                results.append(_result(name, model, split, tallies))
            if own := [table.name for table in tables if table.own[index]]:
                warn(f"{name} was fitted on {listed(own)}, so its test score is too good")
    return results


def _named_as_given(table: Tallied, source: Any) -> Tallied:
    """A cluster's worker knows a file only by its absolute path."""
    is_path = isinstance(source, str | os.PathLike) and source != "-"
    return replace(table, name=os.fspath(source)) if is_path else table


def _stored(name: str, model: Model) -> Evaluation:
    if (loglik := model.record.loglik) is None:
        raise ShardfuseError(
            f"{name} stores no log-likelihood, as only `fit` sees all of a model's rows; give "
            "data, with --train or --test"
        )
    return Evaluation(
        model=name,
        split="train",
        rows=model.rows,
        loglik=loglik,
        stderr=None,
        total=loglik * model.rows,
        gaps=None,
        impossible=0,
        possible_loglik=loglik,
        dropped=None,
        empty_columns=list(compress(model.columns, model.unseen())),
        tables=[],
        unlisted=None,
        unlisted_labels={},
    )


def _result(
    name: str, model: Model, split: str, tallies: Sequence[tuple[str, Tally]]
) -> Evaluation:
    whole = reduce(add, (tally for _, tally in tallies))
    scores = whole.scores
    is_empty = np.any([tally.n_missing == tally.lines for _, tally in tallies], axis=0)
    if lost := list(compress(model.columns, is_empty & ~model.unseen())):
        warn(f"no values in {listed(lost)} in a {split} table, so {name} is not scored on them")
    whole.unlisted.warn(name, model)
    return Evaluation(
        model=name,
        split=split,
        rows=whole.weight,
        loglik=whole.loglik,
        stderr=math.sqrt(scores.variance / (scores.weight - 1)) if scores.weight > 1 else None,
        total=whole.loglik * whole.weight,
        gaps=int(whole.n_missing.sum()),
        impossible=whole.impossible,
        possible_loglik=float(scores.mean) if scores.weight else None,
        dropped=whole.dropped,
        empty_columns=list(compress(model.columns, is_empty)),
        tables=[_table_result(model, table, tally) for table, tally in tallies],
        unlisted=whole.unlisted.lines,
        unlisted_labels=whole.unlisted.by_column(),
    )


def _table_result(model: Model, name: str, tally: Tally) -> TableEvaluation:
    is_empty, unseen = tally.n_missing == tally.lines, model.unseen()
    return TableEvaluation(
        table=name,
        rows=tally.weight,
        loglik=tally.loglik,
        adjusted_loglik=adjusted_loglik(model, tally.loglik, tally.missingness),
        impossible=tally.impossible,
        empty_columns=list(compress(model.columns, is_empty & ~unseen)),
        unseen_columns=list(compress(model.columns, ~is_empty & unseen)),
    )


def check_evaluations(results: Sequence[Evaluation], least: float) -> None:
    """Raise `CheckFailed`, naming each table that scores below `least` or is not fully scored."""
    failures = []
    for result in results:
        for table in result.tables:
            failures += [f"{result.model} on {table.table}: {f}" for f in _faults(table, least)]
        if not result.tables and not result.loglik >= least:  # a stored training score
            failures.append(f"{result.model}: loglik {result.loglik:.6g} is below {least:g}")
        if not result.tables and result.empty_columns:
            failures.append(f"{result.model}: no values in {listed(result.empty_columns)}")
    if failures:
        raise CheckFailed("; ".join(failures))


def _faults(table: TableEvaluation, least: float) -> Iterator[str]:
    if table.impossible:
        yield f"{table.impossible:,} row(s) are impossible"
    elif not table.loglik >= least:
        yield f"loglik {table.loglik:.6g} is below {least:g}"
    elif not table.adjusted_loglik >= least:
        yield (
            f"more cells are missing than in training, and loglik {table.loglik:.6g} adjusted "
            f"for them is {table.adjusted_loglik:.6g}, below {least:g}"
        )
    if table.empty_columns:
        yield f"no values in {listed(table.empty_columns)}"
    if table.unseen_columns:
        yield f"the model was fitted without values in {listed(table.unseen_columns)}"
