"""Telling frequency weights, as in a histogram, from sampling weights, as in a survey."""

import numpy as np

from shardfuse.families.product import Product
from shardfuse.fitting.budgets import COPIED_CELLS
from shardfuse.table import Table

MIN_EXPECTED_TIES = 0.25  # for each row


def weights_are_counts(table: Table, family: Product) -> bool:
    """Say whether each row stands for as many separate observations as its weight.

    That is so if the weights are whole, and no two rows are equal although they lie so densely on
    their grid that separate observations would often be. Such rows have been tallied.
    """
    if table.weights is None or len(table) * len(table.columns) > COPIED_CELLS:
        return False
    if (table.weights != np.rint(table.weights)).any():
        return False
    rows, log_cells = table.rows(), 0.0
    for column, resolution in zip(rows.T, family.resolution, strict=True):
        if len(distinct := np.unique(column[~np.isnan(column)])) > 1:
            spacing = np.median(np.diff(distinct)) / (resolution or 1)
            # A few values need not show their grid, so even spacing counts as one.
            even = np.ptp(np.diff(distinct)) < 1e-3 * np.diff(distinct).min()
            log_cells += np.log(len(distinct) * (1 if even else max(spacing, 1)))
    if (len(rows) - 1) * np.exp(-log_cells) < MIN_EXPECTED_TIES:
        return False
    return len(np.unique(np.nan_to_num(rows, nan=np.inf), axis=0)) == len(rows)
