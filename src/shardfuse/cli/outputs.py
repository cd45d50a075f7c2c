"""Where a command is about to write, and whether it may."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.io.output import write_errors

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(sys.stdin.fileno() if path == "-" else path)  # noqa: PTH116
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def protect_inputs(outputs: Iterable[str], inputs: Iterable[str]) -> None:
    """Refuse an output that is one of the inputs, under any name."""
    given = set(map(_identity, inputs)) - {None}
    for output in outputs:
        if output != "-" and _identity(output) in given:
            raise ShardfuseError(f"{output} is also an input; name another output with -o")


def check_stdin_once(paths: Iterable[str]) -> None:
    if list(paths).count("-") > 1:
        raise UsageError("stdin can be read only once; give - once, and files for the rest")


def _model_name(shard: str) -> str:
    name = Path(Path("stdin" if shard == "-" else shard).name or "shard")
    if name.suffix.lower() in _COMPRESSED:
        name = Path(name.stem)
    return (name.stem if name.suffix[1:2].isalpha() else name.name) + ".json"  # keeps part.001


def plan_models(shards: list[str], output: str | None) -> tuple[str | None, dict[str, str]]:
    """Return the output folder, if there is one, and each shard's model file, sorted by shard."""
    from shardfuse.parallel.workers import is_stream

    if output == "":
        raise UsageError("-o is empty; name a file or a folder")
    folder = None
    if output is not None and output != "-":
        in_folder = len(shards) > 1 or output.endswith(("/", os.sep)) or Path(output).is_dir()
        folder = output if in_folder else None
    targets: dict[str, str] = {}
    writers: dict[str, str] = {}
    for shard in sorted(set(shards)):
        if folder is not None:
            target = str(Path(folder, _model_name(shard)))
        else:
            beside = "-" if is_stream(shard) else str(Path(shard).parent / _model_name(shard))
            target = output or beside
        if (
            target != "-"
            and (other := writers.setdefault(os.path.realpath(target), shard)) != shard
        ):
            raise ShardfuseError(
                f"{other} and {shard} would both be written to {target}; rename one, or fit them "
                "separately with -o"
            )
        targets[shard] = target
    return folder, targets


@contextmanager
def folder_made(folder: str | None) -> Iterator[None]:
    """Create the folder if need be, and take it away again if nothing was put in it."""
    if folder is None or Path(folder).is_dir():
        yield
        return
    if Path(folder).exists():
        raise ShardfuseError(f"{folder} is a file, but -o must name a folder here, or be -")
    with write_errors(folder):
        Path(folder).mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            Path(folder).rmdir()
