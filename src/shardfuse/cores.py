"""How many cores may be used, and the threads that use them."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

from shardfuse.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

_granted: ContextVar[int | None] = ContextVar("cores", default=None)
_blas_held: ContextVar[bool] = ContextVar("blas_held", default=False)


def core_count() -> int:
    """Return `jobs` if one is in force, else the lowest thread variable, else every core."""
    if granted := _granted.get():
        return granted
    affinity = getattr(os, "sched_getaffinity", None)
    available = len(affinity(0)) if affinity else os.cpu_count() or 1
    values = (os.environ.get(name, "").split(",")[0].strip() for name in THREAD_VARIABLES)
    return min([available, *(int(value) for value in values if value.isdigit() and int(value))])


@contextmanager
def limit_cores(jobs: int | None = None) -> Iterator[None]:
    """Spend at most `jobs` cores, on our own threads.

    BLAS gets one thread: it is faster on cache-sized chunks, and results then do not depend on
    the number of cores.
    """
    if jobs is not None and jobs < 1:
        raise UsageError(f"--jobs must be at least 1, not {jobs}")
    limiter = None if _blas_held.get() else _blas().limit(limits=1, user_api="blas")
    granted, held = _granted.set(jobs or core_count()), _blas_held.set(True)
    try:
        yield
    finally:
        _granted.reset(granted)
        _blas_held.reset(held)
        if limiter is not None:
            limiter.restore_original_limits()


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield `work` of each item, in order. Work that is shared out starts no further threads."""
    cores = core_count()
    return map(work, items) if cores == 1 or len(items) < 2 else _shared(work, items, cores)


def _shared(work: Callable[[Item], Result], items: Sequence[Item], cores: int) -> Iterator[Result]:
    """The caller works too: waking a thread for every result would cost a tenth of a short pass."""
    waiting, done = deque(enumerate(items)), dict[int, Result]()

    def take_one() -> bool:
        try:
            index, item = waiting.popleft()
        except IndexError:
            return False
        done[index] = work(item)
        return True

    def take_all() -> None:
        while take_one():
            pass

    pool, own = _pool(cores, os.getpid()), _on_one_core()
    helpers = [pool.submit(_on_one_core().run, take_all) for _ in range(min(cores, len(items)) - 1)]
    try:
        for index in range(len(items)):
            while index not in done:
                if not own.run(take_one) and not (helper := helpers.pop()).cancel():
                    helper.result()
            yield done.pop(index)
    finally:
        waiting.clear()


def in_background(work: Callable[[], Result]) -> Callable[[], Result]:
    """Start `work` if there is a core to spare; the function returned waits for its result."""
    cores = core_count()
    return work if cores == 1 else _pool(cores, os.getpid()).submit(_on_one_core().run, work).result


def _on_one_core() -> Context:
    context = copy_context()
    context.run(_granted.set, 1)
    return context


@cache
def _pool(cores: int, process: int) -> ThreadPoolExecutor:
    """The threads beside the caller's. Keyed by process, as they do not survive a fork."""
    return ThreadPoolExecutor(cores - 1)


@cache
def _blas() -> Any:
    import numpy as np
    from threadpoolctl import ThreadpoolController

    # Once glibc has freed a block this large it reuses smaller ones, instead of mapping fresh
    # pages for every chunk's temporaries.
    np.empty(30 * 2**20, dtype=np.uint8)
    return ThreadpoolController()
