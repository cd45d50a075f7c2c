"""How many cores may be used, and the threads that use them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import chain, islice
from typing import NamedTuple, TypeVar

from shardfuse.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
STREAM_CORES = 8  # one thread feeds a stream, so more would only hold more of it in memory
BUFFER_NUMBERS = 1024  # numpy copies broadcast rows that are short beside its buffer


class _CoreLimit(NamedTuple):
    """What was asked for. The machine's own cores are counted only once there is work to share."""

    jobs: int | None
    variables: tuple[int, ...] = ()


_limit: ContextVar[_CoreLimit | None] = ContextVar("limit", default=None)


def _current_limit() -> _CoreLimit:
    values = (os.environ.get(name, "").split(",")[0].strip() for name in THREAD_VARIABLES)
    return _limit.get() or _CoreLimit(None, tuple(int(v) for v in values if v.isdigit() and int(v)))


@cache
def _machine_cores() -> int:
    from joblib import cpu_count  # which respects affinity and a container's CPU quota

    return cpu_count()


def core_count() -> int:
    """Return `jobs` if it is set, or else the machine's cores, up to the lowest thread variable."""
    limit = _current_limit()
    return limit.jobs or min([_machine_cores(), *limit.variables])


@contextmanager
def grant_cores(jobs: int | None) -> Iterator[None]:
    """Fix what `core_count` returns, whatever happens to the thread variables meanwhile."""
    if jobs is not None and jobs < 1:
        raise UsageError(f"--jobs must be at least 1, not {jobs}")
    token = _limit.set(_CoreLimit(jobs) if jobs else _current_limit())
    try:
        yield
    finally:
        _limit.reset(token)


@contextmanager
def limit_cores(jobs: int | None = None) -> Iterator[None]:
    """Spend at most `jobs` cores, on our own threads.

    BLAS gets one thread: it is faster on cache-sized chunks, and results then do not depend on
    the number of cores.
    """
    import numpy as np

    from shardfuse.parallel.blas import single_threaded_blas

    _reuse_freed_memory()
    with grant_cores(jobs), single_threaded_blas(), np.errstate():  # which restores the buffer
        np.setbufsize(BUFFER_NUMBERS)
        yield


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `work` of each item, in order. A stream is read only a few items ahead.

    Work that is shared out starts no further threads.
    """
    rest = iter(items)
    first = list(islice(rest, 2))
    if len(first) < 2 or (cores := core_count()) == 1:
        yield from map(work, chain(first, rest))
        return
    ahead = 2 * (max(cores, 32) if isinstance(items, Sized) else min(cores, STREAM_CORES))
    pool, futures = _pool(cores, os.getpid()), deque[Future[Result]]()
    try:
        for item in chain(first, rest):
            futures.append(pool.submit(copy_context().run, _on_one_core, work, item))
            if len(futures) > ahead:
                yield futures.popleft().result()
        futures[-1].exception()  # waking for each result in turn would slow a short pass
        while futures:
            yield futures.popleft().result()
    finally:
        for future in futures:
            future.cancel()


def in_background(work: Callable[[], Result]) -> Callable[[], Result]:
    """Start `work`, unless only one core is allowed. The function returned waits for its result."""
    limit = _current_limit()
    if limit.jobs == 1 or 1 in limit.variables:
        return work
    return _pool(1, os.getpid()).submit(copy_context().run, _on_one_core, work).result


def _on_one_core(work: Callable[..., Result], *args: object) -> Result:
    _limit.set(_CoreLimit(1))
    return work(*args)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, as threads do not survive a fork."""
    from shardfuse.parallel.blas import limit_this_thread

    return ThreadPoolExecutor(threads, initializer=limit_this_thread)


@cache
def _reuse_freed_memory() -> None:
    """Once glibc has freed a large block it reuses smaller ones, instead of mapping fresh pages."""
    import numpy as np

    np.empty(30 * 2**20, dtype=np.uint8)
