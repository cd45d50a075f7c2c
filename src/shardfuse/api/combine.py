"""Combine models, in memory or into a file."""

import os
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from shardfuse.api.model import Model
from shardfuse.api.model_inputs import Models as Models
from shardfuse.api.model_inputs import read_inputs as read_inputs
from shardfuse.api.model_inputs import read_latest
from shardfuse.diagnostics.drift import ALARM_RATE, check_alarm_rate
from shardfuse.errors import CheckFailed, UsageError, check_least, warn
from shardfuse.fusion.combine import CombineOptions, combine_inputs
from shardfuse.io.output import PathName, check_writable, locked
from shardfuse.io.overwriting import guard_model
from shardfuse.mixture.mixture import Size
from shardfuse.mixture.profile import Profile
from shardfuse.mixture.provenance import Input, in_time_order, natural_key, select
from shardfuse.mixture.score_record import ScoreRecord
from shardfuse.parallel.threads import limit_cores
from shardfuse.privacy.gate import release_combined

KEPT_OUTLINES = 28  # in a combined model: enough to judge the next shard by
MAX_HALVINGS = 40  # of a weight; what is left is then lost in rounding


@dataclass(frozen=True)
class Choice:
    """Which inputs count, and by how much."""

    last: int | None = None
    half_life: float | None = None
    drop_outliers: bool = False
    alarm_rate: float = ALARM_RATE

    def __post_init__(self) -> None:
        check_least(self, last=1)
        check_alarm_rate(self.alarm_rate)
        if self.half_life is not None and not self.half_life > 0:
            raise UsageError(f"--half-life must be above 0, not {self.half_life:g}")

    @property
    def forgets(self) -> bool:
        return self.last is not None or self.half_life is not None


EVERY_INPUT = Choice()


@dataclass(frozen=True)
class Combined:
    """A combined model, and what became of each input."""

    model: Model
    used: list[str]  # the inputs' names
    skipped: list[str]


def combine_all(
    inputs: list[Input], options: CombineOptions, choice: Choice = EVERY_INPUT
) -> Combined:
    with limit_cores():
        fitted, kept = combine_inputs(*_chosen(inputs, options, choice))
        fitted = release_combined(fitted, [item.model for item in kept])
    profile = _merged_profile(kept, options.detail)
    used = [item.name for item in kept]
    skipped = list((Counter(item.name for item in inputs) - Counter(used)).elements())
    return Combined(Model.of(replace(fitted, profile=profile)), used, skipped)


def _merged_profile(inputs: list[Input], with_outlines: bool) -> Profile | None:
    """Keep the latest shards' outlines, and pool the scores if most rows have some."""
    # An output that is updated holds the oldest shards.
    in_order = sorted(inputs, key=lambda i: (not i.is_output, natural_key(i.shards[-1].name)))
    outlines = [outline for item in in_order if with_outlines for outline in item.outlines]
    records = [item.model.profile and item.model.profile.scores for item in inputs]
    weights, scores = np.array([item.model.rows for item in inputs]), None
    if 2 * weights[known := [record is not None for record in records]].sum() >= weights.sum():
        scores = ScoreRecord.pooled([record for record in records if record], weights[known])
    return Profile(tuple(outlines[-KEPT_OUTLINES:]), scores) if outlines or scores else None


def _chosen(
    inputs: list[Input], options: CombineOptions, choice: Choice
) -> tuple[list[Input], CombineOptions]:
    """Return the inputs to combine, weighted by their age, and the options left to apply."""
    if choice.forgets:
        if options.update:
            raise UsageError(
                "--update cannot forget what the output already holds; keep the shards' models in "
                "a folder, and give --last or --half-life to a combine of that"
            )
        inputs = in_time_order([item for item in inputs if not (item.is_output and item.is_result)])
        inputs = inputs[-(choice.last or len(inputs)) :]
    ages = {item: age for age, item in enumerate(reversed(inputs))}
    if choice.drop_outliers and inputs:
        inputs = select(inputs, options.update, options.allow_duplicates)
        inputs = _without_outliers(inputs, choice.alarm_rate, options.update)
    if choice.half_life is None or not inputs:
        return inputs, options
    each = sum(item.model.rows for item in inputs) / sum(len(item.shards) for item in inputs)

    def aged(item: Input) -> Input:
        rows = item.model.rows if options.weights == "rows" else each * len(item.shards)
        halvings = min(ages[item] / (choice.half_life or 1), MAX_HALVINGS)
        return replace(item, model=item.model.with_rows(rows / 2**halvings))

    return list(map(aged, inputs)), replace(options, weights="rows")


def _without_outliers(inputs: list[Input], rate: float, update: bool) -> list[Input]:
    from shardfuse.diagnostics.drift.verdicts import among_themselves

    candidates = [item for item in inputs if not (update and item.is_output)]
    verdicts = among_themselves(inputs, candidates, rate)
    odd = {
        item: verdict for item, verdict in zip(candidates, verdicts, strict=True) if verdict.alarm
    }
    if len(odd) == len(inputs):
        raise CheckFailed("every model is far from the others, so --drop-outliers leaves none")
    for item, verdict in odd.items():
        warn(f"left out {item.name} as an outlier: {verdict.findings[0].message}")
    if unjudged := [verdict for verdict in verdicts if verdict.history < 2]:
        warn(f"--drop-outliers has too few other shards to judge {unjudged[0].file} by")
    return [item for item in inputs if item not in odd]


def combine_into(
    output: PathName,
    models: Models,
    options: CombineOptions,
    choice: Choice = EVERY_INPUT,
    named: bool = True,
) -> Combined:
    """Combine and write. With `update`, jobs on one output take turns, and none loses a shard.

    `named` says that the user chose the output, and did not leave it to a default.
    """
    if options.update and os.fspath(output) == "-":
        raise UsageError("--update needs a file to add to; name one with -o")
    if options.update:  # the output is kept whole, or else it cannot be read and is refused
        check_writable(output)
    else:
        guard_model(output, named=named)
    inputs = read_latest(models, choice.last, output)
    with locked(output) if options.update else nullcontext():
        if options.update:  # read it under the lock, as another job may have just added to it
            inputs = [item for item in inputs if not item.is_output]
            if Path(output).exists():
                inputs += read_inputs([Path(output)], output)
        combined = combine_all(inputs, options, choice)
        combined.model.save(output)
    return combined


def combine(
    models: Models,
    method: str = "kl",
    components: Size | None = None,
    *,
    output: PathName | None = None,
    last: int | None = None,
    half_life: float | None = None,
    drop_outliers: bool = False,
    alarm_rate: float = ALARM_RATE,
    jobs: int | None = None,
    **settings: Any,
) -> Model:
    """Combine models, model files or folders of them into one model.

    `settings` are the fields of `CombineOptions`, which mirror the options of `shardfuse combine`.
    With `output` the result is also written there, which `update=True` requires.
    """
    options = CombineOptions(method, components, **settings)
    choice = Choice(last, half_life, drop_outliers, alarm_rate)
    with limit_cores(jobs):
        if output is not None:
            return combine_into(output, models, options, choice).model
        if options.update:
            raise UsageError("update=True needs output=, the file to add to")
        return combine_all(read_latest(models, last), options, choice).model
