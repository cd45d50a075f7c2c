"""The Gaussian family in its four covariance types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.base import (
    FINITE,
    POSITIVE,
    Domain,
    Family,
    complete_moments,
    trusted_share,
)
from shardfuse.families.gaussian.covariance import (
    LOG_2PI,
    diagonal,
    floored,
    is_positive_definite,
    outer,
    square_root,
    variance_floor,
    whitener,
)
from shardfuse.families.gaussian.imputation import mend_columns
from shardfuse.families.gaussian.kernels.features import DiagonalKernel
from shardfuse.families.gaussian.kernels.missing import GapKernel
from shardfuse.families.gaussian.kernels.split import SplitKernel
from shardfuse.families.gaussian.kernels.two_pass import CarefulKernel
from shardfuse.families.gaussian.kernels.whitening import WhiteningKernel
from shardfuse.families.gaussian.shrinkage import shrink_covariances, smooth_covariances
from shardfuse.families.kernel import Job, Kernel, Parameters, Precision
from shardfuse.limits import MAX_FULL_COLUMNS, MAX_MAGNITUDE
from shardfuse.statistics.statistics import Moments, ratio
from shardfuse.table import Array

MEANS = Domain(f"at most {MAX_MAGNITUDE:g} in size", -2 * MAX_MAGNITUDE, 2 * MAX_MAGNITUDE)


@dataclass(frozen=True)
class Gaussian(Family):
    """N(mean, covariance), with a full covariance matrix for each component."""

    name = "gaussian"
    covariance: ClassVar[str] = "full"
    domains: ClassVar[Mapping[str, Domain]] = {"mean": MEANS, "covariance": FINITE}
    separable = False

    def options(self) -> dict[str, str]:
        return {} if self.covariance == "full" else {"covariance": self.covariance}

    def bind(self, columns: Sequence[str], labels: Mapping[str, Sequence[str]]) -> list[Self]:
        bound = super().bind(columns, labels)
        if self.moment_shape()[1] == 2 and len(columns) > MAX_FULL_COLUMNS:
            raise ShardfuseError(
                f"{len(columns):,} columns are past the limit of {MAX_FULL_COLUMNS:,} for a "
                f"{self.covariance} covariance; use --covariance diag, or transpose the data if "
                "its rows are the variables"
            )
        return bound

    def shapes(self) -> dict[str, tuple[int, ...]]:
        size = len(self.columns)
        return {"mean": (size,), "covariance": (size, size)}

    def free_parameters(self, components: int) -> int:
        size = len(self.columns)
        return components * size * (size + 3) // 2

    def moment_shape(self) -> tuple[int, int]:
        return len(self.columns), 2

    def validate(self, parameters: Parameters) -> None:
        super().validate(parameters)
        covariance = parameters["covariance"]
        if not is_positive_definite(covariance):
            raise ShardfuseError("every 'covariance' must be symmetric and positive definite")
        skew = (covariance - covariance.mT) / outer(np.sqrt(diagonal(covariance)))
        if np.abs(skew).max() > 1e-6:
            raise ShardfuseError("every 'covariance' must be symmetric")

    def kernel(self, job: Job) -> Kernel:
        complete: Kernel = CarefulKernel(len(self.columns), joint=True, gaps=False)
        if job.precision is not Precision.CAREFUL:
            complete = WhiteningKernel(job)
        if not job.gaps:
            return complete
        gappy, share = GapKernel(job), float(np.isnan(job.sample).any(0).mean())
        return gappy if share > 0.6 else SplitKernel(complete, gappy, share)

    def estimate(self, moments: Moments, step: Array | None = None) -> Parameters:
        assert moments.spread is not None
        return {"mean": moments.mean, "covariance": floored(moments.spread, step)}

    def expect(self, parameters: Parameters, weight: Array) -> Moments:
        mean, covariance = parameters["mean"], parameters["covariance"]
        return complete_moments(weight, len(self.columns), mean, covariance)

    def expected_loglik(
        self, parameters: Parameters, moments: Moments, paired: bool = False
    ) -> Array:
        assert moments.spread is not None
        white, normaliser = whitener(parameters["covariance"])
        precision = (white.mT @ white).reshape(len(white), -1)
        spread = moments.spread.reshape(len(moments.spread), -1)
        if paired:
            shift = (white @ (moments.mean - parameters["mean"])[:, :, None])[:, :, 0]
            return -(np.vecdot(spread, precision) + np.vecdot(shift, shift)) / 2 - normaliser
        distance = precision @ spread.T
        origin = parameters["mean"][0]
        offsets = white @ (parameters["mean"] - origin)[:, :, None]
        affine = np.concatenate([-offsets, white], axis=2)
        means = np.vstack([np.ones(len(spread)), (moments.mean - origin).T])
        together = max(1, 2**17 // means.size)
        for first in range(0, len(white), together):
            some = affine[first : first + together]
            shift = (some.reshape(-1, len(means)) @ means).reshape(len(some), -1, len(spread))
            distance[first : first + together] += np.einsum("kjs,kjs->ks", shift, shift)
        distance *= -0.5
        return np.subtract(distance, normaliser[:, None], out=distance).T

    def best_loglik(self, moments: Moments, step: Array) -> Array:
        """A ridge stands in for the floor: it ranks merges alike, for one factorisation."""
        assert moments.spread is not None
        covariance = moments.spread.copy()
        diagonal(covariance)[...] += variance_floor(moments.variance, step)
        try:
            root = np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:  # rounding left a flat matrix slightly negative
            root = np.linalg.cholesky(floored(covariance, step))
        return -np.log(diagonal(root)).sum(1) - len(self.columns) * (1 + LOG_2PI) / 2

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((count, len(self.columns)))
        return one["mean"] + noise @ np.linalg.cholesky(one["covariance"]).T

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        return parameters["mean"], np.sqrt(diagonal(parameters["covariance"]))

    def without_spread(self, moments: Moments) -> Array:
        return moments.variance[0] == 0

    def shrink(self, moments: Moments, rows: Array) -> Moments:
        return shrink_covariances(moments, rows) if self.scarcity() else moments

    def scarcity(self) -> int:
        return len(self.columns) if self.covariance == "full" else 0

    def smooth(self, moments: Moments, rows: Array) -> tuple[Moments, Array]:
        return (smooth_covariances if self.scarcity() else super().smooth)(moments, rows)

    def leave_out(self, densities: Array, peak: Array, own: Array) -> Array:
        """A rank-one downdate of the covariance, by Sherman and Morrison's formula."""
        if not self.scarcity():
            return densities
        peak, rest = peak.astype(densities.dtype)[:, None], 1 - np.minimum(own, 0.9)
        distance = (peak - densities) * (2 / rest)
        volume = np.maximum(1 - own * distance, 1e-4)
        return peak - (distance / volume + np.log(volume) - len(self.columns) * np.log(rest)) / 2

    def mend(self, moments: Moments, rows: Array, alike: bool) -> Moments:
        share = trusted_share(moments, rows, alike)
        return mend_columns(moments, share) if moments.joint else moments.blended(share)

    def conceal(self, moments: Moments, rare: Array) -> Moments:
        if not moments.joint:
            return super().conceal(moments, rare)
        return replace(mend_columns(moments, 1.0 - rare), observed=moments.observed * ~rare)

    def draws(self, some: Moments, weights: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Antithetic draws, transformed to have exactly each component's mean and covariance."""
        assert some.spread is not None
        size, count = weights.shape
        half = rng.standard_normal((size, (count + 1) // 2, len(self.columns)))
        noise = np.concatenate([half, -half], axis=1)[:, :count]
        noise -= weights[:, None] @ noise
        if some.joint:
            white, _ = whitener((noise.mT * weights[:, None]) @ noise)
            noise = noise @ (square_root(some.spread) @ white).mT
        else:
            noise *= np.sqrt(some.spread[:, None] / (weights[:, None] @ noise**2))
        return np.add(noise, some.mean[:, None], out=noise), weights

    def least_draws(self) -> int:
        return 2 * len(self.columns) + 2 if self.moment_shape()[1] == 2 else 8


@dataclass(frozen=True)
class TiedGaussian(Gaussian):
    """One covariance matrix for all components, stored once for each."""

    covariance = "tied"

    def free_parameters(self, components: int) -> int:
        return super().free_parameters(1) + (components - 1) * len(self.columns)

    def validate(self, parameters: Parameters) -> None:
        super().validate(parameters)
        if (parameters["covariance"] != parameters["covariance"][0]).any():
            raise ShardfuseError("a tied 'covariance' must be the same for every component")

    def estimate(self, moments: Moments, step: Array | None = None) -> Parameters:
        pooled = replace(moments, mean=np.zeros_like(moments.mean)).total()
        covariance = super().estimate(pooled, step)["covariance"]
        return {"mean": moments.mean, "covariance": covariance.repeat(len(moments.mean), axis=0)}

    def untied(self) -> Family:
        return Gaussian(columns=self.columns)

    def average(self, stacked: Parameters, shares: Array) -> Parameters:
        by_model = np.broadcast_to(shares.sum(1, keepdims=True), shares.shape)
        covariance = super().average(stacked, by_model)["covariance"][:1]
        mean = super().average(stacked, shares)["mean"]
        return {"mean": mean, "covariance": covariance.repeat(len(mean), axis=0)}


@dataclass(frozen=True)
class DiagonalGaussian(Gaussian):
    """Independent columns: `covariance` holds the variances."""

    covariance = "diag"
    domains: ClassVar = {"mean": MEANS, "covariance": POSITIVE}
    separable = True

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return Family.shapes(self)

    def free_parameters(self, components: int) -> int:
        return Family.free_parameters(self, components)

    def moment_shape(self) -> tuple[int, int]:
        return len(self.columns), 1

    def validate(self, parameters: Parameters) -> None:
        Family.validate(self, parameters)

    def kernel(self, job: Job) -> Kernel:
        if job.precision is Precision.CAREFUL:
            return CarefulKernel(len(self.columns), joint=False, gaps=job.gaps)
        return DiagonalKernel(job)

    def estimate(self, moments: Moments, step: Array | None = None) -> Parameters:
        moments = moments.blended(moments.observed > 0)
        variance = np.maximum(moments.variance, variance_floor(moments.variance, step))
        return {"mean": moments.mean, "covariance": variance}

    def expect(self, parameters: Parameters, weight: Array) -> Moments:
        return super().expect(self.for_kernel(parameters), weight)

    def expected_loglik(
        self, parameters: Parameters, moments: Moments, paired: bool = False
    ) -> Array:
        def against(mean: Array, variance: Array) -> Array:
            distance = (moments.variance + (moments.mean - mean) ** 2) / variance
            return -np.vecdot(seen, distance + (np.log(variance) + LOG_2PI)) / 2

        seen, plain = moments.seen, self.for_kernel(parameters)
        if paired:
            return against(plain["mean"], plain["covariance"])
        return np.column_stack(list(map(against, plain["mean"], plain["covariance"])))

    def best_loglik(self, moments: Moments, step: Array) -> Array:
        return Family.best_loglik(self, moments, step)

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((count, len(self.columns)))
        return one["mean"] + noise * np.sqrt(one["covariance"])

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        return parameters["mean"], np.sqrt(self.for_kernel(parameters)["covariance"])


@dataclass(frozen=True)
class SphericalGaussian(DiagonalGaussian):
    """One variance for all columns of a component."""

    covariance = "spherical"
    separable = False

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"mean": (len(self.columns),), "covariance": ()}

    def free_parameters(self, components: int) -> int:
        return components * (len(self.columns) + 1)

    def for_kernel(self, parameters: Parameters) -> Parameters:
        variance = np.repeat(parameters["covariance"][:, None], len(self.columns), axis=1)
        return {"mean": parameters["mean"], "covariance": variance}

    def estimate(self, moments: Moments, step: Array | None = None) -> Parameters:
        variance = ratio(np.vecdot(moments.observed, moments.variance), moments.observed.sum(1))
        floor = variance_floor(variance, None if step is None else np.sqrt(np.mean(step**2)))
        mean = moments.blended(moments.observed > 0).mean
        return {"mean": mean, "covariance": np.maximum(variance, floor)}

    def without_spread(self, moments: Moments) -> Array:
        return np.full(len(self.columns), not moments.variance.any())


GAUSSIANS = {
    family.covariance: family
    for family in (Gaussian, DiagonalGaussian, TiedGaussian, SphericalGaussian)
}
