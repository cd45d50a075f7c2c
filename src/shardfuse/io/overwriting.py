"""Which existing files an output may replace: only an earlier version of itself.

Every command and `Model.save` ask here before they write. The decision rests on the content of the
existing file, so it holds under any name and through links.
"""

import os
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from shardfuse.errors import ShardfuseError
from shardfuse.io.models.documents import SUFFIXES, read_documents
from shardfuse.io.models.fields import read_value
from shardfuse.io.models.format import FORMAT
from shardfuse.io.models.shard_list import read_shards
from shardfuse.io.models.sniffing import HEAD_BYTES, MODEL_KEY
from shardfuse.io.output import PathName, check_writable, file_to_replace, write_errors
from shardfuse.io.tables.options import ReadOptions
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.provenance import OWN_METHODS
from shardfuse.mixture.shard import Shard
from shardfuse.table import column_key

_PICTURE = re.compile(rb"\x89PNG|%PDF|<\?xml|<svg")
# Tables that need not hold a line break: a JSON array, Parquet, NPY, gzip, bzip2, xz and zstd.
_TABLE = re.compile(rb"\[|PAR1|\x93NUMPY|\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd")

# "other" is a single line of text or a single JSON object, which cannot be a table.
Kind = Literal["nothing", "model", "models", "history", "picture", "table", "other"]
_DESCRIPTIONS: dict[Kind, str] = {
    "model": "is a model",
    "models": "holds several models",
    "picture": "is a picture",
    "table": "exists and may be a table",
    "other": "exists and is not a shardfuse model",
}


@dataclass(frozen=True)
class _Existing:
    """What is at an output's path. A damaged or hand-written model lists no shards."""

    kind: Kind
    method: str = "written"
    shards: tuple[Shard, ...] = ()


def guard_model(
    path: PathName,
    model: Fitted | None = None,
    *,
    named: bool = True,
    start: PathName | None = None,
) -> None:
    """Refuse to write `model` to `path` if that would lose something.

    Before the work there is no model yet, and only the kind of file is checked. `named` says that
    the user chose the path. `start` is the file that `model` was refined from, if that is known.
    """
    old = _inspect(path)
    if old.kind == "other" and named and Path(path).suffix.lower() in SUFFIXES:
        return
    if model is not None and model.record.updated and set(old.shards) <= set(model.shards):
        _require(path, old, "model", "models", "history")
        return
    _require(path, old, "model")
    if model is None or not old.shards:
        return
    if model.record.method == "refine" and _shrinks(path, old, model.shards, start):
        raise _refusal(path, f"holds {len(old.shards):,} shard(s), and not all were refined")
    if not _same_origin(old, model):
        if old.method in OWN_METHODS:
            raise _refusal(path, f"is the model of shard {old.shards[0].name!r}")
        raise _refusal(path, f"is a combined model of {len(old.shards):,} shard(s)")


def guard_table(
    path: PathName,
    columns: Sequence[str],
    *,
    among_others: bool = False,
    shards: Sequence[Shard] = (),
    reading: ReadOptions | None = None,
) -> None:
    """Refuse to write a table to `path`, unless what is there could be an earlier run's output.

    Such a table has exactly `columns`, or has them `among_others`, and is none of `shards`.
    """
    old = _inspect(path)
    _require(path, old, "table", "other")
    if old.kind != "table":
        return
    if Path(os.path.realpath(path)).name in {shard.name for shard in shards}:
        raise _refusal(path, "has the name of one of the model's shards")
    found, wanted = _column_names(path, reading or ReadOptions()), set(map(column_key, columns))
    unnamed = found == {str(index) for index in range(len(columns))}  # as in an NPY file
    if not (wanted <= found if among_others else wanted == found or unnamed):
        raise _refusal(path, "holds other columns than this command writes")


def guard_picture(path: PathName) -> None:
    """Refuse to write a picture over a model or a table."""
    _require(path, _inspect(path), "picture", "other")


def _require(path: PathName, old: _Existing, *kinds: Kind) -> None:
    if old.kind in ("nothing", *kinds):
        return
    if old.kind == "history":
        raise ShardfuseError(
            f"{path} was built by --update, and its history may exist nowhere else; add to it "
            "with combine --update, or choose another output"
        )
    raise _refusal(path, _DESCRIPTIONS[old.kind])


def _refusal(path: PathName, reason: str) -> ShardfuseError:
    return ShardfuseError(f"{path} {reason}; choose another output, or delete that file first")


def _same_origin(old: _Existing, model: Fitted) -> bool:
    """Whether `model` could be a rerun of what made the existing one."""
    was_own, is_own = old.method in OWN_METHODS, model.record.method in OWN_METHODS
    if not was_own and not is_own:
        return True
    if not any(shard.is_named for shard in (*old.shards, *model.shards)):
        return True  # arrays and pipes have no name to tell them apart by
    return len(old.shards) == len(model.shards) and not _lacks_any(model.shards, old.shards)


def _shrinks(
    path: PathName, old: _Existing, shards: Sequence[Shard], start: PathName | None
) -> bool:
    """Whether a refined model would take the place of one that stands for more shards."""
    if start is not None and Path(start).is_file():
        if Path(start).samefile(path):
            return _lacks_any(shards, old.shards)
        if old.method == "refine":  # an earlier run's output, which the start does not depend on
            return False
    return len(shards) < len(old.shards)


def _lacks_any(shards: Sequence[Shard], wanted: Sequence[Shard]) -> bool:
    """Whether one of `wanted` has no counterpart in `shards`, by content or else by name."""
    ours, theirs = ({shard.fingerprint for shard in side} for side in (shards, wanted))
    needed = Counter(shard.name for shard in wanted if shard.fingerprint not in ours)
    spare = Counter(shard.name for shard in shards if shard.fingerprint not in theirs)
    return len(shards) < len(wanted) or not needed <= spare


def _inspect(path: PathName) -> _Existing:
    check_writable(path)
    with write_errors(path):
        if (target := file_to_replace(path)) is None or not target.exists():
            return _Existing("nothing")
        with target.open("rb") as file:
            head = file.read(HEAD_BYTES)
        if not head.strip():
            return _Existing("nothing")
        if _PICTURE.match(head):
            return _Existing("picture")
        try:
            return _inspect_json(target)
        except ShardfuseError:
            if MODEL_KEY.search(head):  # damaged, so only a history could be worth mending
                updated = re.search(rb'"updated"\s*:\s*true', target.read_bytes())
                return _Existing("history" if updated else "model")
    one_line = len(head) < HEAD_BYTES and len(head.strip().splitlines()) == 1
    return _Existing("other" if one_line and not _TABLE.match(head) else "table")


def _inspect_json(path: Path) -> _Existing:
    documents = read_documents(path)
    first = next(documents, None)
    several = next(documents, None) is not None
    if not isinstance(first, dict) or first.get("format") != FORMAT:
        return _Existing("table" if several else "other")
    record = read_value(first, "record", dict, default={})
    kind: Kind = "history" if record.get("updated") else "models" if several else "model"
    return _Existing(kind, record.get("method", "written"), read_shards(first))


def _column_names(path: PathName, reading: ReadOptions) -> set[str]:
    """Return the keys of a table's columns, or none if it cannot be read."""
    from shardfuse.io.tables.opening import open_source

    try:
        with warnings.catch_warnings(action="ignore"), open_source(path, reading) as source:
            return set(map(column_key, source.names))
    except ShardfuseError:
        return set()
