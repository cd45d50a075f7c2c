"""The `shards` key of a model file."""

from collections.abc import Sequence
from typing import Any

from shardfuse.io.models.fields import read_value
from shardfuse.mixture.shard import Shard


def write_shards(shards: Sequence[Shard]) -> list[dict[str, Any]]:
    return [{"name": shard.name, "fingerprint": shard.fingerprint} for shard in shards]


def read_shards(document: dict[str, Any]) -> tuple[Shard, ...]:
    entries = read_value(document, "shards", list, default=[])
    return tuple(
        sorted(
            {Shard(read_value(e, "name", str), read_value(e, "fingerprint", str)) for e in entries}
        )
    )
