"""Checking that two summaries of the same rows agree."""

import numpy as np

from shardfuse.families.product import Product
from shardfuse.statistics.moments import DiagonalMoments
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array

COMPLETE_ERROR = 0.05  # of a column's standard deviation; moment matching is exact but for rounding
IMPUTED_ERROR = 10  # a partly observed column may well differ where it was not observed


@np.errstate(all="ignore")
def moved_columns(family: Product, inputs: Statistics, result: Statistics) -> Array:
    """Mark the columns whose moments are not finite, or whose overall mean or spread has moved."""
    wrong = []
    for (_, given, resolution), found in zip(family.blocks(inputs), result.blocks, strict=True):
        before, after = given.by_column().total(), found.by_column().total()
        good = np.isfinite(after.mean).reshape(-1, len(resolution)).all(0, keepdims=True)
        if isinstance(before, DiagonalMoments):
            std = np.sqrt(np.maximum(before.variance, 0))
            moved = np.abs(after.mean - before.mean) + np.abs(np.sqrt(np.abs(after.variance)) - std)
            complete = (given.observed_share > 1 - 1e-9).all(0)
            allowed = np.where(complete, COMPLETE_ERROR, IMPUTED_ERROR) * std
            good &= (moved <= allowed + resolution + 1e-9 * np.abs(before.mean)) | (
                np.minimum(before.observed, after.observed) == 0
            )
        wrong.append(~good)
    return family.by_column(wrong)[0]
