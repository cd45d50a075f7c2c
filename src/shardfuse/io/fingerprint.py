"""Telling one shard from another by its content."""

from collections.abc import Iterator

import numpy as np
import xxhash

from shardfuse.io.models.files import shard_name
from shardfuse.mixture.shard import Shard
from shardfuse.mixture.sketch import mix, sketch_of
from shardfuse.table import Array, Table, column_key, label_codes


class Fingerprint:
    """A hash of a shard's values in row order, whatever its format or column order.

    Stored fingerprints are compared with new ones, so its value must never change.
    """

    def __init__(self) -> None:
        self._values, self._weights, self._labels = xxhash.xxh3_128(), xxhash.xxh3_128(), ""

    def add(self, table: Table) -> "Fingerprint":
        """Take in a whole table, or the next block of one."""
        order = _column_order(table)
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
    """Return what a model records of this shard. It is named after its file by default."""
    fingerprint = str(Fingerprint().add(table))
    return Shard.of(name or shard_name(table.name), fingerprint, sketch_of(_row_hashes(table)))


def _column_order(table: Table) -> list[int]:
    """Sort the columns by name, with "2" before "10"."""
    keys = [(len(key), key) for key in map(column_key, table.columns)]
    return sorted(range(len(keys)), key=keys.__getitem__)


def _row_hashes(table: Table) -> Iterator[Array]:
    """Yield a uint64 for each row, a block at a time, by multilinear hashing of its cells.

    A row's weight is part of it, since two histograms list the same values.
    """
    factors = mix(np.arange(1, len(table.columns) + 3, dtype=np.uint64)) | 1
    offset, weight_factor = factors[:2]
    column_factors = factors[2:][np.argsort(_column_order(table))]
    # A label's code depends on the order of the rows, so its text is hashed instead.
    label_hashes = {
        table.columns.index(name): np.array(
            [*(xxhash.xxh3_64_intdigest(ascii(label).encode()) for label in labels), 0], np.uint64
        )
        for name, labels in table.labels.items()
    }
    for span in table.spans():
        rows = table.rows(span)
        cells = _folded_bits(rows)
        for column, by_code in label_hashes.items():
            cells[:, column] = by_code[label_codes(rows[:, column])]
        hashes = np.einsum("ij,j->i", cells, column_factors)
        if (weights := table.row_weights(span)) is not None:
            hashes += _folded_bits(weights) * weight_factor
        hashes += offset
        yield hashes


def _folded_bits(values: Array) -> Array:
    """Round numbers differ only in their top bits, most of which a product would push out."""
    bits = values.view(np.uint64)
    folded = bits >> 32
    folded ^= bits
    return folded
