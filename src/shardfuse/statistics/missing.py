"""Adjustments to the moments of partly observed columns. `cells` is a (K, n_columns) mask."""

from dataclasses import replace
from typing import cast

import numpy as np

from shardfuse.statistics.groups import ratio
from shardfuse.statistics.imputation import blend_with_total
from shardfuse.statistics.linalg import correlations, diagonal, outer, variance_floor
from shardfuse.statistics.moments import DiagonalMoments, FullMoments, Moments
from shardfuse.table import Array

DIFFUSE = 100  # the standard deviation of an unknown cell, in units of its column's
WELL_OBSERVED = 5  # rows for each predictor, from which a regression needs no prior


def erase(moments: Moments, cells: Array) -> Moments:
    """Mark these cells as never observed, and fill their moments from the column's other cells."""
    if not cells.any():
        return moments
    moments = replace(moments, observed=moments.observed * ~cells)
    columns, known = moments.by_column(), moments.observed.any(0)
    filler = blend_with_total(columns, ~cells).mean
    copies = filler.shape[1] // cells.shape[1]
    mean = np.where(np.tile(cells & ~known, copies), 0.0, filler)
    if not isinstance(moments, DiagonalMoments | FullMoments):
        return replace(moments, mean=mean)
    within = ratio((moments.observed * moments.variance).sum(0), moments.observed.sum(0))
    return _independent(moments, cells, mean, within)


def pooled(moments: Moments, cells: Array) -> Moments:
    """Give each column's marked cells their joint mean and variance, and no correlations."""
    if not cells.any():
        return moments
    mass = moments.weight[:, None] if moments.joint else moments.observed
    total = replace(moments.by_column(), observed=mass * cells).total()
    if isinstance(moments, DiagonalMoments | FullMoments):
        return _independent(moments, cells, total.mean, cast(DiagonalMoments, total).variance)
    copies = moments.mean.shape[1] // cells.shape[1]
    return replace(moments, mean=np.where(np.tile(cells, copies), total.mean, moments.mean))


def widen_unknown(moments: Moments) -> Moments:
    """Give a diffuse Gaussian to each component that never observed a column which others did.

    Whatever value a new row has there is then unlikely, but not absurdly so.
    """
    cells = (moments.observed == 0) & moments.observed.any(0)
    if not cells.any() or not isinstance(moments, DiagonalMoments | FullMoments):
        return moments
    overall = moments.by_column().total()
    assert isinstance(overall, DiagonalMoments)
    variance = np.minimum(DIFFUSE**2 * np.minimum(overall.variance, 1e296), 1e300)
    diffuse = _independent(moments, cells, overall.mean, variance)
    # Not quite unobserved, or `Family.estimate` would put the overall moments in their place.
    return replace(
        diffuse, observed=np.where(cells, 1e-90 * moments.weight[:, None], moments.observed)
    )


def observed_part(moments: Moments, cells: Array, filler: Moments) -> Moments:
    """Return the moments of only the observed values in these cells.

    The E-step must have filled them from `filler`. Cells that are not independent of all others
    there, as under a tied covariance, were imputed properly and stay as they are.
    """
    if not (isinstance(moments, FullMoments) and isinstance(filler, FullMoments)):
        return moments  # the other types never include filled-in values
    share = moments.observed_share
    cells = cells & (share > 1e-6) & (np.abs(correlations(filler.covariance)).sum(2) < 1 + 1e-4)
    share, shift = share * cells, moments.mean - filler.mean
    second = ratio(moments.variance + shift**2 - (1 - share) * filler.variance, share)
    shift = ratio(shift, share)
    return _independent(moments, cells, filler.mean + shift, np.maximum(second - shift**2, 0))


def without_floor(moments: Moments, resolution: Array) -> Moments:
    """Remove the variance that came of filling missing values from a Gaussian at its floor."""
    if not isinstance(moments, FullMoments):
        return moments
    share, floor = (
        moments.observed_share,
        variance_floor(moments.mean, 0 * moments.mean, resolution),
    )
    at_floor = (moments.variance < floor * (1 + 1e-4)) & (share < 1 - 1e-9)
    if not at_floor.any():
        return moments
    excess = moments.variance - (1 - share) * floor
    varies = ~at_floor | ((excess > 1e-4 * floor) & (share > 0))
    covariance = moments.covariance * outer(varies)
    diagonal(covariance)[at_floor & varies] = ratio(excess, share)[at_floor & varies]
    return replace(moments, covariance=covariance)


def with_ridge_prior(moments: Moments, effective_n: Array) -> Moments:
    """Add pseudo-rows in which each sparsely observed column is independent of the others.

    This is the ridge prior of Schafer (1997). Without it, EM fits a column's few observed values
    exactly from the other columns, and the likelihood has no maximum.
    """
    if not isinstance(moments, FullMoments):
        return moments
    n_predictors, share = moments.mean.shape[1] - 1, moments.observed_share
    shortage = np.maximum(n_predictors - share * effective_n[:, None] / WELL_OBSERVED, 0)
    pseudo_rows = shortage * (1 - share)
    if pseudo_rows.max() < 1e-6:
        return moments
    return _attenuated(moments, ratio(effective_n[:, None], effective_n[:, None] + pseudo_rows))


def with_correlations_shrunk(moments: Moments, effective_n: Array) -> Moments:
    """Shrink all correlations by the share of their squares that is due to chance.

    This linear shrinkage (Schafer and Strimmer 2005) is stable inside EM. Shrinking eigenvalues
    is not: the values that it imputes can spread further in every step.
    """
    if not isinstance(moments, FullMoments):
        return moments
    squares = np.triu(correlations(moments.covariance) ** 2, 1)
    chance = np.triu(outer(moments.variance > 0) * (1 - squares) ** 2, 1).sum((1, 2)) / np.maximum(
        effective_n, 1
    )
    kept = 1 - np.clip(chance / (squares.sum((1, 2)) + 1e-30), 0, 1)
    return _attenuated(moments, kept[:, None])


def _attenuated(moments: FullMoments, kept: Array) -> FullMoments:
    """Multiply each correlation by the geometric mean of its two columns' `kept`."""
    covariance = moments.covariance * outer(np.sqrt(kept))
    diagonal(covariance)[...] = moments.variance
    return replace(moments, covariance=covariance)


def _independent(
    moments: DiagonalMoments | FullMoments, cells: Array, mean: Array, variance: Array
) -> Moments:
    """Give these cells this mean and variance, and no correlation with any other column."""
    mean, variance = (
        np.where(cells, mean, moments.mean),
        np.where(cells, variance, moments.variance),
    )
    if isinstance(moments, DiagonalMoments):
        return replace(moments, mean=mean, variance=variance)
    covariance = np.where(outer(~cells), moments.covariance, 0.0)
    diagonal(covariance)[...] = variance
    return replace(moments, mean=mean, covariance=covariance)
