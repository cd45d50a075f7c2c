"""The cell of each row that fits the rest of the row worst."""

import numpy as np

from shardfuse.diagnostics.marginals import log_densities
from shardfuse.engine.conditionals import block_rows, from_the_rest
from shardfuse.engine.validation import outside
from shardfuse.families.conditionals import has_conditionals
from shardfuse.mixture.fitted import Fitted
from shardfuse.parallel.threads import in_threads
from shardfuse.table import Array


def worst_cells(model: Fitted, rows: Array) -> tuple[Array, Array]:
    """Return each row's column to blame, or -1, and the value that the model expects there.

    It is the cell whose replacement by its conditional median, or likeliest label, makes the row
    likeliest. Tail probabilities would blame a good cell that the bad one makes look wrong.
    """
    size = block_rows(model)
    blocks = [rows[start : start + size] for start in range(0, len(rows), size)]
    columns, expected = zip(*in_threads(lambda block: _worst(model, block), blocks), strict=True)
    return np.concatenate(columns), np.concatenate(expected)


def _missing_costs(model: Fitted) -> Array:
    """Return about how many nats each column's being missing costs, if the model scores that."""
    if not model.family.mixed:
        return np.zeros(len(model.columns))
    return -np.log(np.maximum(1 - model.observed_share(), 0.5 / model.own_statistics().n_samples))


def _worst(model: Fitted, rows: Array) -> tuple[Array, Array]:
    defined = {name for f in model.family.factors if has_conditionals(f) for name in f.columns}
    absent, missing_costs = np.isnan(rows), _missing_costs(model)
    candidates = ~absent | ((missing_costs > 0) & ~absent.all(1, keepdims=True))
    candidates &= ~model.unseen() & [name in defined for name in model.columns]
    if (impossible := outside(model.family, rows)) is not None:  # such a cell is always the worst
        impossible = impossible & candidates
        candidates &= impossible | ~impossible.any(1, keepdims=True)
    blamed, expected = np.full(len(rows), -1), np.full(len(rows), np.nan)
    best = np.full(len(rows), -np.inf)
    for column in np.flatnonzero(candidates.any(0)).tolist():
        chosen = np.flatnonzero(candidates[:, column])
        repaired = rows[chosen]
        repaired[:, column] = from_the_rest(model, repaired, column).best()
        logliks = log_densities(model, repaired)
        if (filled := absent[chosen, column]).any():  # densities over more cells do not compare
            logliks[filled] = log_densities(model, rows[chosen[filled]]) + missing_costs[column]
        better = (logliks > best[chosen]) | (blamed[chosen] < 0)
        at = chosen[better]
        best[at], blamed[at], expected[at] = logliks[better], column, repaired[better, column]
    return blamed, expected
