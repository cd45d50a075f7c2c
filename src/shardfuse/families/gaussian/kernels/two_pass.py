"""Arithmetic for Gaussians about each component's own centre, which nothing can cancel."""

from typing import Any

import numpy as np

from shardfuse.families.gaussian.covariance import LOG_2PI, outer, whitener
from shardfuse.families.gaussian.kernels.features import weighty_rows
from shardfuse.families.kernel import Kernel, Parameters, Terms
from shardfuse.statistics.statistics import Moments, ratio
from shardfuse.table import Array


class CarefulKernel(Kernel):
    """Two passes over a chunk for each component. Only diagonal covariances may meet gaps."""

    def __init__(self, columns: int, joint: bool, gaps: bool) -> None:
        self.width, self.joint, self.gaps = columns, joint, gaps

    def encode(self, x: Array) -> Array:
        return np.ascontiguousarray(x)

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        covariance = parameters["covariance"]
        if self.joint:
            white, normaliser = whitener(covariance)
        else:
            white, normaliser = covariance**-0.5, (np.log(covariance) + LOG_2PI) / 2
        peak = offset - normaliser if self.joint else None
        return Terms(0.0, (parameters["mean"], white, normaliser, offset), peak)

    def log_density(self, terms: Terms, chunk: Array) -> tuple[Array, None]:
        densities = np.empty((len(terms.arrays[0]), chunk.shape[1]))
        for out, mean, white, normaliser, offset in zip(densities, *terms.arrays, strict=True):
            residual = chunk - mean[:, None]
            if self.joint:
                residual = white @ residual
                out[...] = offset - normaliser - np.einsum("jn,jn->n", residual, residual) / 2
            else:
                cells = (residual * white[:, None]) ** 2 / 2 + normaliser[:, None]
                out[...] = offset - (np.nansum if self.gaps else np.sum)(cells, axis=0)
        return densities, None

    def accumulate(self, chunk: Array, shares: Array | None, reused: Any) -> Moments:
        size = (1 if shares is None else len(shares), self.width)
        weight = np.array([float(chunk.shape[1])]) if shares is None else shares.sum(1)
        observed, mean = np.repeat(weight[:, None], self.width, axis=1), np.zeros(size)
        spread = np.zeros((*size, self.width) if self.joint else size)
        for k, rows in [(0, None)] if shares is None else weighty_rows(shares):
            x, share = chunk, None if shares is None else shares[k]
            if rows is not None and share is not None:
                x, share = chunk.take(rows, axis=1), share[rows]
            if self.gaps:
                observed[k], mean[k], spread[k] = _column_moments(x, share)
            else:
                mean[k], spread[k] = _moments(x, share, self.joint)
        return Moments(weight, observed, mean, spread)

    def accumulate_all(self, x: Array) -> Moments:
        return self.accumulate(self.encode(x), None, None)


def _moments(x: Array, share: Array | None, joint: bool) -> tuple[Array, Array]:
    # Measuring from a row of the data leaves a constant column's variance exactly zero.
    origin = x[:, 0 if share is None else share.argmax()]
    residual = x - origin[:, None]
    total = x.shape[1] if share is None else share.sum()
    shift = (residual.sum(1) if share is None else residual @ share) / total
    square = None
    if share is None and not joint:
        square = np.vecdot(residual, residual) / total - shift**2
    if square is None or (shift**2 > 100 * square).any():
        residual -= shift[:, None]
        if share is not None:
            residual *= np.sqrt(share)
        square = (residual @ residual.T if joint else np.vecdot(residual, residual)) / total
    return origin + shift, square


def _column_moments(x: Array, share: Array | None) -> tuple[Array, Array, Array]:
    gaps = np.isnan(x)
    weight = ~gaps * (1.0 if share is None else share)
    x = np.where(gaps, 0, x)
    origin = np.take_along_axis(x, weight.argmax(1)[:, None], axis=1)
    observed = weight.sum(1)
    mean = origin[:, 0] + ratio(np.vecdot(x - origin, weight), observed)
    return observed, mean, ratio(np.vecdot((x - mean[:, None]) ** 2, weight), observed)


def completed(moments: Moments, gaps: Array, parameters: Parameters) -> Moments:
    """Replace what the moments say about the columns in `gaps` by one Gaussian's expectations."""
    assert moments.spread is not None
    if not gaps.any():
        return moments
    white, _ = whitener(parameters["covariance"][0])
    centre, seen = parameters["mean"][0], np.flatnonzero(~gaps)
    # Least squares on the whitener, where the precision matrix would square its condition.
    unit = np.linalg.norm(white[:, gaps], axis=0)
    solver = np.linalg.pinv(white[:, gaps] / unit) / unit[:, None]
    carry = np.eye(len(gaps))[:, seen]
    carry[gaps] = -solver @ white[:, seen]
    spread = carry @ moments.spread[:, seen[:, None], seen] @ carry.T
    spread[:, outer(gaps)] += (solver @ solver.T).ravel()
    mean = np.where(gaps, centre + (moments.mean - centre)[:, seen] @ carry.T, moments.mean)
    return Moments(moments.weight, moments.observed, mean, spread)
