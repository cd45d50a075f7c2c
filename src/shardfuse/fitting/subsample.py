"""Random samples of a dataset, on which the search for a start is cheap."""

from dataclasses import replace

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.fitting.budgets import COPIED_CELLS
from shardfuse.table import Array, Table


def subsample(data: Dataset, count: int, rng: np.random.Generator) -> Dataset:
    """Return a random `count` of the rows; or all of them, if that would save little."""
    if len(data) < 1.3 * count:
        return data
    if data.table.weights is None:
        index = np.sort(rng.choice(len(data), count, replace=False, shuffle=False))
        return data.with_table(data.table.take(index))
    index, weights = _priority_sample(data.table, count, rng)
    table = replace(data.table.take(index), weights=weights)
    return replace(data.with_table(table), weights_are_counts=False)


def large_sample(data: Dataset, rng: np.random.Generator) -> Dataset:
    """Return as many rows as may be copied freely."""
    return subsample(data, COPIED_CELLS // len(data.family.columns), rng)


def _priority_sample(table: Table, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Sample rows in proportion to their weights (Duffield, Lund and Thorup 2007).

    Returns their positions, and weights under which any sum over them is unbiased.
    """
    index, priority = np.zeros(0, dtype=np.intp), np.zeros(0)
    for span in table.spans(max(2**18, 4 * count)):
        weights = np.asarray(table.row_weights(span))
        index = np.concatenate([index, np.arange(span.start, span.stop)])
        priority = np.concatenate([priority, weights / (1 - rng.random(len(weights)))])
        top = np.argpartition(-priority, count)[: count + 1]
        index, priority = index[top], priority[top]
    index = np.sort(index[:count])
    return index, np.maximum(np.asarray(table.row_weights(index)), priority[count])
