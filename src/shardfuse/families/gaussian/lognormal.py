"""Amounts whose logarithms are Gaussian."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from shardfuse.families.base import POSITIVE_VALUES, Domain
from shardfuse.families.gaussian.diagonal import DiagonalGaussian
from shardfuse.families.kernel import Parameters
from shardfuse.families.positive import TINY
from shardfuse.statistics.moments import DiagonalMoments
from shardfuse.table import Array


@dataclass(frozen=True)
class LogNormal(DiagonalGaussian):
    """log x ~ N(mu, sigma^2), for x > 0."""

    name = "lognormal"
    support = POSITIVE_VALUES
    domains: ClassVar = {
        "mu": Domain("from -750 to 750", -750, 750),
        "sigma": Domain("from 1e-150 to 1e150", 1e-150, 1e150),
    }

    @property
    def spec(self) -> str:
        return self.name

    def transform(self, x: Array) -> Array:
        return np.log(x)

    def log_base(self, x: Array) -> Array:
        return -np.nan_to_num(x).sum(0) if np.isnan(x.sum()) else -x.sum(0)

    def kernel_parameters(self, parameters: Parameters) -> Parameters:
        return {"mean": parameters["mu"], "covariance": parameters["sigma"] ** 2}

    def estimate(self, moments: DiagonalMoments, resolution: Array | None = None) -> Parameters:
        if resolution is not None:  # in log x it is finer, the larger x is
            resolution = np.log1p(resolution / np.exp(np.clip(moments.mean, -300, 300)))
        plain = super().estimate(moments, resolution)
        return {"mu": plain["mean"], "sigma": np.sqrt(plain["covariance"])}

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        return _exp(super().sample(self.kernel_parameters(one), count, rng))

    def matched_draws(
        self, moments: DiagonalMoments, weights: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        logs, weights = super().matched_draws(moments, weights, rng)
        return _exp(logs), weights

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        variance = np.minimum(parameters["sigma"] ** 2, 300)
        mean = _exp(parameters["mu"] + variance / 2)
        return mean, mean * np.sqrt(np.expm1(variance))


def _exp(logs: Array) -> Array:
    return np.maximum(np.exp(np.minimum(logs, 345)), TINY)
