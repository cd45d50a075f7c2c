"""Linear algebra on stacks of covariance matrices. None of it depends on the columns' units."""

import numpy as np

from shardfuse.table import Array

LOG_2PI = float(np.log(2 * np.pi))
RANK_FLOOR = 1e-10  # of a variance; float64 cannot factor a flatter matrix to six digits
UNKNOWN_VARIANCE = 1e-6  # for a column with neither spread nor resolution, such as an empty one


def diagonal(matrices: Array) -> Array:
    """Return a writable view of the diagonals."""
    return np.einsum("...ii->...i", matrices)


def outer(vectors: Array) -> Array:
    return vectors[..., :, None] * vectors[..., None, :]


def correlations(covariance: Array) -> Array:
    """Return the correlation matrices, with zeros for a column that does not vary."""
    scale = outer(np.sqrt(np.maximum(diagonal(covariance), 0)))
    return np.clip(covariance, -scale, scale) / np.where(scale > 0, scale, 1)


def variance_floor(mean: Array, variance: Array, resolution: Array) -> Array:
    """Return the least variance that a column may have: that of rounding to its resolution."""
    rounding = np.maximum(resolution, np.finfo(np.float64).eps * np.abs(mean) * (resolution > 0))
    floor = np.maximum(RANK_FLOOR * variance, rounding**2 / 12)
    return np.where(floor > 1e-305, floor, UNKNOWN_VARIANCE)


def is_positive_definite(matrices: Array) -> bool:
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return True


def floored(covariance: Array, floor: Array) -> Array:
    """Return the likeliest covariances that are at least diag(`floor`) in every direction.

    Unlike a ridge, this leaves a matrix that is wide enough exactly as it is.
    """
    covariance = covariance.copy()
    excess = covariance.copy()
    constant = diagonal(covariance) == 0
    diagonal(covariance)[constant] = floor[constant]
    diagonal(excess)[...] -= np.where(constant, -floor, floor)
    if is_positive_definite(excess):
        return covariance
    narrow = [k for k in range(len(excess)) if not is_positive_definite(excess[k])]
    # An extrapolated matrix can be indefinite, with entries far larger than its diagonal.
    size = np.maximum(np.abs(diagonal(covariance[narrow])), floor[narrow])
    size = ((covariance[narrow] / np.sqrt(size)[:, None, :]) ** 2).max(2)
    unit = np.sqrt(np.maximum(floor[narrow], RANK_FLOOR * size))
    values, vectors = np.linalg.eigh(covariance[narrow] / outer(unit))
    lift = vectors * unit[:, :, None] * np.sqrt(np.maximum(1 - values, 0))[:, None, :]
    covariance[narrow] += lift @ lift.mT
    return covariance


def whitener(covariance: Array) -> tuple[Array, Array]:
    """Return lower-triangular W with W covariance W' = I, and the log normalisers."""
    unit = np.sqrt(diagonal(covariance))
    root = np.linalg.cholesky(covariance / outer(unit))
    normaliser = np.log(diagonal(root) * unit).sum(-1) + 0.5 * LOG_2PI * unit.shape[-1]
    return _invert_lower(root) / unit[..., None, :], normaliser


def _invert_lower(root: Array) -> Array:
    """Invert by blocks, since numpy's general inverse does eight times the work."""
    size = root.shape[-1]
    if size <= 24:
        return np.linalg.inv(root) * np.tri(size)
    half = size // 2
    inverse = np.zeros_like(root)
    inverse[..., :half, :half] = top = _invert_lower(root[..., :half, :half])
    inverse[..., half:, half:] = bottom = _invert_lower(root[..., half:, half:])
    inverse[..., half:, :half] = -bottom @ root[..., half:, :half] @ top
    return inverse


def square_root(covariance: Array) -> Array:
    """Return R with R R' = covariance, which may be singular."""
    unit = np.sqrt(np.maximum(diagonal(covariance), 0))
    values, vectors = np.linalg.eigh(correlations(covariance))
    return (unit[..., None] * vectors * np.sqrt(np.maximum(values, 0))[..., None, :]) @ vectors.mT


def conditional(covariance: Array, unknown: Array, ridge: Array) -> tuple[Array, Array]:
    """Regress the `unknown` columns of K Gaussians on the others.

    `unknown` is a boolean mask, and `ridge` is added to each predictor's variance. Returns the
    slopes (K, n_unknown, n_known) and the covariances of the residuals.
    """
    known = ~unknown
    predictors = covariance[:, known][:, :, known] + np.diag(ridge[known])
    scale = np.sqrt(np.maximum(diagonal(predictors), 0))
    scale = np.where(scale > 0, scale, np.inf)[:, None]  # a constant column predicts nothing
    correlation = predictors / scale / scale.mT
    diagonal(correlation)[...] = 1 + RANK_FLOOR
    cross = covariance[:, known][:, :, unknown] / scale.mT
    slopes = np.linalg.solve(correlation, cross).mT / scale
    to_residuals = np.tile(np.eye(len(unknown))[unknown], (len(covariance), 1, 1))
    to_residuals[:, :, known] = -slopes
    return slopes, to_residuals @ covariance @ to_residuals.mT
