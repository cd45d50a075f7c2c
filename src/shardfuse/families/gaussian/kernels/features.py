"""Fast arithmetic for Gaussians, about one centre for all components."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from shardfuse.families.base import complete_moments
from shardfuse.families.gaussian.covariance import LOG_2PI, diagonal, outer, whitener
from shardfuse.families.kernel import Frame, Job, Kernel, Parameters, Terms, even_slices
from shardfuse.families.natural import FeatureKernel
from shardfuse.statistics.statistics import Moments, ratio
from shardfuse.table import Array

SCORED_CELLS = 80_000  # stay in a core's own cache


def whiten_in_frame(parameters: Parameters, frame: Frame) -> tuple[Array, ...]:
    """Return means, whiteners, log normalisers and risks, for rows placed in `frame`."""
    white, normaliser = whitener(parameters["covariance"])
    mean, white = (parameters["mean"] - frame.centre) / frame.scale, white * frame.scale
    size = mean**2 + diagonal(parameters["covariance"]) / frame.scale**2
    risk = np.linalg.norm((white**2).sum(1) * size, axis=1)
    return mean, white, normaliser, risk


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


class ProductsKernel(FeatureKernel):
    """Features x and products of its entries. Only x is kept, placed in the frame."""

    def __init__(self, job: Job, features: int, gaps: bool) -> None:
        super().__init__(features, len(job.sample), job.precision, gaps)
        self.job, self.frame = job, job.frame

    @property
    def stored(self) -> int:
        return self.columns

    def encode(self, x: Array) -> Array:
        return self.frame.place(x, np.empty(x.shape, self.dtype))

    def expand(self, encoded: Array) -> tuple[Any, Array | None]:
        return self.featured(encoded)

    def risk(self, moments: Moments, step: Array) -> float:
        return self.frame.risk(moments, step)


class DiagonalKernel(ProductsKernel):
    """Features x and x^2."""

    def __init__(self, job: Job) -> None:
        super().__init__(job, 2 * len(job.sample), job.gaps)

    def suited_to(self, components: int) -> Kernel:
        wide = self.columns >= max(8, components)
        return self._scorer if wide and self.job.scores_only and not self.gaps else self

    @cached_property
    def _scorer(self) -> Kernel:
        return DiagonalScorer(self.job)

    def fill(self, x: Array, gaps: Array | None, out: Array) -> None:
        placed = out[: self.columns]
        placed[...] = x
        if gaps is not None:
            np.copyto(placed, 0, where=gaps)
        np.square(placed, out=out[self.columns :])

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        mean = (parameters["mean"] - self.frame.centre) / self.frame.scale
        precision = self.frame.scale**2 / parameters["covariance"]
        pull = mean * precision
        size = mean * pull + 1
        normaliser = (size + np.log(parameters["covariance"]) + (LOG_2PI - 1)) / 2
        natural = np.concatenate([pull, -0.5 * precision], axis=1)
        return self.terms(offset, natural, normaliser, float(np.vecdot(size, size).max() ** 0.5))

    def moments(self, sums: Array) -> Moments:
        raw = super().moments(sums)
        mean, square = raw.mean[:, : self.columns], raw.mean[:, self.columns :]
        spread = np.maximum(square - mean**2, 0) * self.frame.scale**2
        mean = self.frame.centre + mean * self.frame.scale
        return Moments(raw.weight, raw.observed, mean, spread)


class DiagonalScorer(DiagonalKernel):
    """For many columns that are read once: two products are quicker than copying the rows."""

    def encode(self, x: Array) -> Array:
        return x

    def expand(self, encoded: Array) -> Any:
        return encoded

    def log_density(self, terms: Terms, chunk: Array) -> tuple[Array, None]:
        constant, linear, quadratic = np.split(terms.arrays[0], [1, 1 + self.columns], axis=1)
        densities = np.empty((len(constant), chunk.shape[1]))
        length = max(256, SCORED_CELLS // self.columns)
        for rows in even_slices(chunk.shape[1], 1 + chunk.shape[1] // length):
            x = chunk[:, rows]
            placed = self.frame.place(x, self.job.empty_chunk(self.columns, x))
            some = linear @ placed
            np.add(some, quadratic @ np.square(placed, out=placed), out=densities[:, rows])
        densities += constant
        return densities[: len(terms.arrays[1])], None


class QuadraticKernel(ProductsKernel):
    """Features x and every product x_i x_j: best for few columns."""

    def __init__(self, job: Job) -> None:
        columns = len(job.sample)
        # Each column times the one `shift` further round: a few long products make them all.
        shift, first = np.divmod(np.arange(columns * (columns + 1) // 2), columns)
        self.pairs = (
            np.concatenate([np.zeros(columns + 1, dtype=int), first + 1]),
            np.concatenate([np.arange(columns + 1), (first + shift) % columns + 1]),
        )
        super().__init__(job, len(self.pairs[0]) - 1, gaps=False)
        self.count = np.where(self.pairs[0] == self.pairs[1], -0.5, -1.0)

    def fill(self, x: Array, gaps: Array | None, out: Array) -> None:
        columns, half, shifts = len(x), len(x) // 2, (len(x) + 1) // 2
        out[:columns] = x
        ring = np.concatenate([x, x[: shifts - 1]]) if shifts > 1 else x
        turned = np.ndarray((shifts, *x.shape), x.dtype, ring, 0, (ring.strides[0], *ring.strides))
        np.multiply(x, turned, out=out[columns : columns * (shifts + 1)].reshape(turned.shape))
        if shifts == half:
            np.multiply(x[:half], x[half:], out=out[-half:])

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        mean, white, normaliser, risk = whiten_in_frame(parameters, self.frame)
        affine = np.concatenate([-white @ mean[:, :, None], white], axis=2)
        natural = (affine.mT @ affine)[:, *self.pairs] * self.count
        terms = self.terms(offset + natural[:, 0], natural[:, 1:], normaliser[:, None], risk.max())
        return replace(terms, peak=offset - normaliser)

    def moments(self, sums: Array) -> Moments:
        raw = np.empty((len(sums), self.columns + 1, self.columns + 1))
        raw[:, *self.pairs] = raw[:, *self.pairs[::-1]] = sums
        return centred_moments(raw, self.frame)
