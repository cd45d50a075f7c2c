"""Imputing a component's moments, in columns that it hardly observed, from other components."""

from dataclasses import replace
from functools import singledispatch

import numpy as np

from shardfuse.statistics.groups import members, ratio
from shardfuse.statistics.linalg import conditional, outer
from shardfuse.statistics.moments import FullMoments, Moments, SomeMoments, stack_moments
from shardfuse.table import Array


def reliability(moments: Moments, effective_n: Array, same_cluster: bool) -> Array:
    """Return how far each component's own moments of each column should stand, from 0 to 1.

    An estimate from hardly more observations than it has unknowns is noise. If all components
    describe the `same_cluster`, each also counts only for the share of rows that it observed.
    """
    share = moments.observed_share
    unknowns = moments.mean.shape[1] if moments.joint else 1
    evidence = (share * effective_n[:, None]) ** 2
    own = share + (1 - share) * evidence / (evidence + (4 * unknowns) ** 2)
    own = own * share if same_cluster else own
    best = own.max(0)
    # Where none observed enough to correct the others, each keeps its own estimate.
    own = ratio(own, best) + (share > 0) * np.maximum(1 - best / 0.05, 0)
    own = np.where(best > 0, own, 1.0)
    return np.where(own > 0.8, 1.0, own)


def blend_with_total(moments: SomeMoments, own: Array) -> SomeMoments:
    """Keep a share `own` (K, n_columns) of each column's moments, and take the rest from the total.

    The columns must be independent: `moments` are not `FullMoments`.
    """
    if (own == 1).all():
        return moments
    own = np.where(moments.observed.any(0), own, 1.0)
    overall = moments.total()[np.zeros(len(own), dtype=int)]
    blend = replace(moments, observed=own) + replace(overall, observed=1.0 - own)
    return replace(blend, weight=moments.weight, observed=moments.observed)


@singledispatch
def impute_moments(
    moments: Moments, own: Array, n_samples: float, resolution: Array | float = 0
) -> Moments:
    """Keep a share `own` (K, n_columns) of each column's moments, and impute the rest.

    `n_samples` is the effective number of rows behind all the components. A column that varies
    by far less than its `resolution` predicts nothing.
    """
    return blend_with_total(moments, own)


@impute_moments.register
def _impute_by_regression(
    moments: FullMoments, own: Array, n_samples: float, resolution: Array | float = 0
) -> FullMoments:
    """Impute by ridge regression on a component's other columns.

    A component that keeps a share s of a column counts as s rows with that column and 1 - s rows
    without it. EM on those groups of rows gives one Gaussian, whose conditionals fill them in.
    """
    if (own == 1).all():
        return moments
    levels = np.sort(np.column_stack([np.zeros(len(own)), own, np.ones(len(own))]), axis=1)
    owner, level = np.nonzero(np.diff(levels, axis=1))
    parts = moments[owner].scaled(np.diff(levels, axis=1)[owner, level])
    patterns, which = np.unique(
        own[owner] <= levels[owner, level, None], axis=0, return_inverse=True
    )
    marginal = replace(moments.by_column(), observed=own * moments.weight[:, None]).total()
    # One row of independent columns, the ridge prior of Schafer (1997). Without it, a column that
    # hardly varies where another is observed would predict that one with a boundless slope.
    ridge = marginal.variance[0] / max(n_samples, 1)
    # Or else the rounding errors in a constant column's moments would pass for a predictor.
    ridge = np.abs(ridge) + np.maximum(1e-13 * np.abs(marginal.mean[0]), resolution / 30) ** 2
    totals = parts.merge(which)
    if patterns[0].any():  # no rows have every column, so EM starts from independent columns
        independent = np.diag(marginal.variance[0])[None]
        overall = FullMoments(marginal.weight, marginal.observed, marginal.mean, independent)
    else:
        overall = totals[:1]

    def filled(groups: list[FullMoments]) -> FullMoments:
        penalty = ridge * (marginal.weight / overall.weight)
        pairs = zip(groups, patterns, strict=True)
        return stack_moments(
            [
                completed(some, missing, overall.mean, overall.covariance, penalty)
                for some, missing in pairs
            ]
        )

    by_pattern = [totals[index : index + 1] for index in range(len(patterns))]
    for _ in range(max(10, 400 // len(patterns))):
        before, overall = overall, filled(by_pattern).total()
        change = np.abs(overall.covariance - before.covariance)
        if (change <= 1e-7 * outer(np.sqrt(np.abs(overall.variance)))).all():
            break
    groups = members(which)
    imputed = filled([parts[some] for some in groups]).merge(owner[np.concatenate(groups)])
    return replace(moments, mean=imputed.mean, covariance=imputed.covariance)


def completed(
    moments: FullMoments, missing: Array, mean: Array, covariance: Array, ridge: Array
) -> FullMoments:
    """Replace the moments of the `missing` columns by their expectations under a Gaussian.

    `mean` and `covariance` have a leading axis: one Gaussian for all components, or one for each.
    """
    if not missing.any():
        return moments
    known = np.flatnonzero(~missing)
    slopes, residual = conditional(covariance, missing, ridge)
    fill = np.tile(np.eye(len(missing))[:, known], (len(mean), 1, 1))
    fill[:, missing] = slopes
    filled = fill @ moments.covariance[:, known[:, None], known] @ fill.mT
    filled[:, outer(missing)] += residual.reshape(len(residual), -1)
    shift = (fill @ (moments.mean - mean)[:, known, None])[:, :, 0]
    return replace(moments, mean=np.where(missing, mean + shift, moments.mean), covariance=filled)
