"""The distribution of a Gaussian's missing columns given the others, for many rows at once."""

import numpy as np

from shardfuse.families.gaussian.kernels.missing import invert_many
from shardfuse.families.kernel import Parameters
from shardfuse.statistics.groups import members
from shardfuse.statistics.linalg import whitener
from shardfuse.table import Array, missing_patterns

BATCH_NUMBERS = 2**19  # in the conditional covariances that are held at once
SWEPT_COLUMNS = 12  # larger matrices are inverted faster by LAPACK than by the sweep operator


def regress(parameters: Parameters, residual: Array, component: Array) -> tuple[Array, Array]:
    """Return the conditional mean and variance of each NaN in (n_columns, n) residuals.

    Row i belongs to `component[i]`. With precision matrix P, the missing columns m have covariance
    C = inv(P[m, m]) and mean -C (P r)[m]. Both results are 0 in the observed cells.
    """
    white, _ = whitener(parameters["covariance"])
    precision, missing = white.mT @ white, np.isnan(residual.T)
    gradient = np.where(missing, 0, residual.T)
    for rows in members(component):
        gradient[rows] = gradient[rows] @ precision[component[rows[0]]]
    mean, variance = np.zeros((2, *missing.shape))
    counts, (_, pattern) = missing.sum(1), missing_patterns(missing)
    for alike in members(counts):
        if not (count := counts[alike[0]]):
            continue
        for rows in np.array_split(
            alike, min(len(alike), 1 + len(alike) * count**2 // BATCH_NUMBERS)
        ):
            columns = np.nonzero(missing[rows])[1].reshape(-1, count).T
            keys = pattern[rows] * len(precision) + component[rows]
            _, first, which = np.unique(keys, return_index=True, return_inverse=True)
            block = precision[component[rows[first]], columns[:, None, first], columns[:, first]]
            inverse = _inverse(block).take(which, axis=2)
            mean[rows, columns] = -np.einsum("abn,bn->an", inverse, gradient[rows, columns])
            variance[rows, columns] = np.einsum("aan->an", inverse)
    return mean.T, variance.T


def _inverse(matrices: Array) -> Array:
    """Invert (m, m, n) positive definite matrices."""
    if len(matrices) <= SWEPT_COLUMNS:
        return invert_many(np.ascontiguousarray(matrices)[None])[0][0]
    white, _ = whitener(matrices.transpose(2, 0, 1))
    return (white.mT @ white).transpose(1, 2, 0)


def conditional_normal(
    parameters: Parameters, column: int, x: Array, component: Array
) -> tuple[Array, Array]:
    """Return the mean and standard deviation of a column that is NaN in (n_columns, n) rows."""
    centre = parameters["mean"][component].T
    shift, variance = regress(parameters, x - centre, component)
    return centre[column] + shift[column], np.sqrt(variance[column])


def conditional_draws(parameters: Parameters, x: Array, drawn: Array, component: Array) -> Array:
    """Turn unconditional draws into draws given the observed cells of `x`, by Matheron's rule."""
    return np.where(np.isnan(x), drawn + regress(parameters, x - drawn, component)[0], x)
