"""Where work on shards runs. The same functions go to this process, to others or to Dask."""

from collections.abc import Iterator
from contextlib import contextmanager

from shardfuse.parallel.processes import LocalWorkers
from shardfuse.parallel.workers import Workers


@contextmanager
def open_workers(scheduler: str | None) -> Iterator[Workers]:
    if scheduler is None:
        yield LocalWorkers()
        return
    from shardfuse.parallel.cluster import connect

    with connect(scheduler) as cluster:
        yield cluster
