"""Linear algebra on stacks of covariance matrices. None of it depends on the columns' units."""

from dataclasses import replace

import numpy as np

from shardfuse.statistics.statistics import Moments
from shardfuse.table import Array

LOG_2PI = float(np.log(2 * np.pi))
RANK_FLOOR = 1e-10  # of a variance; float64 cannot factor a flatter matrix to six digits
CONSTANT_VARIANCE = 1e-6  # for a column that never varies, and so has no unit to go by


def diagonal(matrices: Array) -> Array:
    """A view that can be written to."""
    return np.einsum("...ii->...i", matrices)


def outer(vectors: Array) -> Array:
    return vectors[..., :, None] * vectors[..., None, :]


def variance_floor(variance: Array, step: Array | None) -> Array:
    floor = np.maximum(RANK_FLOOR * variance, 0 if step is None else step**2 / 12)
    return np.where(floor > 1e-305, floor, CONSTANT_VARIANCE)


def without_filled_spread(moments: Moments, constant: Array) -> Moments:
    """Take from `constant` columns the spread that comes of filling their gaps from the floor.

    Left there, it would pass for real, and shrink by the share of gaps in every step, for ever.
    """
    assert moments.spread is not None
    varies = ~constant | (moments.variance > 2 * CONSTANT_VARIANCE)
    return replace(moments, spread=moments.spread * (outer(varies) if moments.joint else varies))


def is_positive_definite(matrices: Array) -> bool:
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return True


def floored(covariance: Array, step: Array | None) -> Array:
    """Return the likeliest covariances that are at least the floor in every direction.

    Unlike a ridge, this leaves a matrix that is wide enough exactly as it is.
    """
    floor = variance_floor(diagonal(covariance), step)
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
    """By halves, since numpy's general inverse does eight times the work."""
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
    values, vectors = np.linalg.eigh(covariance / outer(np.where(unit > 0, unit, 1)))
    return (unit[..., None] * vectors * np.sqrt(np.maximum(values, 0))[..., None, :]) @ vectors.mT
