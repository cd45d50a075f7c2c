"""Gaussians whose columns are independent: diagonal and spherical covariances."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from shardfuse.families.base import POSITIVE, Domain, Family
from shardfuse.families.capabilities import MomentMatching
from shardfuse.families.gaussian.kernels.features import DiagonalKernel
from shardfuse.families.gaussian.kernels.two_pass import TwoPassDiagonalKernel
from shardfuse.families.kernel import Kernel, KernelSpec, Parameters, Precision
from shardfuse.limits import MAX_MAGNITUDE
from shardfuse.statistics.groups import ratio
from shardfuse.statistics.imputation import blend_with_total
from shardfuse.statistics.linalg import LOG_2PI, variance_floor
from shardfuse.statistics.moments import DiagonalMoments, Moments
from shardfuse.table import Array

MEANS = Domain(f"at most {MAX_MAGNITUDE:g} in size", -2 * MAX_MAGNITUDE, 2 * MAX_MAGNITUDE)


def antithetic_noise(weights: Array, n_columns: int, rng: np.random.Generator) -> Array:
    """Draw (K, n, n_columns) normal values in mirrored pairs, centred under (K, n) `weights`."""
    n_components, count = weights.shape
    half = rng.standard_normal((n_components, (count + 1) // 2, n_columns))
    noise = np.concatenate([half, -half], axis=1)[:, :count]
    return np.subtract(noise, weights[:, None] @ noise, out=noise)


@dataclass(frozen=True)
class DiagonalGaussian(Family, MomentMatching):
    """Independent normal columns, with `mean` and the variances `covariance` both (K, d)."""

    name = "gaussian"
    domains: ClassVar[Mapping[str, Domain]] = {"mean": MEANS, "covariance": POSITIVE}
    has_own_variances = True

    @property
    def spec(self) -> str:
        return "gaussian:covariance=diag"

    @property
    def statistic(self) -> tuple[type[Moments], int]:
        return DiagonalMoments, len(self.columns)

    def kernel(self, spec: KernelSpec) -> Kernel:
        if spec.precision is Precision.TWO_PASS:
            return TwoPassDiagonalKernel(len(self.columns), spec.has_missing)
        return DiagonalKernel(spec)

    def estimate(self, moments: DiagonalMoments, resolution: Array | None = None) -> Parameters:
        moments = blend_with_total(moments, moments.observed > 0)
        mean, variance = moments.mean, moments.variance
        if resolution is not None:
            variance = np.maximum(variance, variance_floor(mean, variance, resolution))
        return {"mean": mean, "covariance": variance}

    def expect(self, parameters: Parameters, weight: Array) -> DiagonalMoments:
        plain = self.kernel_parameters(parameters)
        return DiagonalMoments.complete(
            weight, len(self.columns), plain["mean"], plain["covariance"]
        )

    def expected_loglik(
        self, parameters: Parameters, moments: DiagonalMoments, paired: bool = False
    ) -> Array:
        def under(mean: Array, variance: Array) -> Array:
            distance = (moments.variance + (moments.mean - mean) ** 2) / variance
            return -np.vecdot(share, distance + (np.log(variance) + LOG_2PI)) / 2

        share, plain = moments.observed_share, self.kernel_parameters(parameters)
        if paired:
            return under(plain["mean"], plain["covariance"])
        return np.column_stack(list(map(under, plain["mean"], plain["covariance"])))

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((count, len(self.columns)))
        return one["mean"] + noise * np.sqrt(one["covariance"])

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        return parameters["mean"], np.sqrt(self.kernel_parameters(parameters)["covariance"])

    @property
    def min_draws(self) -> int:
        return 8

    def matched_draws(
        self, moments: DiagonalMoments, weights: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        noise = antithetic_noise(weights, len(self.columns), rng)
        noise *= np.sqrt(moments.variance[:, None] / (weights[:, None] @ noise**2))
        return np.add(noise, moments.mean[:, None], out=noise), weights


@dataclass(frozen=True)
class SphericalGaussian(DiagonalGaussian):
    """Independent normal columns that share one variance, `covariance`, of shape (K,)."""

    separable = has_own_variances = False

    @property
    def spec(self) -> str:
        return "gaussian:covariance=spherical"

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"mean": (len(self.columns),), "covariance": ()}

    def free_parameters(self, n_components: int) -> int:
        return n_components * (len(self.columns) + 1)

    def kernel_parameters(self, parameters: Parameters) -> Parameters:
        variance = np.repeat(parameters["covariance"][:, None], len(self.columns), axis=1)
        return {"mean": parameters["mean"], "covariance": variance}

    def estimate(self, moments: DiagonalMoments, resolution: Array | None = None) -> Parameters:
        mean = blend_with_total(moments, moments.observed > 0).mean
        variance = ratio(np.vecdot(moments.observed, moments.variance), moments.observed.sum(1))
        if resolution is not None:
            # The finest column's, or one coarse or constant column would widen all the others.
            finest = resolution[resolution > 0].min() if resolution.any() else resolution[0]
            variance = np.maximum(variance, variance_floor(np.abs(mean).max(1), variance, finest))
        return {"mean": mean, "covariance": variance}
