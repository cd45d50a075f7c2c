"""Noticing columns that Gaussians describe badly."""

from itertools import compress

import numpy as np

from shardfuse.errors import warn
from shardfuse.io.tables.cells import listed
from shardfuse.table import Table

LOOKED_AT_CELLS = 2**17
MIN_VALUES = 20
ZERO_HEAVY = 0.3  # the share of a column's values


def warn_of_flags_and_zeros(table: Table) -> None:
    """Point to `auto`, unless the warning of columns that were left out has done so."""
    if table.left_out:
        return
    rows = table.rows(slice(None, None, 1 + len(table) * len(table.columns) // LOOKED_AT_CELLS))
    count, zeros, ones = (cells.sum(0) for cells in (~np.isnan(rows), rows == 0, rows == 1))
    odd = (zeros >= ZERO_HEAVY * count) | (zeros + ones == count)
    odd &= (count >= MIN_VALUES) & (zeros > 0) & (zeros < count)
    if names := list(compress(table.columns, odd)):
        warn(
            f"{table.name}: Gaussians fit flags and piles of zeros badly, as in {listed(names)}; "
            "--family auto models them as they are, and --family gmm settles the choice"
        )
