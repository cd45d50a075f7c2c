"""Telling one shard from another by its content."""

import numpy as np
import xxhash

from shardfuse.io.models.files import shard_name
from shardfuse.mixture.shard import Shard
from shardfuse.table import Table, column_key


class Fingerprint:
    """Identifies a shard by its values, whatever its format or column order."""

    def __init__(self) -> None:
        self._values, self._weights, self._labels = xxhash.xxh3_128(), xxhash.xxh3_128(), ""

    def add(self, table: Table) -> "Fingerprint":
        """Take in a whole table, or the next block of one."""
        keys = [(len(key), key) for key in map(column_key, table.columns)]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        shuffled = order != sorted(order)
        for span in table.spans():
            rows = table.rows(span)
            self._values.update(np.ascontiguousarray(rows[:, order] if shuffled else rows).data)
            if (weights := table.row_weights(span)) is not None:
                self._weights.update(np.ascontiguousarray(weights).data)
        self._labels = repr([table.labels.get(table.columns[index]) for index in order])
        return self

    def __str__(self) -> str:
        parts = self._values.digest() + self._weights.digest() + self._labels.encode()
        return xxhash.xxh3_128_hexdigest(parts)


def identify(table: Table, name: str | None = None) -> Shard:
    return Shard.of(name or shard_name(table.name), str(Fingerprint().add(table)))
