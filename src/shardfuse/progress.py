"""Lets long work tell whoever is watching how far it has come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Watcher = Callable[[str, int, int | None], None]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def report(stage: str, done: int, total: int | None = None) -> None:
    if watcher := _watcher.get():
        watcher(stage, done, total)


@contextmanager
def watching(watcher: Watcher | None) -> Iterator[None]:
    """Call `watcher(stage, done, total)` as work goes on; None silences an inner task."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)
