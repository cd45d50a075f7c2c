"""How well models explain rows: the mean log-likelihood, and what could make it mislead."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any

from shardfuse.api.combine import Models, read_inputs
from shardfuse.api.inputs import sources_of
from shardfuse.api.model import BY_CONTENT, Model
from shardfuse.diagnostics.tally import Tally, tally_source
from shardfuse.errors import CheckFailed, ShardfuseError, UsageError, warn
from shardfuse.io.tables.cells import listed
from shardfuse.io.tables.options import ReadOptions
from shardfuse.parallel.scheduler import open_workers
from shardfuse.parallel.threads import limit_cores
from shardfuse.parallel.workers import or_raise
from shardfuse.table import Missing


@dataclass(frozen=True)
class Evaluation:
    """One model on one split. None marks what the model file alone cannot tell."""

    model: str
    split: str  # train, test or data
    rows: float  # total weight
    loglik: float  # mean nats per row; -inf if any row is impossible
    stderr: float | None  # of `possible_loglik`
    total: float
    gaps: int | None  # cells
    impossible: int  # lines
    possible_loglik: float | None  # the mean without the impossible rows
    dropped: int | None  # lines left out by missing="drop"
    empty_columns: list[str]  # without a single value in at least one table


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
                found[split] = sorted(or_raise(answers), key=lambda table: table.name)
    results = []
    for index, (name, model) in enumerate(zip(names, loaded, strict=True)):
        for split, tables in found.items():
            results.append(_result(name, model, split, [table.tallies[index] for table in tables]))
            if own := [table.name for table in tables if table.own[index]]:
                warn(f"{name} was fitted on {listed(own)}, so its test score is too good")
    return results


def _stored(name: str, model: Model) -> Evaluation:
    if (loglik := model.record.loglik) is None:
        raise ShardfuseError(
            f"{name} stores no log-likelihood, as only `fit` sees all of a model's rows; give "
            "data, with --train or --test"
        )
    empty = [column for column, unseen in zip(model.columns, model.unseen(), strict=True) if unseen]
    total = loglik * model.rows
    return Evaluation(name, "train", model.rows, loglik, None, total, None, 0, loglik, None, empty)


def _result(name: str, model: Model, split: str, tallies: Sequence[Tally]) -> Evaluation:
    whole = reduce(add, tallies)
    mass, mean, variance = (
        float(x.item()) for x in (whole.scores.weight, whole.scores.mean, whole.scores.variance)
    )
    loglik = -math.inf if whole.impossible else mean
    empty = [
        column
        for index, column in enumerate(model.columns)
        if any(tally.gaps[index] == tally.lines for tally in tallies)
    ]
    if empty:
        warn(f"no values in {listed(empty)} in a {split} table, so {name} is not scored on them")
    return Evaluation(
        model=name,
        split=split,
        rows=whole.weight,
        loglik=loglik,
        stderr=math.sqrt(variance / (mass - 1)) if mass > 1 else None,
        total=loglik * whole.weight,
        gaps=int(whole.gaps.sum()),
        impossible=whole.impossible,
        possible_loglik=mean if mass else None,
        dropped=whole.dropped,
        empty_columns=empty,
    )


def check_evaluations(results: Sequence[Evaluation], least: float) -> None:
    """Fail on a low score, and on what would make a score look better than it is."""

    def faults(result: Evaluation) -> Iterator[str]:
        if result.impossible:
            yield f"{result.impossible:,} row(s) are impossible"
        elif not result.loglik >= least:
            yield f"loglik {result.loglik:.6g} is below {least:g}"
        if result.empty_columns:
            yield f"no values in {listed(result.empty_columns)}"

    if failed := [f"{r.model} on {r.split}: {fault}" for r in results for fault in faults(r)]:
        raise CheckFailed("; ".join(failed))
