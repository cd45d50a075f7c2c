"""Gaussian kernels that are linear in features of the standardised rows: x and its products."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from shardfuse.families.kernel import (
    Kernel,
    KernelSpec,
    Parameters,
    Standardiser,
    Terms,
    even_slices,
)
from shardfuse.families.natural import FeatureKernel
from shardfuse.statistics.groups import ratio
from shardfuse.statistics.linalg import LOG_2PI, diagonal, outer, whitener
from shardfuse.statistics.moments import DiagonalMoments, FullMoments
from shardfuse.table import Array

SCORED_CELLS = 80_000  # stay in a core's own cache


def standardised_terms(parameters: Parameters, standardiser: Standardiser) -> tuple[Array, ...]:
    """Return means, whiteners, log normalisers and error bounds, for standardised rows."""
    white, normaliser = whitener(parameters["covariance"])
    mean, white = (
        (parameters["mean"] - standardiser.centre) / standardiser.scale,
        white * standardiser.scale,
    )
    size = mean**2 + diagonal(parameters["covariance"]) / standardiser.scale**2
    error_bound = np.linalg.norm((white**2).sum(1) * size, axis=1)
    return mean, white, normaliser, error_bound


def centred_moments(raw: Array, standardiser: Standardiser) -> FullMoments:
    """Turn sums of [1, x][1, x]' into moments in the data's units."""
    weight = raw[:, 0, 0]
    raw = ratio(raw, weight[:, None, None])
    mean = raw[:, 0, 1:]
    covariance = (raw[:, 1:, 1:] - outer(mean)) * outer(standardiser.scale)
    return FullMoments.complete(
        weight, mean.shape[1], standardiser.centre + mean * standardiser.scale, covariance
    )


def significant_rows(resp: Array) -> Iterator[tuple[int, Array | None]]:
    """Yield each component with the rows that it is responsible for, or None if that is most.

    The rows left out hold less of its weight than rounding would lose.
    """
    negligible = 1e-6 if resp.dtype == np.float32 else 1e-14
    matters = resp > negligible * resp.mean(1, keepdims=True)
    for component, mask in enumerate(matters):
        if count := np.count_nonzero(mask):
            yield component, np.flatnonzero(mask) if 2 * count < len(mask) else None


class ProductsKernel(FeatureKernel):
    """Features x and products of its entries. Only the standardised x is cached."""

    def __init__(self, spec: KernelSpec, features: int, has_missing: bool) -> None:
        super().__init__(features, len(spec.sample), spec.precision, has_missing)
        self.spec, self.standardiser = spec, spec.standardiser

    @property
    def stored(self) -> int:
        return self.columns

    def encode(self, x: Array) -> Array:
        return self.standardiser.apply(x, np.empty(x.shape, self.dtype))

    def expand(self, encoded: Array) -> tuple[Any, Array | None]:
        return self.featured(encoded)

    def error_bound(self, moments: DiagonalMoments | FullMoments, resolution: Array) -> float:
        return self.standardiser.error_bound(moments, resolution)


class DiagonalKernel(ProductsKernel):
    """Features x and x^2."""

    def __init__(self, spec: KernelSpec) -> None:
        super().__init__(spec, 2 * len(spec.sample), spec.has_missing)

    def suited_to(self, n_components: int) -> Kernel:
        wide = self.columns >= max(8, n_components)
        return self._scorer if wide and self.spec.scores_only and not self.has_missing else self

    @cached_property
    def _scorer(self) -> Kernel:
        return DiagonalScorer(self.spec)

    def fill(self, x: Array, missing: Array | None, out: Array) -> None:
        standardised = out[: self.columns]
        standardised[...] = x
        if missing is not None:
            np.copyto(standardised, 0, where=missing)
        np.square(standardised, out=out[self.columns :])

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        mean = (parameters["mean"] - self.standardiser.centre) / self.standardiser.scale
        precision = self.standardiser.scale**2 / parameters["covariance"]
        pull = mean * precision
        size = mean * pull + 1
        normaliser = (size + np.log(parameters["covariance"]) + (LOG_2PI - 1)) / 2
        natural = np.concatenate([pull, -0.5 * precision], axis=1)
        return self.terms(offset, natural, normaliser, float(np.vecdot(size, size).max() ** 0.5))

    def moments(self, sums: Array) -> DiagonalMoments:
        raw = super().moments(sums)
        mean, square = raw.mean[:, : self.columns], raw.mean[:, self.columns :]
        variance = np.maximum(square - mean**2, 0) * self.standardiser.scale**2
        mean = self.standardiser.centre + mean * self.standardiser.scale
        return DiagonalMoments(raw.weight, raw.observed, mean, variance)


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
            standardised = self.standardiser.apply(x, self.spec.empty_chunk(self.columns, x))
            some = linear @ standardised
            np.add(
                some, quadratic @ np.square(standardised, out=standardised), out=densities[:, rows]
            )
        densities += constant
        return densities[: len(terms.arrays[1])], None


class QuadraticKernel(ProductsKernel):
    """Features x and every product x_i x_j: best for few columns."""

    def __init__(self, spec: KernelSpec) -> None:
        columns = len(spec.sample)
        # Each column times the one `shift` further round: a few long products make them all.
        shift, first = np.divmod(np.arange(columns * (columns + 1) // 2), columns)
        self.pairs = (
            np.concatenate([np.zeros(columns + 1, dtype=int), first + 1]),
            np.concatenate([np.arange(columns + 1), (first + shift) % columns + 1]),
        )
        super().__init__(spec, len(self.pairs[0]) - 1, has_missing=False)
        self.count = np.where(self.pairs[0] == self.pairs[1], -0.5, -1.0)

    def fill(self, x: Array, missing: Array | None, out: Array) -> None:
        columns, half, shifts = len(x), len(x) // 2, (len(x) + 1) // 2
        out[:columns] = x
        ring = np.concatenate([x, x[: shifts - 1]]) if shifts > 1 else x
        turned = np.ndarray((shifts, *x.shape), x.dtype, ring, 0, (ring.strides[0], *ring.strides))
        np.multiply(x, turned, out=out[columns : columns * (shifts + 1)].reshape(turned.shape))
        if shifts == half:
            np.multiply(x[:half], x[half:], out=out[-half:])

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        mean, white, normaliser, error_bound = standardised_terms(parameters, self.standardiser)
        affine = np.concatenate([-white @ mean[:, :, None], white], axis=2)
        natural = (affine.mT @ affine)[:, *self.pairs] * self.count
        terms = self.terms(
            offset + natural[:, 0], natural[:, 1:], normaliser[:, None], error_bound.max()
        )
        return replace(terms, log_peak=offset - normaliser)

    def moments(self, sums: Array) -> FullMoments:
        raw = np.empty((len(sums), self.columns + 1, self.columns + 1))
        raw[:, *self.pairs] = raw[:, *self.pairs[::-1]] = sums
        return centred_moments(raw, self.standardiser)
