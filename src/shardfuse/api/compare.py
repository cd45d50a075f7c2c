"""The paper's experiment on any shards: each way of combining, beside the central fit."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from importlib import import_module
from operator import add
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from shardfuse.api.combine import combine_all
from shardfuse.api.fit import Fitter
from shardfuse.api.inputs import sources_of
from shardfuse.api.model import Model
from shardfuse.diagnostics.tally import BATCH_CELLS, Tally
from shardfuse.diagnostics.trial import Trial
from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.families.base import Family
from shardfuse.families.product import Product
from shardfuse.fusion.combine import METHODS, CombineOptions
from shardfuse.io.models.files import model_bytes
from shardfuse.io.shards import selection_for
from shardfuse.io.tables.reading import read_tables
from shardfuse.mixture.alignment import align, aligned, with_labels
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.labels import listing
from shardfuse.mixture.mixture import Size
from shardfuse.mixture.provenance import Input
from shardfuse.parallel.threads import limit_cores
from shardfuse.parallel.workers import is_stream
from shardfuse.privacy.gate import fit_and_release
from shardfuse.progress import report, watching
from shardfuse.table import Table, column_key

Result = TypeVar("Result")


def compare(
    shards: Sequence[Any],
    test: Any,
    family: str | Family | None = None,
    components: Size | None = None,
    *,
    samples: int | None = None,
    jobs: int | None = None,
    **settings: Any,
) -> list[Trial]:
    """Fit the shards apart and together, combine them in every way, and score each result.

    `settings` are those of `fit`, and `samples` is that of `combine`.
    """
    fitter, shards = Fitter.of(family, components, **settings), sources_of(shards)
    options = CombineOptions(samples=samples, seed=fitter.options.seed)
    names = _names(shards)
    import_module("scipy.optimize")  # or the first method to need it would be charged for it
    with limit_cores(jobs):
        inputs: list[Input] = []
        fitting = 0.0
        for name, shard in zip(names, shards, strict=True):
            report("Fitting shards", len(inputs), len(shards))
            model, seconds = _timed(partial(fitter, shard, Path(name).name))
            inputs.append(Input(name, model))
            fitting += seconds
        first = align(names, [item.model for item in inputs])[0]
        common = first.family
        chosen = selection_for(first, fitter.selection.weight, fitter.selection.missing)
        held_out = read_tables(sources_of(test), chosen, fitter.reading)
        train, reading = _timed(lambda: read_tables(shards, chosen, fitter.reading))

        def trial(method: str, models: Sequence[Fitted], seconds: float, sent: int) -> Trial:
            scores = [
                (m.components, _loglik(m, train), _loglik(m, held_out))
                for m in (Model.of(_in_order(model, common)) for model in models)
            ]
            size, on_train, on_test = np.mean(scores, axis=0).tolist()
            note = "" if np.isfinite(on_train + on_test) else "some rows are impossible"
            return Trial(method, size, on_train, on_test, None, seconds, sent, note)

        report("Fitting all rows", 0)
        start, unmeasured = (
            fitter.init,
            replace(common, resolution=np.zeros_like(common.resolution)),
        )
        product = with_labels(unmeasured if start is None else start.family, [train.labels])
        if common.mixed and start is None:
            product = listing(unmeasured, {name: sorted(own) for name, own in train.labels.items()})
        central, seconds = _timed(
            lambda: fit_and_release(train, product, replace(fitter.options, init=start))
        )
        numbers = train.source.size + (0 if train.weights is None else len(train))
        trials = [
            trial("central", [central], reading + seconds, 8 * numbers),
            trial("local", [item.model for item in inputs], fitting, 0),
        ]
        sent = sum(len(model_bytes(item.model)) for item in inputs)
        for done, method in enumerate(METHODS):
            report("Combining", done, len(METHODS))
            try:
                found, seconds = _timed(
                    partial(combine_all, inputs, replace(options, method=method))
                )
            except ShardfuseError as error:
                # The default always applies, so the shards are at fault.
                if method == options.method:
                    raise
                reason = str(error)
                for name in names:
                    reason = reason.removeprefix(f"{name}: ")
                trials.append(Trial(method, note=reason))
            else:
                trials.append(trial(method, [found.model], fitting + seconds, sent))
    best = trials[0].test
    assert best is not None
    return [
        t if t.test is None or np.isinf(best) else replace(t, loss=best - t.test) for t in trials
    ]


def _in_order(model: Fitted, common: Product) -> Fitted:
    """Put a model's columns in the common order. It keeps its own labels, and so its own pools."""
    if common.mixed:  # in another coding it would be another model
        return model
    own = {column_key(name): labels for name, labels in model.family.labels.items()}
    return aligned(model, listing(common, {name: own[column_key(name)] for name in common.labels}))


def _names(shards: Sequence[Any]) -> list[str]:
    if len(shards) < 2:
        raise UsageError("compare needs at least two shards; `shardfuse split` makes some")
    names = []
    for index, shard in enumerate(shards):
        is_path = isinstance(shard, str | os.PathLike)
        if is_path and is_stream(shard):
            raise UsageError(f"compare reads each shard twice, so {shard} must be a file")
        names.append(os.fspath(shard) if is_path else f"shards[{index}]")
    return names


def _timed(work: Callable[[], Result]) -> tuple[Result, float]:
    start = perf_counter()
    with watching(None):
        return work(), perf_counter() - start


def _loglik(model: Model, table: Table) -> float:
    if table.columns != model.columns:
        keys = list(map(column_key, table.columns))
        at = [keys.index(column_key(name)) for name in model.columns]
        table = table.through(lambda rows: rows[:, at], columns=tuple(table.columns[j] for j in at))
    spans = table.spans(max(1, BATCH_CELLS // len(table.columns)))
    whole = reduce(add, (Tally.of(model, table.take(span)) for span in spans))
    return -np.inf if whole.impossible else whole.scores.mean.item()
