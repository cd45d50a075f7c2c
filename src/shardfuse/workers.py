"""Where work on shards runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class Workers:
    """Runs work in this process, one shard after another, each on all cores."""

    def hold(self, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Apply `work` to each item, and leave the results where they were made."""
        return list(map(work, items))

    def ask(self, work: Callable[[Any], Any], held: Sequence[Any]) -> Iterator[Any]:
        """Apply `work` to each held result, and bring the answers here, in order."""
        return map(work, held)


@contextmanager
def open_workers(scheduler: str | None) -> Iterator[Workers]:
    yield Workers()
