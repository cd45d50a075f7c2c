"""How many cores may be used, and the threads that use them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from functools import cache
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from shardfuse.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
STREAM_CORES = 8  # one thread feeds a stream, so more would only hold more of it in memory
BUFFER_NUMBERS = 1024  # numpy copies broadcast rows that are short beside its buffer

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
    import numpy as np

    if jobs is not None and jobs < 1:
        raise UsageError(f"--jobs must be at least 1, not {jobs}")
    limiter = None if _blas_held.get() else _blas().limit(limits=1, user_api="blas")
    granted, held = _granted.set(jobs or core_count()), _blas_held.set(True)
    buffer = np.setbufsize(BUFFER_NUMBERS)
    try:
        yield
    finally:
        np.setbufsize(buffer)
        _granted.reset(granted)
        _blas_held.reset(held)
        if limiter is not None:
            limiter.restore_original_limits()


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `work` of each item, in order. A stream is read only a few items ahead.

    Work that is shared out starts no further threads.
    """
    cores = core_count()
    alone = cores == 1 or (isinstance(items, Sized) and len(items) < 2)
    return map(work, items) if alone else _shared(work, items, cores)


class _Queue(Generic[Item, Result]):
    """Work that any thread may take. A fault is kept for its turn, so the first is reported."""

    def __init__(self, work: Callable[[Item], Result]) -> None:
        self.work, self.own_context = work, _one_core()
        self.waiting: deque[tuple[int, Item]] = deque()
        self.finished: SimpleQueue[tuple[int, Result | Exception]] = SimpleQueue()
        self.early: dict[int, Result | Exception] = {}
        self.helpers: list[Future[None]] = []

    def take_one(self) -> bool:
        try:
            index, item = self.waiting.popleft()
        except IndexError:
            return False
        try:
            self.finished.put((index, self.work(item)))
        except Exception as error:
            self.finished.put((index, error))
        return True

    def take_all(self) -> None:
        while self.take_one():
            pass

    def staff(self, cores: int) -> None:
        self.helpers = [helper for helper in self.helpers if not helper.done()]
        for _ in range(min(cores - 1 - len(self.helpers), len(self.waiting))):
            self.helpers.append(_pool(cores, os.getpid()).submit(_one_core().run, self.take_all))

    def result(self, index: int) -> Result:
        """The caller works too: to wake it for every result would cost a tenth of a short pass."""
        while index not in self.early:
            if self.finished.empty():
                self.own_context.run(self.take_one)
            self.early.update([self.finished.get()])
        if isinstance(result := self.early.pop(index), Exception):
            raise result
        return result


def _shared(work: Callable[[Item], Result], items: Iterable[Item], cores: int) -> Iterator[Result]:
    queue, turns, stream = _Queue(work), deque[int](), not isinstance(items, Sized)
    try:
        for index, item in enumerate(items):
            queue.waiting.append((index, item))
            turns.append(index)
            if stream:
                queue.staff(cores)
                if len(turns) > 2 * min(cores, STREAM_CORES):
                    yield queue.result(turns.popleft())
        queue.staff(cores)
        yield from map(queue.result, turns)
    finally:
        queue.waiting.clear()


def in_background(work: Callable[[], Result]) -> Callable[[], Result]:
    """Start `work` if there is a core to spare; the function returned waits for its result."""
    cores = core_count()
    return work if cores == 1 else _pool(cores, os.getpid()).submit(_one_core().run, work).result


def _one_core() -> Context:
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
