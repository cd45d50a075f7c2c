"""Fast arithmetic for Gaussians, about one centre for all components."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from shardfuse.families.base import complete_moments
from shardfuse.families.covariance import LOG_2PI, diagonal, outer, whitener
from shardfuse.families.kernel import Frame, Kernel, Parameters, Precision, Terms
from shardfuse.families.natural import FeatureKernel
from shardfuse.statistics import Moments, ratio
from shardfuse.table import Array

CACHE_NUMBERS = 2**20


def whiten_in_frame(parameters: Parameters, frame: Frame) -> tuple[Array, Array, Array, float]:
    """Return means, whiteners and log normalisers for rows placed in `frame`, and the risk."""
    white, normaliser = whitener(parameters["covariance"])
    mean, white = (parameters["mean"] - frame.centre) / frame.scale, white * frame.scale
    size = mean**2 + diagonal(parameters["covariance"]) / frame.scale**2
    risk = np.linalg.norm((white**2).sum(1) * size, axis=1).max()
    return mean, white, normaliser, float(risk)


def centred_moments(raw: Array, frame: Frame) -> Moments:
    """Turn sums of [1, x][1, x]' into moments in the data's units."""
    weight = raw[:, 0, 0]
    raw = ratio(raw, weight[:, None, None])
    mean = raw[:, 0, 1:]
    spread = (raw[:, 1:, 1:] - outer(mean)) * outer(frame.scale)
    return complete_moments(weight, mean.shape[1], frame.centre + mean * frame.scale, spread)


def weighty_rows(shares: Array) -> Iterator[tuple[int, Array | None]]:
    """Yield each component with the rows that matter to it, or None if most do.

    The rows left out hold less of its weight than rounding would lose.
    """
    negligible = 1e-6 if shares.dtype == np.float32 else 1e-14
    matters = shares > negligible * shares.mean(1, keepdims=True)
    for component, mask in enumerate(matters):
        if count := np.count_nonzero(mask):
            yield component, np.flatnonzero(mask) if 2 * count < len(mask) else None


class DiagonalKernel(FeatureKernel):
    """Features x and x^2."""

    def __init__(self, frame: Frame, precision: Precision, gaps: bool) -> None:
        super().__init__(2 * len(frame.centre), len(frame.centre), precision, gaps)
        self.frame = frame

    def fill(self, x: Array, gaps: Array | None, out: Array) -> None:
        placed = self.frame.place(x, out[: self.columns])
        if gaps is not None:
            np.copyto(placed, 0, where=gaps)
        np.square(placed, out=out[self.columns :])

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        mean = (parameters["mean"] - self.frame.centre) / self.frame.scale
        precision = self.frame.scale**2 / parameters["covariance"]
        normaliser = (mean**2 * precision + np.log(parameters["covariance"]) + LOG_2PI) / 2
        risk = float(np.linalg.norm(mean**2 * precision + 1, axis=1).max())
        return self.terms(offset, np.hstack([mean * precision, -precision / 2]), normaliser, risk)

    def moments(self, sums: Array) -> Moments:
        raw = super().moments(sums)
        mean, square = np.split(raw.mean, 2, axis=1)
        spread = np.maximum(square - mean**2, 0) * self.frame.scale**2
        mean = self.frame.centre + mean * self.frame.scale
        return Moments(raw.weight, raw.observed, mean, spread)

    def risk(self, moments: Moments, step: Array) -> float:
        return self.frame.risk(moments, step)


class QuadraticKernel(FeatureKernel):
    """Features x and every product x_i x_j: best for few columns."""

    def __init__(self, frame: Frame, precision: Precision) -> None:
        columns = len(frame.centre)
        self.frame, self.pairs = frame, np.triu_indices(columns + 1)
        super().__init__(len(self.pairs[0]) - 1, columns, precision, gaps=False)
        self.count = np.where(self.pairs[0] == self.pairs[1], -0.5, -1.0)

    def fill(self, x: Array, gaps: Array | None, out: Array) -> None:
        placed = self.frame.place(x, out[: self.columns])
        start = self.columns
        for index, column in enumerate(placed):
            stop = start + self.columns - index
            np.multiply(column, placed[index:], out=out[start:stop])
            start = stop

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        mean, white, normaliser, risk = whiten_in_frame(parameters, self.frame)
        affine = np.concatenate([-white @ mean[:, :, None], white], axis=2)
        natural = (affine.mT @ affine)[:, *self.pairs] * self.count
        terms = self.terms(offset + natural[:, 0], natural[:, 1:], normaliser[:, None], risk)
        return replace(terms, peak=offset - normaliser)

    def moments(self, sums: Array) -> Moments:
        raw = np.empty((len(sums), self.columns + 1, self.columns + 1))
        raw[:, *self.pairs] = raw[:, *self.pairs[::-1]] = sums
        return centred_moments(raw, self.frame)

    def risk(self, moments: Moments, step: Array) -> float:
        return self.frame.risk(moments, step)


class WhiteningKernel(Kernel):
    """Whitens for many components in one product, a band of the triangle at a time."""

    def __init__(self, frame: Frame, precision: Precision) -> None:
        self.frame, self.precision, self.dtype = frame, precision, precision.dtype
        columns = len(frame.centre)
        self.width = columns + 1
        self.edges = np.linspace(0, columns, min(12, max(2, columns // 12)) + 1).astype(int)

    def suited_to(self, components: int) -> Kernel:
        """Building a feature for every pair of columns pays once enough components share it."""
        return self._quadratic if self.width <= min(49, 19 + 0.9 * components) else self

    @cached_property
    def _quadratic(self) -> Kernel:
        return QuadraticKernel(self.frame, self.precision)

    def chunk_rows(self, components: int) -> int:
        return (16384 if self.width <= 256 else 4096) // np.dtype(self.dtype).itemsize

    def encode(self, x: Array) -> Array:
        placed = np.empty((self.width, x.shape[1]), self.dtype)
        placed[0] = 1
        self.frame.place(x, placed[1:])
        return placed

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        mean, white, normaliser, risk = whiten_in_frame(parameters, self.frame)
        affine = np.concatenate([-white @ mean[:, :, None], white], axis=2) * np.sqrt(0.5)
        bands = (affine[:, a:b, : b + 1].astype(self.dtype) for a, b in pairwise(self.edges))
        return Terms(risk, tuple(bands), offset - normaliser)

    def log_density(self, terms: Terms, chunk: Array) -> tuple[Array, None]:
        assert terms.peak is not None
        constant, bands = terms.peak.astype(self.dtype), terms.arrays
        densities = np.repeat(constant[:, None], chunk.shape[1], axis=1)
        for some in self._batches(len(constant), chunk):
            for band in bands:
                _, height, reach = band.shape
                white = band[some].reshape(-1, reach) @ chunk[:reach]
                white = white.reshape(-1, height, chunk.shape[1])
                densities[some] -= np.einsum("kjn,kjn->kn", white, white)
        return densities, None

    def accumulate(self, chunk: Array, shares: Array, reused: Any) -> Array:
        raw = np.zeros((len(shares), self.width, self.width))
        picks = list(weighty_rows(shares))
        dense = np.array([component for component, rows in picks if rows is None], dtype=int)
        for some in self._batches(len(dense), chunk):
            share = shares[dense[some], None]
            for top, bottom in pairwise([0, *self.edges[1:] + 1]):
                sums = (share * chunk[top:bottom]).reshape(-1, chunk.shape[1]) @ chunk[:bottom].T
                raw[dense[some], top:bottom, :bottom] = sums.reshape(len(share), -1, bottom)
        if len(dense) < len(picks):
            by_row = chunk.T.copy()  # whole rows are far quicker to pick than columns
            for component, rows in picks:
                if rows is not None:
                    weighted = by_row.take(rows, axis=0)
                    weighted *= np.sqrt(shares[component].take(rows))[:, None]
                    raw[component] = weighted.T @ weighted
        return raw

    def _batches(self, components: int, chunk: Array) -> list[slice]:
        together = max(1, CACHE_NUMBERS // (int(self.edges[1]) * chunk.shape[1]))
        return [slice(first, first + together) for first in range(0, components, together)]

    def accumulate_all(self, chunk: Array) -> Array:
        return (chunk @ chunk.T)[None].astype(np.float64)

    def moments(self, sums: Array) -> Moments:
        lower = np.tril(sums)  # all that the bands are sure to fill
        return centred_moments(lower + np.tril(lower, -1).mT, self.frame)

    def risk(self, moments: Moments, step: Array) -> float:
        return self.frame.risk(moments, step)
