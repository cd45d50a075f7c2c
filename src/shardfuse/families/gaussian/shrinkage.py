"""Regularised covariances for components that have few rows for their columns."""

from dataclasses import replace

import numpy as np

from shardfuse.statistics.groups import ratio
from shardfuse.statistics.linalg import correlations, outer
from shardfuse.statistics.moments import FullMoments
from shardfuse.table import Array

NEGLIGIBLE_OVERFIT = 0.05  # nats per row; a component that overfits by less keeps its exact MLE
SELECTION = 0.9  # a component chose its rows, so they are worth this share of a random sample


def _pooled_basis(moments: FullMoments, effective_n: Array, noisy: bool) -> tuple[Array, Array]:
    """Return the maps into and out of coordinates in which the pooled covariance is the identity.

    If it is `noisy`, the eigenvalues of its correlation matrix are shrunk first. Directions in
    which no component varies are left out.
    """
    pooled = np.tensordot(moments.weight / moments.weight.sum(), moments.covariance, 1)
    std = np.sqrt(np.maximum(pooled.diagonal(), 0))
    inverse, varying = ratio(np.ones(len(std)), std), np.flatnonzero(std)
    values, axes = np.linalg.eigh((pooled * outer(inverse))[np.ix_(varying, varying)])
    vectors = np.eye(len(std))[:, varying] @ axes
    if noisy and len(varying) > 1:
        selection = SELECTION if len(effective_n) > 1 else 1
        values = _shrink_eigenvalues(values, selection * (effective_n.sum() - len(effective_n)))
    real = values > 1e-13 * values.max(initial=1)
    vectors, roots = vectors[:, real], np.sqrt(values[real])
    return vectors / roots * inverse[:, None], vectors * roots * std[:, None]


def _is_noisy(moments: FullMoments, effective_n: Array) -> bool:
    """Say whether there are too few rows to trust even the pooled covariance as a target."""
    return bool(effective_n.sum() < 50 * moments.mean.shape[1])


def smooth_covariances(moments: FullMoments, effective_n: Array) -> tuple[FullMoments, Array]:
    """Add pseudo-rows that have the pooled covariance's shape and the component's own scale.

    Their number is chosen for each component by generalised cross-validation, and returned too.
    """
    inward, outward = _pooled_basis(moments, effective_n, _is_noisy(moments, effective_n))
    rank = inward.shape[1]
    if not rank:
        return moments, np.zeros(len(effective_n))
    values = np.maximum(np.linalg.eigvalsh(inward.T @ moments.covariance @ inward), 0)
    scale = np.maximum(values.mean(1), 1e-12)
    count = np.maximum(effective_n, 2)[:, None]
    # Rows that are fewer than their columns are worth only the directions that they span.
    spanned = (values > 1e-6 * values[:, -1:]).sum(1, keepdims=True)
    count = np.where(count <= rank, np.clip(spanned + 1, 2, count), count)
    added = rank * 2.0 ** np.arange(-12, 3)
    scatter = (count * values / scale[:, None])[:, None, :]
    padded = scatter + added[:, None]
    rest = np.maximum(1 - (1 + (scatter / padded).sum(2)) / count, 1e-9)  # 1 - mean leverage
    loss = np.log(padded).sum(2) + np.log(rest) - rank * np.log(count + added - 1)
    added = added[(loss + (count + added - 1) * (1 / rest - 1)).argmin(1)]
    share = added / (count[:, 0] + added)
    covariance = moments.covariance * (1 - share)[:, None, None]
    covariance += (share * scale)[:, None, None] * (outward @ outward.T)
    return replace(moments, covariance=covariance), added


def shrink_covariances(moments: FullMoments, effective_n: Array) -> FullMoments:
    """Shrink each covariance's eigenvalues, relative to the pooled covariance.

    For a single component they are those of the correlation matrix, and the variances stay.
    Unlike a ridge, this leaves a direction that really is thin as thin as it is.
    """
    n_columns = np.count_nonzero(moments.variance.any(0))
    overfitted = np.flatnonzero(n_columns**2 / 4 > NEGLIGIBLE_OVERFIT * effective_n)
    if n_columns < 2 or not len(overfitted):
        return moments
    if len(effective_n) == 1:
        if _is_uncorrelated(moments, effective_n[0]):
            return replace(moments, covariance=np.diag(moments.variance[0])[None])
        _, outward = _pooled_basis(moments, effective_n, noisy=True)
        std = np.sqrt(np.maximum(moments.variance[0], 0))
        outward *= ratio(std, np.linalg.norm(outward, axis=1))[:, None]
        return replace(moments, covariance=(outward @ outward.T)[None])
    inward, outward = _pooled_basis(moments, effective_n, _is_noisy(moments, effective_n))
    covariance = moments.covariance.copy()
    for k in overfitted if inward.shape[1] > 1 else ():
        values, axes = np.linalg.eigh(inward.T @ covariance[k] @ inward)
        if values[-1] > 1e-20:
            if effective_n[k] > len(values):  # enough rows to show that a flat direction is real
                real = values > 1e-11 * values[-1]
                values, axes = values[real], axes[:, real]
            axes = outward @ axes
            shrunk = _shrink_eigenvalues(values, SELECTION * (effective_n[k] - 1))
            change = (axes * (shrunk - values)) @ axes.T
            covariance[k] += (change + change.T) / 2
    return replace(moments, covariance=covariance)


def _is_uncorrelated(moments: FullMoments, n_samples: float) -> bool:
    """Say whether the squared correlations add up to no more than chance (Schott 2005).

    Shrinking the eigenvalues would still leave some of their noise, which many columns add up.
    """
    n_pairs = (n_columns := np.count_nonzero(moments.variance > 0)) * (n_columns - 1) / 2
    squares = (np.triu(correlations(moments.covariance[0]), 1) ** 2).sum()
    return bool(squares * (n_samples - 1) < min(n_pairs + 3 * np.sqrt(2 * n_pairs), 2 * n_pairs))


def _shrink_eigenvalues(values: Array, degrees_of_freedom: float) -> Array:
    """Apply quadratic-inverse shrinkage (Ledoit and Wolf 2022) to ascending sample eigenvalues."""
    degrees_of_freedom = max(degrees_of_freedom, 1.0)
    concentration, rank = len(values) / degrees_of_freedom, len(values)
    if concentration > 1:
        rank = min(int(degrees_of_freedom), int((values > 1e-6 * values[-1]).sum()))
    inverse = values[-1] / np.maximum(values[-rank:], 1e-12 * values[-1])
    bandwidth = (min(concentration, 1 / concentration) ** 2 / len(values)) ** 0.35
    # The smoothed Stein shrinker and its conjugate are the two parts of one complex mean.
    stein = (inverse[:, None] / (inverse[:, None] * (1 + 1j * bandwidth) - inverse)).mean(0)
    if rank == len(values):
        shrunk = 1 / (inverse * np.abs(1 - concentration + concentration * stein) ** 2)
    else:
        null = np.full(len(values) - rank, 1 / ((len(values) / rank - 1) * inverse.mean()))
        shrunk = np.concatenate([null, 1 / (inverse * np.abs(stein) ** 2)])
    return shrunk * values.sum() / shrunk.sum()
