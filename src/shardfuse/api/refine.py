"""Exact distributed EM: each round, only statistics leave a shard."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

from shardfuse.api.loading import as_model
from shardfuse.api.model import BY_CONTENT, Model
from shardfuse.engine.dataset import CACHE_BYTES, Step, Sweep
from shardfuse.engine.em import Schedule, em
from shardfuse.errors import ShardfuseError, UsageError, warn
from shardfuse.families.product import Product
from shardfuse.fitting.fit import open_rows
from shardfuse.io.fingerprint import identify
from shardfuse.io.output import PathName
from shardfuse.io.shards import read_shard, selection_for
from shardfuse.io.tables.options import ReadOptions
from shardfuse.mixture.alignment import with_labels
from shardfuse.mixture.fitted import Record
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.provenance import refuse_duplicates
from shardfuse.mixture.shard import Shard
from shardfuse.parallel.scheduler import open_workers
from shardfuse.parallel.threads import limit_cores
from shardfuse.parallel.workers import Workers
from shardfuse.table import Array, Missing, Selection


@dataclass(frozen=True)
class _Facts:
    """What a shard says about itself before the first round."""

    shown: str
    shard: Shard
    labels: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class _Opening:
    """How every shard is to be made ready for passes."""

    family: Product
    min_rows: int
    cache_bytes: int


class _Site:
    """One shard, parsed once and kept wherever it was read."""

    def __init__(self, selection: Selection, reading: ReadOptions, source: Any) -> None:
        self.table = read_shard(source, selection, reading)
        self.shard = identify(self.table)
        self._rows: Sweep | None = None

    def facts(self) -> _Facts:
        return _Facts(self.table.name, self.shard, self.table.labels)

    def rows(self, opening: _Opening) -> Sweep:
        if self._rows is None:
            self._rows = open_rows(self.table, opening.family, opening.min_rows)
            self._rows.cache_bytes = opening.cache_bytes
        return self._rows


def _extent(opening: _Opening, site: _Site) -> tuple[float, Array]:
    rows = site.rows(opening)
    return rows.weight, rows.family.step


def _step(opening: _Opening, mixture: Mixture, site: _Site) -> tuple[Shard, Step]:
    return site.shard, site.rows(opening).step(mixture)


@dataclass(frozen=True)
class _Shards:
    """Takes EM steps on all shards as if they were one table."""

    workers: Workers
    held: list[Any]
    opening: _Opening
    shards: Sequence[Shard]
    weights: Sequence[float]

    def step(self, mixture: Mixture, single: bool = False, again: bool = True) -> Step:
        statistics, total = reduce(lambda a, b: tuple(map(add, a, b)), self._parts(mixture))
        return Step(statistics, total / sum(self.weights))

    def _parts(self, mixture: Mixture) -> Iterator[tuple[Any, ...]]:
        answers = self.workers.ask(partial(_step, self.opening, mixture), self.held)
        for (shard, step), first, weight in zip(answers, self.shards, self.weights, strict=True):
            if shard != first:  # it was read again, as its worker died
                raise ShardfuseError(f"{first.name} changed during the run; run refine again")
            yield step.statistics, step.loglik * weight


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
        sites = workers.hold(partial(_Site, selection, reading), shards)
        facts = list(workers.ask(_Site.facts, sites))
        order = _distinct(facts, allow_duplicates)
        held, used = [sites[index] for index in order], tuple(facts[index].shard for index in order)
        start = with_labels(given, [facts[index].labels for index in order])
        opening = _Opening(start.family, min_rows, 2 * CACHE_BYTES // len(order))
        weights, steps = zip(*workers.ask(partial(_extent, opening), held), strict=True)
        start = replace(start, family=replace(start.family.with_step(*steps), measured=True))
        together = _Shards(workers, held, opening, used, weights)
        run = em(together, start, Schedule(rounds, 0, min_rows, single=False))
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
    if not allow_duplicates:
        refuse_duplicates([(facts[index].shown, [facts[index].shard]) for index in order])
    return order
