"""Fit several shards in one call, each exactly as it would be fitted alone."""

from collections.abc import Generator, Sequence
from contextlib import closing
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


def _one_of_many(fitter: Fitter, shard: Any) -> Model:
    try:
        with watching(None):
            return fitter(shard)
    except MemoryError:
        name = shard if isinstance(shard, str) else "a shard"
        raise ShardfuseError(
            f"{name}: out of memory; use fewer components, columns or --jobs, or allow more"
        ) from None


def fit_each(
    fitter: Fitter, shards: Sequence[Any], scheduler: str | None = None
) -> Generator[Model | ShardfuseError, None, None]:
    """Yield each shard's model, or the reason that it has none. Close it to stop early."""
    work = fitter if len(shards) == 1 else partial(_one_of_many, fitter)
    with open_workers(scheduler) as workers, closing(workers.each(work, shards)) as answers:
        report("shards", 0, len(shards))
        for done, answer in enumerate(answers, 1):
            report("shards", done, len(shards))
            yield answer


def fit_many(
    shards: Sequence[Any],
    family: str | Family | None = None,
    components: Size | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    **settings: Any,
) -> list[Model]:
    """Return `fit` of each shard, sharing the cores or a Dask cluster among them."""
    if not isinstance(shards, list | tuple):
        raise UsageError("fit_many needs a list of shards")
    fitter = Fitter.of(family, components, **settings)
    with limit_cores(jobs), closing(fit_each(fitter, shards, scheduler)) as answers:
        return list(or_raise(answers))
