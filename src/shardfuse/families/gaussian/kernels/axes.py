"""Scores Gaussians along axes that make several covariances diagonal at once.

Any two covariances have such axes. One square product then does the work of two triangular ones,
which BLAS is much better at, and leaves half as many numbers to square.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardfuse.families.gaussian.covariance import diagonal
from shardfuse.families.kernel import Precision, even_slices
from shardfuse.parallel.threads import in_threads
from shardfuse.table import Array

SKEW = {Precision.SINGLE: 1e-6, Precision.DOUBLE: 1e-9}  # left in a covariance on its axes
# Rounding the linear part shifts a whole component's densities, which EM would take for progress.
MOST_RISK = {Precision.SINGLE: 500, Precision.DOUBLE: 1e6}
BLOCK_AXES, BLOCK_BYTES = 640, 4000  # a product's height, and the length of its rows


class Axes(NamedTuple):
    directions: Array  # (groups, columns, columns)
    precisions: Array  # (groups, members or 1, columns), along the directions
    means: Array  # (groups, members, columns), along the directions


class SharedAxes(NamedTuple):
    maps: Array  # (groups, members + columns, 1 + columns): each member's linear part, then axes
    curvature: Array  # (groups, members or 1, 1, columns)

    def densities(self, chunk: Array) -> Array:
        """`chunk` is rows in the frame, under a row of ones. An odd component comes twice."""
        groups, height, width = self.maps.shape
        members, together = height - width + 1, max(1, BLOCK_AXES // height)
        densities = np.empty((groups, members, chunk.shape[1]), chunk.dtype)
        for rows in even_slices(chunk.shape[1], 1 + chunk[0].nbytes // BLOCK_BYTES):
            for first in range(0, groups, together):
                some = slice(first, first + together)
                maps = self.maps[some]
                along = (maps.reshape(-1, width) @ chunk[:, rows]).reshape(len(maps), height, -1)
                linear = along[:, :members].copy()
                squares = self.curvature[some] @ np.square(along, out=along)[:, None, members:]
                np.subtract(linear, squares[:, :, 0], out=densities[some, :, rows])
        return densities.reshape(groups * members, -1)


def tied_axes(mean: Array, white: Array) -> Axes:
    return Axes(white[:1], np.ones((1, 1, mean.shape[1])), (mean @ white[0].T)[None])


def paired_axes(mean: Array, white: Array, covariance: Array, precision: Precision) -> Axes | None:
    """Return None if some pair is so unlike that rounding spoils its axes."""
    pairs = np.minimum(np.arange(len(mean) + len(mean) % 2), len(mean) - 1).reshape(-1, 2)

    def find(pair: Array) -> tuple[Array, Array, float]:
        return _diagonalise(white[pair[0]], covariance[pair[1]], SKEW[precision])

    directions, variances, skew = map(np.array, zip(*in_threads(find, list(pairs)), strict=True))
    if not skew.max() < SKEW[precision]:
        return None
    precisions = np.stack([np.ones_like(variances), 1 / variances], axis=1)
    return Axes(directions, precisions, mean[pairs] @ directions.mT)


@np.errstate(all="ignore")
def _diagonalise(white: Array, covariance: Array, allowed: float) -> tuple[Array, Array, float]:
    """Turn `white` to make `covariance` diagonal. Return it, that diagonal, and the skew left."""
    root = np.linalg.cholesky(covariance)
    relative = white @ root
    if not np.abs(relative).max() < 1e12:
        return white, diagonal(relative), np.inf
    for turn in _turns(relative):
        directions = turn.T @ white
        spread = directions @ root
        variances = np.vecdot(spread, spread)
        spread /= np.sqrt(variances)[:, None]
        skew = float(np.linalg.norm(spread @ spread.T - np.eye(len(root))))
        if skew < allowed / 1000:  # a far row's error is its distance times the skew
            break
    return directions, variances, skew


def _turns(relative: Array) -> Iterator[Array]:
    yield np.linalg.eigh(relative @ relative.T)[1]
    yield np.linalg.svd(relative)[0]  # slower, but does not square the condition number


def share_axes(axes: Axes, peak: Array, reach: Array, precision: Precision) -> SharedAxes | None:
    """Return None if the means are too far apart for `precision` to expand the squares.

    `reach` is the size of each column's values.
    """
    directions, precisions, means = axes
    weights = np.broadcast_to(precisions, means.shape)
    centre = np.average(means, axis=1, weights=weights, keepdims=True)
    shifted = np.concatenate([-centre.mT, directions], axis=2)
    pull = weights * (means - centre)
    linear, distance = pull @ shifted, np.vecdot(pull, means - centre)
    risk = distance + np.linalg.norm(linear * np.append(1, reach), axis=2)
    if not risk.max() < MOST_RISK[precision]:
        return None
    peak = np.append(peak, peak[-1])[: distance.size].reshape(distance.shape)
    linear[:, :, 0] += peak - distance / 2
    maps = np.concatenate([linear, shifted], axis=1)
    return SharedAxes(*(a.astype(precision.dtype) for a in (maps, precisions[:, :, None] / 2)))
