"""Fit several shards in one call, each exactly as it would be fitted alone."""

import os
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from shardfuse.api.fit import Fitter
from shardfuse.api.model import Model
from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.families.base import Family
from shardfuse.mixture.mixture import Size
from shardfuse.parallel.scheduler import open_workers
from shardfuse.parallel.threads import limit_cores
from shardfuse.parallel.workers import or_raise
from shardfuse.progress import report, watching


@dataclass(frozen=True)
class _Named:
    """Rows in memory, and what their shard is to be listed as."""

    rows: Any
    name: str


def _one(fitter: Fitter, shard: Any) -> Model:
    if not isinstance(shard, _Named):
        return fitter(shard)
    try:
        return fitter(shard.rows, shard.name)
    except ShardfuseError as error:
        raise type(error)(f"shard {shard.name!r}: {error}") from None


def _one_of_many(fitter: Fitter, shard: Any) -> Model:
    try:
        with watching(None):
            return _one(fitter, shard)
    except MemoryError:
        name = shard if isinstance(shard, str) else "a shard"
        raise ShardfuseError(
            f"{name}: out of memory; use fewer components, columns or --jobs, or allow more"
        ) from None


def fit_each(
    fitter: Fitter, shards: Sequence[Any], scheduler: str | None = None
) -> Generator[Model | ShardfuseError, None, None]:
    """Yield each shard's model, or the reason that it has none. Close it to stop early."""
    work = partial(_one if len(shards) == 1 else _one_of_many, fitter)
    with open_workers(scheduler) as workers, closing(workers.each(work, shards)) as answers:
        report("shards", 0, len(shards))
        for done, answer in enumerate(answers, 1):
            report("shards", done, len(shards))
            yield answer


def fit_many(
    shards: Any,
    family: str | Family | None = None,
    components: Size | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    **settings: Any,
) -> Any:
    """Return `fit` of each shard, sharing the cores or a Dask cluster among them.

    A list gives a list. A dict, or a data frame's groupby, gives a dict with the same keys, and
    rows in memory are then listed under their key.
    """
    keyed = None
    if isinstance(shards, Mapping) or type(shards).__name__.endswith("GroupBy"):
        keyed = dict(shards if isinstance(shards, Mapping) else iter(shards))
        shards = [
            rows if isinstance(rows, str | os.PathLike) else _Named(rows, _name(key))
            for key, rows in keyed.items()
        ]
    if not isinstance(shards, list | tuple):
        raise UsageError("fit_many needs a list or a dict of shards, or a data frame's groupby")
    fitter = Fitter.of(family, components, **settings)
    with limit_cores(jobs), closing(fit_each(fitter, shards, scheduler)) as answers:
        models = list(or_raise(answers))
    return models if keyed is None else dict(zip(keyed, models, strict=True))


def _name(key: Any) -> str:
    return ",".join(map(str, key)) if isinstance(key, tuple) else str(key)
