"""The interface of all workers, and the simplest of them."""

import os
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardfuse.errors import ShardfuseError, ShardfuseWarning

Work = Callable[[Any], Any]

spare_memory: ContextVar[float] = ContextVar("spare_memory", default=float("inf"))  # bytes


def check_mappable(name: str, size: int) -> None:
    """Refuse to map more bytes than a Dask worker has left, since Dask counts mapped pages."""
    if size > (spare := spare_memory.get()):
        raise ShardfuseError(
            f"{name} takes {size / 1e6:,.0f} MB, but its Dask worker, which counts mapped files as "
            f"memory, has {max(spare, 0) / 1e6:,.0f} MB left; start the workers with a higher "
            "--memory-limit, or with 0"
        )


def is_stream(shard: Any) -> bool:
    """Whether this path can be read only once, or only by this process."""
    if not isinstance(shard, str | os.PathLike):
        return False
    path = Path(shard)
    own = os.fspath(shard) == "-" or str(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return own or (os.path.exists(path) and not (path.is_file() or path.is_dir()))  # noqa: PTH110


def attempt(work: Work, item: Any) -> Any:
    """Return the answer, or the refusal in its place: one bad shard need not stop the others."""
    try:
        return work(item)
    except ShardfuseError as error:
        return type(error)(str(error))  # its traceback would hold on to the rows


def or_raise(answers: Iterable[Any]) -> Iterator[Any]:
    for answer in answers:
        if isinstance(answer, ShardfuseError):
            raise answer
        yield answer


@dataclass(frozen=True)
class RemoteResult:
    """An attempt in another process, and what it warned of."""

    value: Any
    warned: list[Warning]

    @classmethod
    def of(cls, work: Work, item: Any) -> "RemoteResult":
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ShardfuseWarning)
            value = attempt(work, item)
        return cls(value, [entry.category(str(entry.message)) for entry in caught])

    def answer(self) -> Any:
        """Repeat the warnings in this process."""
        for warning in self.warned:
            warnings.warn(warning, stacklevel=1)
        return self.value


class Workers:
    """Runs work in this process, one shard after another, each on all cores."""

    def each(self, work: Work, shards: Sequence[Any]) -> Generator[Any, None, None]:
        """Attempt `work` on each shard, and bring the answers or refusals here, in order."""
        return (attempt(work, shard) for shard in shards)

    def hold(self, work: Work, shards: Sequence[Any]) -> list[Any]:
        """Apply `work` to each shard, and leave the results where they were made."""
        return list(map(work, shards))

    def ask(self, work: Work, held: Sequence[Any]) -> Iterator[Any]:
        """Apply `work` to each held result, and bring the answers here, in order."""
        return map(work, held)
