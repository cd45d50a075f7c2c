"""This machine's cores. Small shards keep only one thread busy, so many go to processes."""

import math
import os
import signal
import threading
import time
import warnings
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

from shardfuse.errors import ShardfuseError
from shardfuse.parallel.threads import core_count, limit_cores
from shardfuse.parallel.workers import RemoteResult, Work, Workers, attempt, is_stream

START_SECONDS = 0.8  # to import joblib, and for new processes to import the rest


class LocalWorkers(Workers):
    def each(self, work: Work, shards: Sequence[Any]) -> Generator[Any, None, None]:
        """Begin in this process, and hand over the rest once the pace shows that it pays."""
        movable = all(isinstance(s, str | os.PathLike) and not is_stream(s) for s in shards)
        wall = busy = 0.0
        for done, shard in enumerate(shards, 1):
            began = time.perf_counter(), time.process_time()
            answer = attempt(work, shard)
            if done > 1:  # the first also paid for imports
                wall += time.perf_counter() - began[0]
                busy += time.process_time() - began[1]
            yield answer
            left = len(shards) - done
            if movable and done > 1 and processes_pay(left, None, wall, busy, done - 1):
                yield from _in_processes(work, shards[done:], core_count())
                return


def processes_pay(left: int, cores: int | None, wall: float, busy: float, timed: int) -> bool:
    """Judge from the wall and CPU seconds that `timed` shards took on this process's threads."""
    if left * wall / timed <= START_SECONDS:  # settled without the cost of counting the cores
        return False
    cores = cores or core_count()
    if (processes := min(cores, left)) < 2:
        return False
    each = max(wall, busy / (cores // processes)) / timed
    return START_SECONDS + math.ceil(left / processes) * each < left * wall / timed


def _in_processes(work: Work, shards: Sequence[Any], cores: int) -> Iterator[Any]:
    from concurrent.futures import BrokenExecutor

    from joblib import Parallel, delayed, parallel_config

    processes = min(cores, len(shards))
    threads, folder = cores // processes, Path.cwd()
    calls = (delayed(_run)(work, shard, threads, folder) for shard in shards)
    outcomes = None
    try:
        with parallel_config("loky", inner_max_num_threads=threads):
            outcomes = Parallel(
                processes,
                return_as="generator",
                max_nbytes=None,
                initializer=_end_with,
                initargs=(os.getpid(),),
            )(calls)
        for outcome in outcomes:
            yield outcome.answer()
    except BrokenExecutor:
        raise ShardfuseError(
            "a worker process was killed, perhaps for lack of memory; lower --jobs"
        ) from None
    finally:
        if outcomes is not None:
            with warnings.catch_warnings(action="ignore"):  # of the tasks that it cancels
                outcomes.close()


def _run(work: Work, shard: Any, threads: int, folder: Path) -> RemoteResult:
    os.chdir(folder)  # a process may be left from an earlier call
    with limit_cores(threads):
        return RemoteResult.of(work, shard)


def _end_with(parent: int) -> None:
    """Leave Ctrl-C to the parent, and leave no orphan even when it is killed outright."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
