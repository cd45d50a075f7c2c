"""Exact distributed EM: each round, only statistics leave a shard."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

from shardfuse.api.loading import as_model
from shardfuse.cores import limit_cores
from shardfuse.errors import ShardfuseError, UsageError, warn
from shardfuse.families.product import Product
from shardfuse.files.options import ReadOptions
from shardfuse.files.output import PathName
from shardfuse.files.shards import identify, read_shard, selection_for
from shardfuse.fitting.em import Schedule, em
from shardfuse.fitting.fit import open_rows
from shardfuse.fitting.sweep import CACHE_BYTES, Step, Sweep
from shardfuse.fusion.align import with_labels
from shardfuse.mixture import Mixture, Record, Shard
from shardfuse.model import BY_CONTENT, Model
from shardfuse.table import Array, Missing, Table
from shardfuse.workers import Workers, open_workers


@dataclass(frozen=True)
class _Facts:
    """What a shard says about itself before the first round."""

    shown: str
    shard: Shard
    labels: Mapping[str, tuple[str, ...]]


def _facts(table: Table) -> _Facts:
    return _Facts(table.name, identify(table), table.labels)


def _open(family: Product, min_rows: int, cache_bytes: int, table: Table) -> Sweep:
    rows = open_rows(table, family, min_rows)
    rows.cache_bytes = cache_bytes
    return rows


def _extent(rows: Sweep) -> tuple[float, Array]:
    return rows.weight, rows.family.step


def _step(mixture: Mixture, rows: Sweep) -> Step:
    return rows.step(mixture)


@dataclass(frozen=True)
class _Shards:
    """Takes EM steps on all shards as if they were one table."""

    workers: Workers
    held: list[Any]
    weights: Sequence[float]

    def step(self, mixture: Mixture, single: bool = False, again: bool = True) -> Step:
        steps = self.workers.ask(partial(_step, mixture), self.held)
        parts = ((s.statistics, s.loglik * w) for s, w in zip(steps, self.weights, strict=True))
        statistics, total = reduce(lambda a, b: tuple(map(add, a, b)), parts)
        return Step(statistics, total / sum(self.weights))


def refine(
    model: Model | PathName,
    shards: Sequence[Any],
    rounds: int = 10,
    *,
    weight_column: str | int | None = None,
    missing: Missing = "model",
    min_rows: int = 3,
    allow_duplicates: bool = False,
    reading: ReadOptions = BY_CONTENT,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Model:
    """Take `rounds` EM steps from `model`, each equal to one on all the shards' rows together."""
    if rounds < 1 or min_rows < 0 or not isinstance(shards, list | tuple) or not shards:
        raise UsageError("refine needs a list of shards, --rounds from 1 and --min-rows from 0")
    given = as_model(model)
    selection = selection_for(given, None if weight_column is None else str(weight_column), missing)
    with limit_cores(jobs), open_workers(scheduler) as workers:
        read = partial(read_shard, selection=selection, options=reading)
        tables = workers.hold(read, shards)
        facts = list(workers.ask(_facts, tables))
        order = _distinct(facts, allow_duplicates)
        start = with_labels(given, [fact.labels for fact in facts])
        opener = partial(_open, start.family, min_rows, 2 * CACHE_BYTES // len(order))
        held = workers.hold(opener, [tables[index] for index in order])
        weights, steps = zip(*workers.ask(_extent, held), strict=True)
        start = replace(start, family=start.family.with_step(*steps))
        run = em(
            _Shards(workers, held, weights), start, Schedule(rounds, 0, min_rows, single=False)
        )
    used = tuple(facts[index].shard for index in order)
    if run.mixture.components < given.components:
        warn(f"{run.mixture.components} component(s) are left with --min-rows {min_rows} rows each")
    record = Record(
        "refine",
        run.mixture.components,
        iterations=rounds,
        unnamed_width=given.record.unnamed_width,
    )
    mixture = run.mixture
    return Model(
        mixture.family,
        mixture.weights,
        mixture.parameters,
        sum(weights),
        used,
        run.statistics,
        None,
        record,
    )


def _distinct(facts: Sequence[_Facts], allow_duplicates: bool) -> list[int]:
    """Return one index for each shard, in an order that the arguments' order does not affect."""
    position = {fact.shard: index for index, fact in enumerate(facts)}
    order = [position[shard] for shard in sorted(position)]
    first: dict[str, _Facts] = {}
    for fact in () if allow_duplicates else map(facts.__getitem__, order):
        if (twin := first.setdefault(fact.shard.fingerprint, fact)) is not fact:
            raise ShardfuseError(
                f"{twin.shown} and {fact.shown} have the same content; leave one out, or pass "
                "--allow-duplicates if they really are two shards"
            )
    return order
