"""Where a command is about to write, and whether it may."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.io.output import write_errors
from shardfuse.io.parquet_folders import (
    IGNORED_PREFIXES,
    PARQUET_SUFFIXES,
    enclosing_folders,
    holds_parquet,
)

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


def _model_name(shard: Path) -> str:
    """Return shard.json for shard.csv.gz or the folder shard.parquet, and keep part.001 whole."""
    name = Path(shard.name or "shard")
    if shard.is_dir():
        return (name.stem if name.suffix.lower() in PARQUET_SUFFIXES else name.name) + ".json"
    if name.suffix.lower() in _COMPRESSED:
        name = Path(name.stem)
    return (name.stem if name.suffix[1:2].isalpha() else name.name) + ".json"


def _default_output(shard: str, data_set: Path | None) -> Path:
    """Return a path beside the shard or, for a part of a Parquet data set, beside that."""
    path = _absolute(shard)
    if data_set is None:
        given = Path(shard)
        return (given if given.name == path.name else path).parent / _model_name(path)
    # The parts' own names may all be the same, so their partitions go into the model's.
    name = ".".join([*path.relative_to(data_set).parent.parts, _model_name(path)])
    return data_set.parent / Path(_model_name(data_set)).with_suffix(".models") / name


def _absolute(path: str) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would rename a link)


def _keep_out_of(data_set: Path, target: str) -> None:
    """Refuse a model inside a Parquet data set, unless its readers would skip it."""
    path, root = Path(os.path.realpath(target)), data_set.resolve()
    if target != "-" and path.is_relative_to(root):
        names = path.relative_to(root).parts
        if not any(name.startswith(IGNORED_PREFIXES) for name in names):
            raise ShardfuseError(
                f"{target} would make the Parquet data set {data_set} unreadable; choose an "
                "output outside it, or a folder whose name starts with _"
            )


def plan_models(shards: list[str], output: str | None) -> tuple[list[str], dict[str, str]]:
    """Return the folders that may have to be made, and each shard's model file, sorted by shard."""
    from shardfuse.parallel.workers import is_stream

    if output == "":
        raise UsageError("-o is empty; name a file or a folder")
    folder = None
    if output is not None and output != "-":
        in_folder = len(shards) > 1 or output.endswith(("/", os.sep)) or Path(output).is_dir()
        folder = output if in_folder else None
    is_data_set = cache(holds_parquet)
    folders = set() if folder is None else {folder}
    targets: dict[str, str] = {}
    writers: dict[str, str] = {}
    for shard in sorted(set(shards)):
        path = _absolute(shard)
        data_set = next(filter(is_data_set, reversed(enclosing_folders(path))), None)
        default = _default_output("stdin" if shard == "-" else shard, data_set)
        if folder is not None:
            target = str(Path(folder, default.name))
        else:
            target = output or ("-" if is_stream(shard) else str(default))
        if data_set is not None and output is None:
            folders.add(str(default.parent))
        if data_set is not None or is_data_set(path):
            _keep_out_of(data_set or path, target)
        other = shard if target == "-" else writers.setdefault(os.path.realpath(target), shard)
        if other != shard:
            raise ShardfuseError(
                f"{other} and {shard} would both be written to {target}; rename one, or fit them "
                "separately with -o"
            )
        targets[shard] = target
    return sorted(folders), targets


@contextmanager
def folder_made(folder: str) -> Iterator[None]:
    """Create the folder if need be, and take it away again if nothing was put in it."""
    if Path(folder).is_dir():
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
