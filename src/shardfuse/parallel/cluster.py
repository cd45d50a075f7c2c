"""A Dask cluster. Workers read the shards, and rows never cross the network."""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.parallel.threads import limit_cores
from shardfuse.parallel.workers import (
    RemoteResult,
    Work,
    Workers,
    is_stream,
    or_raise,
    spare_memory,
)

try:
    from distributed import Client, KilledWorker, get_worker, wait
except ImportError:
    raise ShardfuseError("--scheduler needs Dask; install shardfuse with its dask extra") from None

CONNECT_SECONDS = 5
POLL_SECONDS = 0.5
FETCH_SECONDS = 30
IDLE_SECONDS = 10  # with no worker that takes tasks, before giving up

# Warnings and BLAS settings belong to a whole process, so its tasks take turns on all its threads.
_turn = threading.Lock()


def _run(work: Work, item: Any) -> RemoteResult:
    worker = get_worker()
    with _turn, limit_cores(worker.state.nthreads):
        limit, token = worker.memory_manager.memory_limit, None
        if limit and (share := worker.memory_manager.memory_pause_fraction):
            token = spare_memory.set(share * limit - worker.monitor.get_process_memory())
        try:
            return RemoteResult.of(work, item)
        finally:
            if token is not None:
                spare_memory.reset(token)


def _read(work: Work, path: str) -> RemoteResult:
    if os.access(path, os.R_OK):
        return _run(work, path)
    error = ShardfuseError(
        f"worker {get_worker().address} cannot read {path}; every worker must see each shard at "
        "that path, as on a shared file system"
    )
    return RemoteResult(error, [])


class _Held:
    """A result on a worker. If Dask moves or spills it, only the way to make it again goes."""

    def __init__(self, work: Work, path: str) -> None:
        self.work, self.path = work, path
        self.made: RemoteResult | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Held, (self.work, self.path)

    def result(self) -> RemoteResult:
        self.made = self.made or _read(self.work, self.path)
        return self.made


def _hold(work: Work, path: str) -> _Held:
    held = _Held(work, path)
    held.result()
    return held


def _ask(work: Work, held: _Held) -> RemoteResult:
    made = held.result()
    if isinstance(made.value, ShardfuseError):
        return made
    held.made = replace(made, warned=[])
    answer = _run(work, made.value)
    return replace(answer, warned=made.warned + answer.warned)


class Cluster(Workers):
    def __init__(self, client: Any) -> None:
        self.client = client
        self.last_running = time.monotonic()

    def each(self, work: Work, shards: Sequence[Any]) -> Generator[Any, None, None]:
        futures = self._map(partial(_read, work), shards)
        while futures:
            future = futures.pop(0)  # dropped once it is read, which frees the worker's memory
            self._wait([future])
            yield _result(future).answer()

    def hold(self, work: Work, shards: Sequence[Any]) -> list[Any]:
        return self._map(partial(_hold, work), shards)

    def ask(self, work: Work, held: Sequence[Any]) -> Iterator[Any]:
        """Tie each task to its shard's worker, since a stolen one would parse the shard again."""
        answers: dict[int, RemoteResult] = {}
        while left := [index for index in range(len(held)) if index not in answers]:
            answers |= self._try(work, {index: held[index] for index in left})
        return or_raise(answers[index].answer() for index in range(len(held)))

    def _try(self, work: Work, held: dict[int, Any]) -> dict[int, RemoteResult]:
        """Return the answers of the workers that survive. Dask makes a lost shard again."""
        self._wait(list(held.values()))
        homes = self.client.who_has(list(held.values()))
        sent = {}
        for index, shard in held.items():
            if shard.status in ("error", "cancelled"):
                _result(shard)
            if home := homes.get(shard.key):
                future = self.client.submit(_ask, work, shard, workers=home[:1], pure=False)
                sent[index] = future, home[0]
        answers: dict[int, RemoteResult] = {}
        self.last_running = time.monotonic()
        while sent:
            with suppress(TimeoutError):
                wait([future for future, _ in sent.values()], POLL_SECONDS)
            if done := {index: future for index, (future, _) in sent.items() if future.done()}:
                with suppress(TimeoutError):  # an answer can die with its worker, unfetched
                    answers |= self._fetch(done)
            sent = {index: pair for index, pair in sent.items() if index not in answers}
            alive = self._live_workers({home for _, home in sent.values()}) if sent else {}
            sent = {index: pair for index, pair in sent.items() if pair[1] in alive}
        return answers

    def _fetch(self, futures: dict[int, Any]) -> dict[int, RemoteResult]:
        for future in futures.values():
            if future.status != "finished":
                _result(future, FETCH_SECONDS)
        gather = partial(self.client.gather, asynchronous=True)
        return self.client.sync(gather, futures, callback_timeout=FETCH_SECONDS)

    def _map(self, task: Callable[[str], Any], shards: Sequence[Any]) -> list[Any]:
        if not all(isinstance(s, str | os.PathLike) and not is_stream(s) for s in shards):
            raise UsageError("with --scheduler the workers read the shards, so each must be a file")
        paths = [str(Path(shard).absolute()) for shard in shards]
        return self.client.map(task, paths, key="shardfuse", pure=False)

    def _wait(self, futures: list[Any]) -> None:
        self.last_running = time.monotonic()
        while not all(future.done() for future in futures):
            with suppress(TimeoutError):
                wait(futures, POLL_SECONDS)
                return
            self._live_workers()

    def _live_workers(self, needed: set[str] | None = None) -> dict[str, Any]:
        """Return all workers, or give up if the `needed` ones have long been gone or paused."""
        alive = self.client.scheduler_info(n_workers=-1)["workers"]
        useful = [info for address, info in alive.items() if needed is None or address in needed]
        busy = any(info["metrics"].get("task_counts", {}).get("executing") for info in useful)
        if busy or any(info["status"] != "paused" for info in useful) or (needed and not useful):
            self.last_running = time.monotonic()
        elif time.monotonic() - self.last_running > IDLE_SECONDS:
            raise ShardfuseError(
                "Dask has paused the workers for lack of memory; start them with a higher "
                "--memory-limit, or with 0"
                if useful
                else "the cluster has no workers; start some with `dask worker`"
            )
        return alive


def _result(future: Any, timeout: float | None = None) -> Any:
    try:
        return future.result(timeout)
    except (MemoryError, TimeoutError, CancelledError):
        raise
    except KilledWorker:
        raise ShardfuseError(
            "one shard killed several workers in turn; give the workers more memory"
        ) from None
    except Exception as error:
        raise ShardfuseError(
            f"the cluster failed with {error!r}; check that the scheduler and every worker have "
            "this version of shardfuse"
        ) from error


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    if not address.strip():
        raise UsageError("--scheduler needs an address, such as tcp://127.0.0.1:8786")
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ShardfuseError(
            f"cannot reach a Dask scheduler at {address} ({error}); check the address, and that "
            "`dask scheduler` is running"
        ) from None
    try:
        with client.as_current():
            yield Cluster(client)
    except BrokenPipeError:
        raise
    except Exception as error:
        if client.status == "running" and not isinstance(error, CancelledError | OSError):
            raise
        raise ShardfuseError(
            f"lost the Dask scheduler at {address}; run again once it is back"
        ) from error
    finally:
        with suppress(Exception):
            client.close(CONNECT_SECONDS)
