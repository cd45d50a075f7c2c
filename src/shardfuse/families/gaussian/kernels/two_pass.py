"""The two-pass algorithm: residuals are taken about each component's own mean, so none cancels."""

from typing import Any

import numpy as np

from shardfuse.families.gaussian.kernels.features import significant_rows
from shardfuse.families.kernel import Kernel, Parameters, Terms
from shardfuse.statistics.groups import ratio
from shardfuse.statistics.linalg import LOG_2PI, whitener
from shardfuse.statistics.moments import DiagonalMoments, FullMoments, Moments
from shardfuse.table import Array


class _TwoPassKernel(Kernel):
    def encode(self, x: Array) -> Array:
        return np.ascontiguousarray(x)

    def accumulate_all(self, x: Array) -> Moments:
        return self.accumulate(self.encode(x), None, None)  # type: ignore[arg-type]


class TwoPassFullKernel(_TwoPassKernel):
    """For complete rows."""

    def __init__(self, n_columns: int) -> None:
        self.width = n_columns

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        white, normaliser = whitener(parameters["covariance"])
        return Terms(0.0, (parameters["mean"], white, offset - normaliser), offset - normaliser)

    def log_density(self, terms: Terms, chunk: Array) -> tuple[Array, None]:
        densities = np.empty((len(terms.arrays[0]), chunk.shape[1]))
        for out, mean, white, peak in zip(densities, *terms.arrays, strict=True):
            residual = white @ (chunk - mean[:, None])
            out[...] = peak - np.einsum("jn,jn->n", residual, residual) / 2
        return densities, None

    def accumulate(self, chunk: Array, resp: Array | None, reused: Any) -> FullMoments:
        weight, parts = _by_component(chunk, resp)
        mean = np.zeros((len(weight), self.width))
        covariance = np.zeros((*mean.shape, self.width))
        for k, x, row_weights in parts:
            origin, residual, shift = _about_a_row(x, row_weights)
            residual = _centred(residual, shift, row_weights)
            mean[k], covariance[k] = origin + shift, residual @ residual.T
            covariance[k] /= x.shape[1] if row_weights is None else row_weights.sum()
        return FullMoments.complete(weight, self.width, mean, covariance)


class TwoPassDiagonalKernel(_TwoPassKernel):
    def __init__(self, n_columns: int, has_missing: bool) -> None:
        self.width, self.has_missing = n_columns, has_missing

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        variance = parameters["covariance"]
        normaliser = (np.log(variance) + LOG_2PI) / 2
        return Terms(0.0, (parameters["mean"], variance**-0.5, normaliser, offset))

    def log_density(self, terms: Terms, chunk: Array) -> tuple[Array, None]:
        densities = np.empty((len(terms.arrays[0]), chunk.shape[1]))
        for out, mean, white, normaliser, offset in zip(densities, *terms.arrays, strict=True):
            cells = ((chunk - mean[:, None]) * white[:, None]) ** 2 / 2 + normaliser[:, None]
            out[...] = offset - (np.nansum if self.has_missing else np.sum)(cells, axis=0)
        return densities, None

    def accumulate(self, chunk: Array, resp: Array | None, reused: Any) -> DiagonalMoments:
        weight, parts = _by_component(chunk, resp)
        observed = np.repeat(weight[:, None], self.width, axis=1)
        mean, variance = np.zeros((2, *observed.shape))
        for k, x, row_weights in parts:
            if self.has_missing:
                observed[k], mean[k], variance[k] = _observed_moments(x, row_weights)
            else:
                mean[k], variance[k] = _complete_moments(x, row_weights)
        return DiagonalMoments(weight, observed, mean, variance)


def _by_component(chunk: Array, resp: Array | None) -> tuple[Array, Any]:
    """Return the components' weights, and each one's index, rows and weights of rows."""
    if resp is None:
        return np.array([float(chunk.shape[1])]), [(0, chunk, None)]
    return resp.sum(1), (
        (k, chunk, resp[k]) if rows is None else (k, chunk.take(rows, axis=1), resp[k, rows])
        for k, rows in significant_rows(resp)
    )


def _about_a_row(x: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """Return a row, the residuals from it and their mean. A constant column's are exactly zero."""
    origin = x[:, 0 if weights is None else weights.argmax()]
    residual = x - origin[:, None]
    shift = residual.mean(1) if weights is None else residual @ weights / weights.sum()
    return origin, residual, shift


def _centred(residual: Array, shift: Array, weights: Array | None) -> Array:
    residual -= shift[:, None]
    return residual if weights is None else np.multiply(residual, np.sqrt(weights), out=residual)


def _complete_moments(x: Array, weights: Array | None) -> tuple[Array, Array]:
    origin, residual, shift = _about_a_row(x, weights)
    if weights is None:
        variance = np.vecdot(residual, residual) / x.shape[1] - shift**2
        if (shift**2 <= 100 * variance).all():  # the origin is typical, so one pass is enough
            return origin + shift, variance
    residual = _centred(residual, shift, weights)
    total = x.shape[1] if weights is None else weights.sum()
    return origin + shift, np.vecdot(residual, residual) / total


def _observed_moments(x: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """Return each column's observed weight, and the mean and variance of its observed values."""
    missing = np.isnan(x)
    weight = ~missing * (1.0 if weights is None else weights)
    x = np.where(missing, 0, x)
    origin = np.take_along_axis(x, weight.argmax(1)[:, None], axis=1)
    observed = weight.sum(1)
    mean = origin[:, 0] + ratio(np.vecdot(x - origin, weight), observed)
    return observed, mean, ratio(np.vecdot((x - mean[:, None]) ** 2, weight), observed)
