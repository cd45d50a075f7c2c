"""Folders that are one Parquet table, which any file of another kind would make unreadable."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
IGNORED_PREFIXES = ("_", ".")  # Arrow, Spark and Hive skip files and folders with such names

_MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")
# As Spark, Dask and Arrow, DuckDB, pandas, and Hive name their parts.
_PART_NAME = re.compile(r"part[-.]\d|data_\d|[0-9a-f]{32}-\d|\d{6}_\d")


def holds_parquet(folder: str | Path) -> bool:
    """Whether a folder holds Parquet files, at any depth, and nothing else that readers open."""
    parts = map(_is_parquet, _visible_files(Path(folder)))
    return next(parts, False) and all(parts)


def enclosing_folders(shard: Path) -> list[Path]:
    """Return the folders, innermost first, whose names or files mark `shard` as part of a table.

    `shard` is absolute. A folder of unrelated tables, such as `split` writes, has no such marks.
    """
    if not (shard.is_dir() or _is_parquet(shard)):
        return []
    return [
        folder
        for inner, folder in zip([shard, *shard.parents], shard.parents, strict=False)
        if "=" in inner.name  # a Hive partition, such as year=2020
        or "=" in folder.name
        or folder.suffix.lower() in PARQUET_SUFFIXES
        or (inner == shard and _PART_NAME.match(shard.name))
        or any(os.path.lexists(folder / marker) for marker in _MARKERS)
    ]


def _visible_files(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(IGNORED_PREFIXES)]
        yield from (Path(parent, name) for name in files if not name.startswith(IGNORED_PREFIXES))


def _is_parquet(path: Path) -> bool:
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return True
    try:
        if not path.is_file():  # reading would use up a pipe
            return False
        with path.open("rb") as file:
            return file.read(4) == b"PAR1"
    except OSError:
        return False
