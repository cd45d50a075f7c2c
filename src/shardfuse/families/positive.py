"""Families of positive amounts, such as durations."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from shardfuse.families.base import POSITIVE, POSITIVE_VALUES, Domain
from shardfuse.families.capabilities import Embedded
from shardfuse.families.kernel import Parameters
from shardfuse.families.natural import MAX_CONCENTRATION, NaturalFamily, sum_of_logs
from shardfuse.limits import MAX_MAGNITUDE
from shardfuse.table import Array

TINY = float(np.finfo(np.float64).tiny)


@dataclass(frozen=True)
class Exponential(NaturalFamily, Embedded):
    """p(x) = exp(-x / scale) / scale, for x >= 0."""

    name = "exponential"
    support = Domain("numbers from 0", 0, MAX_MAGNITUDE)
    domains: ClassVar = {"scale": POSITIVE}

    def natural(self, parameters: Parameters) -> tuple[Array, Array]:
        return -1 / parameters["scale"], np.log(parameters["scale"])

    def mean_features(self, parameters: Parameters) -> Array:
        return parameters["scale"]

    def solve(self, mean: Array, resolution: Array | None) -> Parameters:
        scale = mean if resolution is None else np.maximum(mean, resolution / np.sqrt(12))
        return {"scale": np.where(scale > 0, scale, 1 / MAX_CONCENTRATION)}

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        return rng.standard_exponential((count, len(self.columns))) * one["scale"]

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        return parameters["scale"], parameters["scale"]

    def embed(self, x: Array) -> Array:
        return np.cbrt(x)


@dataclass(frozen=True)
class Gamma(NaturalFamily, Embedded):
    """p(x) = x^(shape - 1) exp(-x / scale) / (Gamma(shape) scale^shape), for x > 0."""

    name = "gamma"
    support = POSITIVE_VALUES
    domains: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    per_column = 2

    def features(self, x: Array) -> tuple[Array, ...]:
        return x, np.log(x)

    def feature_sums(self, x: Array) -> tuple[Array, ...]:
        return x.sum(1), sum_of_logs(x)

    def natural(self, parameters: Parameters) -> tuple[Array, Array]:
        from scipy.special import gammaln

        shape, scale = parameters["shape"], parameters["scale"]
        return np.hstack([-1 / scale, shape - 1]), gammaln(shape) + shape * np.log(scale)

    def mean_features(self, parameters: Parameters) -> Array:
        from scipy.special import digamma

        shape, scale = parameters["shape"], parameters["scale"]
        return np.hstack([shape * scale, digamma(shape) + np.log(scale)])

    def solve(self, mean: Array, resolution: Array | None) -> Parameters:
        from scipy.special import digamma, zeta

        mean, mean_log = np.split(mean, 2, axis=1)
        mean = np.where(
            mean > 0, np.maximum(mean, 0 if resolution is None else resolution / 1e6), 1.0
        )
        gap = np.maximum(np.log(mean) - mean_log, 0.1 / MAX_CONCENTRATION)
        # Minka's start and his Newton step on 1 / shape, for log(shape) - digamma(shape) = gap.
        shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        for _ in range(5):
            error = np.log(shape) - digamma(shape) - gap
            shape = 1 / (1 / shape + error / (shape - shape**2 * zeta(2, shape)))
        shape = np.minimum(shape, MAX_CONCENTRATION)
        if resolution is not None:
            shape = shape / np.maximum(1, shape * (resolution / mean) ** 2 / 12)
        return {"shape": shape, "scale": mean / shape}

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        draws = rng.gamma(one["shape"], one["scale"], (count, len(self.columns)))
        return np.maximum(draws, TINY)  # small shapes underflow to 0, outside the support

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        shape, scale = parameters["shape"], parameters["scale"]
        return shape * scale, np.sqrt(shape) * scale

    def embed(self, x: Array) -> Array:
        return np.log(x)
