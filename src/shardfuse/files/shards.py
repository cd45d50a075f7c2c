"""Reading the rows that a model is about, and telling one shard from another."""

from typing import Any

import numpy as np
import xxhash

from shardfuse.errors import warn
from shardfuse.files.models import shard_name
from shardfuse.files.options import ReadOptions
from shardfuse.files.tables import read_table
from shardfuse.mixture import Fitted, Shard
from shardfuse.table import Missing, Selection, Table, column_key


def selection_for(
    model: Fitted, weight: str | None = None, missing: Missing = "model", keep: tuple[str, ...] = ()
) -> Selection:
    """Choose the model's columns, in its order, and ignore all others."""
    labelled = tuple(model.family.labels)
    width = model.record.unnamed_width
    return Selection(
        columns=model.columns,
        numeric=tuple(name for name in model.columns if name not in labelled),
        labelled=labelled,
        weight=weight,
        missing=missing,
        unnamed_width=len(model.columns) if width is None else width,
        keep=keep,
    )


def read_shard(source: Any, selection: Selection, options: ReadOptions) -> Table:
    table = read_table(source, selection, options)
    if table.dropped:
        warn(f"{table.name}: dropped {table.dropped:,} row(s) with gaps, and kept {len(table):,}")
    return table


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
