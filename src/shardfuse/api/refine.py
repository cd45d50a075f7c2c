"""Exact distributed EM: each round, only statistics leave a shard."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add, attrgetter
from typing import Any

from shardfuse.api.loading import as_model
from shardfuse.api.model import BY_CONTENT, Model
from shardfuse.api.remembered import read_for_fit, selection_as_fitted, with_options
from shardfuse.engine.chunks import CACHE_BYTES
from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import Expectation, e_step
from shardfuse.engine.em import Schedule, em, learning_unknown
from shardfuse.errors import ShardfuseError, UsageError, warn
from shardfuse.families.product import Product
from shardfuse.fitting.preparation import prepare, without_wild_rows
from shardfuse.io.fingerprint import identify
from shardfuse.io.output import PathName
from shardfuse.io.tables.options import ReadOptions
from shardfuse.mixture.alignment import aligned, as_start, with_labels
from shardfuse.mixture.fitted import Fitted, Record
from shardfuse.mixture.latent import Latent
from shardfuse.mixture.mixture import Mixture, Size
from shardfuse.mixture.profile import Profile
from shardfuse.mixture.provenance import refuse_duplicates
from shardfuse.mixture.shard import Shard
from shardfuse.parallel.scheduler import open_workers
from shardfuse.parallel.threads import limit_cores
from shardfuse.parallel.workers import Workers
from shardfuse.privacy import MIN_ROWS, auto
from shardfuse.privacy.gate import refuse_small_shard, release_run
from shardfuse.privacy.labels import with_family, with_rare_labels_pooled
from shardfuse.table import Array, Missing, Selection


@dataclass(frozen=True)
class _Facts:
    """What a shard says about itself before the first round."""

    shown: str
    shard: Shard
    labels: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class _Preparation:
    """How every shard is to be made ready for passes."""

    start: Mixture  # over every label of every shard
    family: Product  # in which rare labels are pooled, once they are known
    size: Size  # as the model was asked for; a fit of one component keeps its wild rows
    min_rows: int
    cache_bytes: int
    rare_states: list[Array] | None = None  # of an `auto` model, once they are known


class _Site:
    """One shard, parsed once and kept wherever it was read."""

    def __init__(self, selection: Selection, reading: ReadOptions, source: Any) -> None:
        self.table = read_for_fit(source, selection, reading)
        self.shard = identify(self.table)
        self._data: Dataset | None = None
        self._has_rare_states = True

    def facts(self) -> _Facts:
        return _Facts(self.table.name, self.shard, self.table.labels)

    def dataset(self, how: _Preparation) -> Dataset:
        if self._data is None:
            data = prepare(self.table, how.start.family, how.min_rows)
            if data.family.mixed:
                data = auto.latent_dataset(data, 0)
            elif how.size != 1:
                data = without_wild_rows(data, how.min_rows, how.start)
            refuse_small_shard(data, how.min_rows)
            self._data = replace(data, cache_bytes=how.cache_bytes)
        if not how.family.mixed:
            self._data = with_family(self._data, how.family)
        elif how.rare_states is not None and self._has_rare_states:
            self._data, self._has_rare_states = (
                auto.without_states(self._data, how.rare_states),
                False,
            )
        return self._data


def _resolutions(data: Dataset) -> list[Array]:
    return [data.family.resolution]


def _measure(how: _Preparation, measure: Callable[[Dataset], Any], site: _Site) -> Any:
    return measure(site.dataset(how))


def _e_step(how: _Preparation, mixture: Mixture, site: _Site) -> tuple[Shard, Expectation]:
    return site.shard, e_step(site.dataset(how), mixture)


@dataclass(frozen=True)
class _DistributedEStep:
    """Takes the E-step on all shards as if they were one table."""

    workers: Workers
    held: list[Any]
    how: _Preparation
    shards: Sequence[Shard]
    weights: Sequence[float]

    def __call__(self, mixture: Mixture, single: bool) -> Expectation:
        statistics, total = reduce(lambda a, b: tuple(map(add, a, b)), self._parts(mixture))
        return Expectation(statistics, total / sum(self.weights))

    def over_sites(self, measure: Callable[[Dataset], Any]) -> Any:
        return reduce(add, self.workers.ask(partial(_measure, self.how, measure), self.held))

    def _parts(self, mixture: Mixture) -> Iterator[tuple[Any, ...]]:
        answers = self.workers.ask(partial(_e_step, self.how, mixture), self.held)
        for (shard, result), first, weight in zip(answers, self.shards, self.weights, strict=True):
            if shard != first:  # it was read again, as its worker died
                raise ShardfuseError(f"{first.name} changed during the run; run refine again")
            yield result.statistics, result.loglik * weight


def _rounds(step: _DistributedEStep, given: Model, rounds: int) -> Fitted:
    min_rows = step.how.min_rows
    family = step.how.family.with_resolution(*step.over_sites(_resolutions))
    family = with_rare_labels_pooled(step.over_sites, family, min_rows)
    step = replace(step, how=replace(step.how, family=family))
    start = replace(aligned(given, family), parameters=as_start(given, family).parameters)
    run = em(learning_unknown(step, start), start, Schedule(rounds, 0, min_rows, single=False))
    return release_run(step.over_sites, run, sum(step.weights), min_rows)


def _rounds_of_auto(step: _DistributedEStep, given: Model, rounds: int) -> Fitted:
    """The codings stay as they are, and EM runs on the latent columns."""
    latent, min_rows = Latent(step.how.family), step.how.min_rows
    auto.check_start(given, min_rows)
    step = replace(
        step, how=replace(step.how, rare_states=auto.rare_states(step.over_sites, min_rows))
    )
    schedule = Schedule(rounds, 0, min_rows, single=False, m_step=latent.m_step)
    run = em(step, latent.mixture(step.how.start), schedule)
    return auto.release_latent(
        step.over_sites, latent, run, sum(step.weights), min_rows, sort=False
    )


def refine(
    model: Model | PathName,
    shards: Sequence[Any],
    rounds: int = 10,
    *,
    weight_column: str | int | None = None,
    id_column: str | int | None = None,
    missing: Missing | None = None,
    min_rows: int = MIN_ROWS,
    allow_duplicates: bool = False,
    reading: ReadOptions = BY_CONTENT,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Model:
    """Take `rounds` EM steps from `model`, each equal to one on all the shards' rows together.

    `weight_column`, `id_column` and `missing` default to those that the model was fitted with.
    """
    if rounds < 1 or min_rows < 0 or not isinstance(shards, list | tuple) or not shards:
        raise UsageError("refine needs a list of shards, --rounds from 1 and --min-rows from 0")
    given = as_model(model)
    selection = selection_as_fitted(given, weight_column, missing, id_column)
    size: Size = "auto" if given.record.asked == "auto" else given.components
    with limit_cores(jobs), open_workers(scheduler) as workers:
        sites = workers.hold(partial(_Site, selection, reading), shards)
        facts = list(workers.ask(_Site.facts, sites))
        order = _distinct(facts, allow_duplicates)
        held, used = [sites[index] for index in order], tuple(facts[index].shard for index in order)
        family = with_labels(given.family, [facts[index].labels for index in order])
        how = _Preparation(
            as_start(given, family), family, size, min_rows, 2 * CACHE_BYTES // len(order)
        )
        rounds_of = _rounds_of_auto if family.mixed else _rounds
        weights = list(workers.ask(partial(_measure, how, attrgetter("weight")), held))
        fitted = rounds_of(_DistributedEStep(workers, held, how, used, weights), given, rounds)
    if fitted.components < given.components:
        warn(f"{fitted.components} component(s) are left with --min-rows {min_rows} rows each")
    record = Record(
        "refine",
        size if size == "auto" else fitted.components,
        iterations=rounds,
        unnamed_width=given.record.unnamed_width,
    )
    scores = None if given.profile is None else given.profile.scores
    fitted = replace(
        fitted, shards=used, record=record, profile=Profile(scores=scores) if scores else None
    )
    return Model.of(with_options(fitted, selection, reading))


def _distinct(facts: Sequence[_Facts], allow_duplicates: bool) -> list[int]:
    """Return one index for each shard, in an order that the arguments' order does not affect."""
    position = {fact.shard: index for index, fact in enumerate(facts)}
    order = [position[shard] for shard in sorted(position)]
    if not allow_duplicates:
        refuse_duplicates([(facts[index].shown, [facts[index].shard]) for index in order])
    return order
