"""Deal one table's rows into shard files, unchanged."""

import os
import re
import sys
import tempfile
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.io.output import PathName, publish, write_errors
from shardfuse.io.overwriting import guard_table
from shardfuse.io.tables.cells import listed, shown
from shardfuse.io.tables.choosing import ColumnFinder
from shardfuse.io.tables.converting import label_reader
from shardfuse.io.tables.copying import copier_for
from shardfuse.io.tables.opening import open_source
from shardfuse.io.tables.options import ReadOptions
from shardfuse.io.tables.source import Coded
from shardfuse.limits import MAX_SPLIT_FILES
from shardfuse.table import Array, Selection

_TEST = -1
_EARLIER_SPLIT = re.compile(r"(shard\d+|test)\.(csv|tsv|txt|npy|parquet|jsonl)")
_RESERVED = re.compile(r"test|con|prn|aux|nul|(com|lpt)\d")  # ours, and Windows' devices


def split(
    source: PathName,
    folder: PathName,
    *,
    shards: int | None = None,
    by: str | None = None,
    test_fraction: float = 0.0,
    seed: int = 0,
    options: ReadOptions = ReadOptions(),  # noqa: B008 (it is frozen)
) -> list[Path]:
    """Write the shards, and return their paths with the test file last."""
    if (shards is None) == (by is None):
        raise UsageError("give either --shards or --by")
    if shards is not None and not 1 <= shards <= MAX_SPLIT_FILES:
        raise UsageError(f"--shards must be from 1 to {MAX_SPLIT_FILES:,}, not {shards}")
    if not 0 <= test_fraction < 1:
        raise UsageError(f"--test-fraction must be at least 0 and below 1, not {test_fraction}")
    if seed < 0:
        raise UsageError(f"--seed must be 0 or more, not {seed}")
    folder = Path(folder)
    with open_source(source, options) as opened, write_errors(folder), ExitStack() as stack:
        column = None if by is None else ColumnFinder(opened).one(by)
        label = label_reader(opened, column or 0, Selection(), options.na_values)
        dealer = _Dealer(opened.name, label, shards or 0, test_fraction, seed)
        if Path(source).is_dir() and folder.resolve().is_relative_to(Path(source).resolve()):
            raise ShardfuseError(f"{folder} is inside the input; choose another folder with -o")
        if not folder.is_dir():
            folder.mkdir(parents=True)
            stack.callback(_remove_if_empty, folder)
        # Nothing reaches the folder until the whole input has been read without fault.
        drafts = Path(stack.enter_context(tempfile.TemporaryDirectory(".tmp", ".split", folder)))
        used = set()
        with ExitStack() as writers:
            copier = copier_for(opened, writers)
            for rows, count, values in copier.runs(column):
                for shard, indices in _groups(dealer.deal(count, values)):
                    copier.append(drafts / str(shard), rows, indices)
                    used.add(shard)
        if len(used) < max(shards or 0, 1) + (test_fraction > 0) or used == {_TEST}:
            raise ShardfuseError(
                f"{opened.name}: {dealer.seen:,} row(s) would leave a file empty; "
                "lower --shards, or change --test-fraction"
            )
        stems = dealer.stems()
        targets = {i: folder / (stems[i] + copier.suffix) for i in stems if i in used}
        _check_folder(source, folder, list(targets.values()), copier.suffix)
        for target in targets.values():
            guard_table(target, opened.names, reading=replace(options, skip_rows=0))
        for shard, target in targets.items():
            publish(drafts / str(shard), target)
    return list(targets.values())


class _Dealer:
    """Gives each row its shard. Sizes stay within one row of even after every run."""

    def __init__(
        self, name: str, label: Callable[[str], str], shards: int, test_fraction: float, seed: int
    ) -> None:
        self.name, self.label, self.shards, self.test_fraction = name, label, shards, test_fraction
        self.random = np.random.default_rng(seed)
        self.seen = self.tested = 0
        self.labels: dict[str, int] = {}

    def deal(self, count: int, values: Coded | None) -> Array:
        dealt = self.seen - self.tested
        self.seen += count
        tests = round(self.seen * self.test_fraction) - self.tested
        self.tested += tests
        order = self.random.permutation(count)
        if values is None:
            shards = np.empty(count, int)
            shards[order[tests:]] = (dealt + np.arange(count - tests)) % self.shards
        else:
            numbers = np.zeros(len(values.texts), int)
            for code in np.unique(values.codes):
                label = self.label(values.texts[code])
                numbers[code] = self.labels.setdefault(label, len(self.labels))
            if len(self.labels) > MAX_SPLIT_FILES:
                raise ShardfuseError(
                    f"{self.name}: the --by column has more values than the limit of "
                    f"{MAX_SPLIT_FILES:,} files; choose a coarser column, or use --shards"
                )
            shards = numbers[values.codes]
        shards[order[:tests]] = _TEST
        return shards

    def stems(self) -> dict[int, str]:
        digits = len(str(self.shards - 1))
        stems = {i: f"shard{i:0{digits}}" for i in range(self.shards)}
        taken: set[str] = set()
        for label in sorted(self.labels):
            safe = re.sub(r"[^\w.-]+", "_", unicodedata.normalize("NFKC", label))[:50]
            base = re.sub(r"^[.-]", "_", safe) or "missing"
            stem, copy = base, 1
            while stem.casefold() in taken or _RESERVED.fullmatch(stem.casefold()):
                copy += 1
                stem = f"{base}_{copy}"
            taken.add(stem.casefold())
            stems[self.labels[label]] = stem
        return stems | {_TEST: "test"}


def _groups(shards: Array) -> Iterator[tuple[int, Array]]:
    order = np.argsort(shards, kind="stable")
    numbers, starts = np.unique(shards[order], return_index=True)
    return zip(numbers.tolist(), np.split(order, starts[1:]), strict=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _is_input(source: Any, path: Path) -> bool:
    try:
        status = os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).stat()
        return os.path.samestat(status, path.stat())
    except (OSError, TypeError):
        return False


def _check_folder(source: PathName, folder: Path, targets: list[Path], suffix: str) -> None:
    for target in targets:
        if _is_input(source, target):
            raise ShardfuseError(
                f"{shown(str(target))} is the input; choose another folder with -o"
            )
    stale = [
        path.name
        for path in sorted(set(folder.iterdir()) - set(targets))
        if (path.suffix == suffix or _EARLIER_SPLIT.fullmatch(path.name))
        and not _is_input(source, path)
    ]
    if stale:
        raise ShardfuseError(
            f"{folder} holds {listed(stale)}, which would be mixed with the new shards; "
            "remove them, or choose another folder with -o"
        )
