"""Renumbering labels, in rows and in a model's arrays."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from shardfuse.table import Array, label_codes

POOL = ""  # stands for every label that a model does not list; no row has an empty label


def label_positions(labels: Sequence[str], listed: Sequence[str]) -> Array:
    """Return each label's index in `listed`, or else the pool's, or else -1."""
    position = {label: index for index, label in enumerate(listed)}
    return np.array([position.get(label, position.get(POOL, -1)) for label in labels], dtype=int)


def recode(column: Array, codes: ArrayLike) -> Array:
    """Replace label i by `codes[i]` in a column of label indices. NaN stays NaN."""
    return np.append(codes, np.nan)[label_codes(column)]
