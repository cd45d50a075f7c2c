"""A sample of a table's rows with equal weights, and with at most one row for each person.

A number of its rows is therefore a number of people. Like a fit, it depends on the order of the
rows only if the table is too large to sort.
"""

from dataclasses import dataclass

import numpy as np

from shardfuse.fitting.budgets import SORTED_CELLS
from shardfuse.mixture.labels import label_positions, recode
from shardfuse.mixture.sketch import mix
from shardfuse.table import Array, Table

SAMPLE_CELLS = 2**17
SAMPLE_ROWS = (256, 16_384)


@dataclass(frozen=True)
class Sample:
    """The rows come in the order of their hashes, which is as good as random."""

    positions: Array  # in the table; a tallied row may come several times
    table: Table  # those rows, with their labels numbered alphabetically
    compared: int  # the rows that were hashed
    repeated: int  # those of them that are a copy of an earlier one

    @classmethod
    def of(cls, table: Table, weights_are_counts: bool = False) -> "Sample":
        size = int(np.clip(SAMPLE_CELLS // len(table.columns), *SAMPLE_ROWS))
        if len(table) > size and len(table) * len(table.columns) > SORTED_CELLS:
            positions = np.sort(np.random.default_rng(0).choice(len(table), size, replace=False))
            table = table.take(positions)
        else:
            positions = np.arange(len(table))
        rows = table.rows() + 0.0  # a copy, in which -0 is 0
        labels = {name: tuple(sorted(names)) for name, names in table.labels.items()}
        for name, names in labels.items():
            column = rows[:, table.columns.index(name)]
            column[:] = recode(column, label_positions(table.labels[name], names))
        hashes = _hashes(rows)
        order = np.argsort(hashes) if table.weights is None else np.lexsort((table.weights, hashes))
        chosen = _systematic(table, order, size, weights_are_counts)
        sampled = Table(table.name, table.columns, rows[chosen], labels=labels)
        return cls(positions[chosen], sampled, len(rows), int((np.diff(hashes[order]) == 0).sum()))


def _hashes(rows: Array) -> Array:
    bits = rows.view(np.uint64)
    factors = mix(np.arange(1, rows.shape[1] + 1, dtype=np.uint64)) | 1
    return mix(np.einsum("ij,j->i", bits ^ (bits >> 32), factors))


def _systematic(table: Table, index: Array, size: int, weights_are_counts: bool) -> Array:
    """Return a systematic sample of the rows in the order `index`, in proportion to weight."""
    if table.subjects is not None:
        index = index[np.sort(np.unique(table.subjects[index], return_index=True)[1])]
    if (weights := table.row_weights(index)) is None:
        return index[np.arange(min(size, len(index))) * len(index) // min(size, len(index))]
    may_repeat, shares = weights_are_counts and table.subjects is None, weights / weights.sum()
    size = min(size, round(weights.sum() if may_repeat else 1 / (shares @ shares)))
    chosen = index[np.cumsum(shares)[:-1].searchsorted((np.arange(size) + 0.5) / size)]
    return chosen if may_repeat else np.unique(chosen)
