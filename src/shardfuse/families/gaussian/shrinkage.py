"""Covariances of mixture components that have few rows for their columns."""

from dataclasses import replace

import numpy as np

from shardfuse.families.gaussian.covariance import outer
from shardfuse.statistics.statistics import Moments, ratio
from shardfuse.table import Array

NEGLIGIBLE_OVERFIT = 0.05  # nats per row; a component that overfits by less keeps its exact MLE
FREE_SHARE = 0.9  # of a component's rows: it chose them, so they tell less than a random sample


def _pooled_basis(moments: Moments, rows: Array) -> tuple[Array, Array]:
    """Return maps into and out of coordinates where the pooled covariance is the identity.

    Directions in which no component varies are left out.
    """
    assert moments.spread is not None
    pooled = np.tensordot(moments.weight / moments.weight.sum(), moments.spread, 1)
    unit = np.sqrt(np.maximum(pooled.diagonal(), 0))
    inverse = ratio(np.ones(len(unit)), unit)
    varying = np.flatnonzero(unit)
    values, axes = np.linalg.eigh((pooled * outer(inverse))[np.ix_(varying, varying)])
    vectors = np.eye(len(unit))[:, varying] @ axes
    if len(varying) > max(1, rows.sum() / 50):  # then even the pooled covariance is noisy, or flat
        values = _unscatter(values, FREE_SHARE * (rows.sum() - len(rows)))
    real = values > 1e-13 * values.max(initial=1)
    vectors, roots = vectors[:, real], np.sqrt(values[real])
    return vectors / roots * inverse[:, None], vectors * roots * unit[:, None]


def smooth_covariances(moments: Moments, rows: Array) -> tuple[Moments, Array]:
    """Add rows of the pooled covariance's shape and the component's own size.

    How many is chosen for each component by generalised cross-validation.
    """
    assert moments.spread is not None
    inward, outward = _pooled_basis(moments, rows)
    columns = inward.shape[1]
    if not columns:
        return moments, np.zeros(len(rows))
    values = np.maximum(np.linalg.eigvalsh(inward.T @ moments.spread @ inward), 0)
    size = np.maximum(values.mean(1), 1e-12)
    count = np.maximum(rows, 2)[:, None]
    added = columns * 2.0 ** np.arange(-12, 3)
    scatter = (count * values / size[:, None])[:, None, :]
    padded = scatter + added[:, None]
    rest = 1 - (1 + (scatter / padded).sum(2)) / count
    rest = np.maximum(rest, 1e-9)
    loss = np.log(padded).sum(2) + np.log(rest) - columns * np.log(count + added - 1)
    added = added[(loss + (count + added - 1) * (1 / rest - 1)).argmin(1)]
    share = added / (count[:, 0] + added)
    spread = moments.spread * (1 - share)[:, None, None]
    spread += (share * size)[:, None, None] * (outward @ outward.T)
    return replace(moments, spread=spread), added


def shrink_covariances(moments: Moments, rows: Array) -> Moments:
    """Undo the scatter of each covariance's eigenvalues, relative to the pooled covariance.

    Unlike a ridge, this leaves a direction that really is thin as thin as it is.
    """
    assert moments.spread is not None
    inward, outward = _pooled_basis(moments, rows)
    columns = inward.shape[1]
    if len(rows) == 1 or columns < 2:
        return moments
    spread = moments.spread.copy()
    for k in np.flatnonzero(columns**2 / 4 > NEGLIGIBLE_OVERFIT * rows):
        own, axes = np.linalg.eigh(inward.T @ spread[k] @ inward)
        if own[-1] > 1e-20:
            axes = outward @ axes
            change = (axes * (_unscatter(own, FREE_SHARE * (rows[k] - 1)) - own)) @ axes.T
            spread[k] += (change + change.T) / 2
    return replace(moments, spread=spread)


def _unscatter(values: Array, freedom: float) -> Array:
    """Quadratic-inverse shrinkage of ascending sample eigenvalues (Ledoit and Wolf 2022)."""
    freedom = max(freedom, 1.0)
    load, rank = len(values) / freedom, len(values)
    if load > 1:
        rank = min(int(freedom), int((values > 1e-6 * values[-1]).sum()))
    inverse = values[-1] / np.maximum(values[-rank:], 1e-12 * values[-1])
    width = (min(load, 1 / load) ** 2 / len(values)) ** 0.35
    # The smoothed Stein shrinker and its conjugate are the two parts of one complex mean.
    stein = (inverse[:, None] / (inverse[:, None] * (1 + 1j * width) - inverse)).mean(0)
    if rank == len(values):
        shrunk = 1 / (inverse * np.abs(1 - load + load * stein) ** 2)
    else:
        unseen = np.full(len(values) - rank, 1 / ((len(values) / rank - 1) * inverse.mean()))
        shrunk = np.concatenate([unseen, 1 / (inverse * np.abs(stein) ** 2)])
    return shrunk * values.sum() / shrunk.sum()
