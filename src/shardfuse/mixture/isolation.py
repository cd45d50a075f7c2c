"""Components that hold anomalies: a few rows, far from all the others, that got a home in a fit."""

from dataclasses import replace

import numpy as np

from shardfuse.families.capabilities import Periodic
from shardfuse.mixture.fitted import Fitted
from shardfuse.table import Array

MAX_SHARE = 0.03  # of the rows; more are a part of the population, however far out
STRAY_SHARE = 0.002  # may reach into the gap, as a wide component of stray rows does
MIN_DISTANCE = 5  # standard deviations of all the other rows


def isolated_components(model: Fitted) -> Array:
    return np.asarray(isolated_cells(model).any(1))


def isolated_cells(model: Fitted) -> Array:
    """Mark the (K, n_columns) cells in which a component is one of a few that lie beyond a gap.

    A column in which the other rows hardly vary, such as a rare flag, isolates nothing.
    """
    family, weights = model.family, model.weights
    if weights.min() > MAX_SHARE:
        return np.zeros((model.components, len(model.columns)), dtype=bool)
    centres, spreads = family.describe(model.parameters)
    angles = {name for f in family.factors if isinstance(f, Periodic) for name in f.columns}
    numeric = [name not in family.labels and name not in angles for name in model.columns]
    known = np.where(model.unknown(), 0, weights[:, None])
    with np.errstate(all="ignore"):
        low, high = (_beyond_gap(s * centres, spreads, known, family.resolution) for s in (-1, 1))
    cells = (low | high) & numeric
    # Each column may isolate other components, and together they may be no minority.
    return cells & (weights[cells.any(1)].sum() <= 2 * MAX_SHARE)


def _beyond_gap(centres: Array, spreads: Array, weights: Array, resolution: Array) -> Array:
    """Try every cut of the components in order of their centres, in all columns at once."""
    order = np.argsort(np.where(weights > 0, centres, -np.inf), axis=0)
    x, sd, w = (np.take_along_axis(a, order, axis=0) for a in (centres, spreads, weights))
    x = x - np.take_along_axis(x, w.argmax(0)[None], axis=0)
    total, first, second = (
        np.cumsum(np.where(w > 0, w * v, 0), axis=0) for v in (1, x, x**2 + sd**2)
    )
    mean = (first / total)[:-1]
    scale = np.sqrt((second / total)[:-1] - mean**2)
    start = np.minimum.accumulate((x - sd)[::-1])[-2::-1]
    cuts = (total[:-1] >= (1 - MAX_SHARE) * total[-1]) & (scale > resolution)
    cuts &= x[1:] - mean > MIN_DISTANCE * scale
    for cut in np.flatnonzero(cuts.any(1)):
        bridging = (w * (x + sd >= start[cut]))[: cut + 1].sum(0)
        cuts[cut] &= bridging <= np.minimum(STRAY_SHARE * total[-1], (total[-1] - total[cut]) / 2)
    beyond = np.zeros(x.shape, dtype=bool)
    np.put_along_axis(beyond, order[1:], np.logical_or.accumulate(cuts), axis=0)
    return beyond


def without_components(model: Fitted, unwanted: Array) -> Fitted:
    """Return the model of the other components' rows."""
    if not unwanted.any():
        return model
    return replace(
        model,
        weights=model.weights[~unwanted] / model.weights[~unwanted].sum(),
        parameters={name: values[~unwanted] for name, values in model.parameters.items()},
        statistics=model.statistics and model.statistics[~unwanted],
        detail=None,
    )
