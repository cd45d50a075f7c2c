"""The `shards` key of a model file."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from shardfuse.errors import ShardfuseError
from shardfuse.io.models.fields import read_value
from shardfuse.mixture.shard import Shard
from shardfuse.mixture.sketch import SKETCH_BYTES, Sketch


def write_shards(shards: Sequence[Shard]) -> list[dict[str, Any]]:
    return list(map(_write_shard, shards))


def read_shards(document: dict[str, Any]) -> tuple[Shard, ...]:
    """Return the listed shards, sorted and each once."""
    entries = read_value(document, "shards", list, default=[])
    return tuple(sorted(dict.fromkeys(map(_read_shard, entries))))


def _write_shard(shard: Shard) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": shard.name, "fingerprint": shard.fingerprint}
    if (sketch := shard.sketch) is not None:
        entry["sketch"] = f"{sketch.singletons}:{b64encode(sketch.minhash).decode()}"
    return entry


def _read_shard(entry: Any) -> Shard:
    name, fingerprint = read_value(entry, "name", str), read_value(entry, "fingerprint", str)
    sketch = _read_sketch(read_value(entry, "sketch", str)) if "sketch" in entry else None
    return Shard(name, fingerprint, sketch)


def _read_sketch(text: str) -> Sketch:
    count, _, encoded = text.partition(":")
    with suppress(ValueError):
        singletons, minhash = int(count), b64decode(encoded, validate=True)
        if 0 < singletons < 2**63 and len(minhash) == SKETCH_BYTES:
            return Sketch(singletons, minhash)
    raise ShardfuseError(f"'sketch' must be a count, a colon and {SKETCH_BYTES} bytes in Base64")
