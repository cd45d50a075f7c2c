"""Gaussians whose columns are correlated: full and tied covariances."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, cast

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.base import FINITE, Domain, Family
from shardfuse.families.capabilities import (
    LeaveOneOut,
    MomentMatching,
    OwnAverage,
    ProfileLikelihood,
    Shrinkable,
    weighted_average,
)
from shardfuse.families.gaussian.diagonal import MEANS, DiagonalGaussian, antithetic_noise
from shardfuse.families.gaussian.kernels.patterns import IncompleteKernel, complete_kernel
from shardfuse.families.gaussian.shrinkage import shrink_covariances, smooth_covariances
from shardfuse.families.kernel import Kernel, KernelSpec, Parameters
from shardfuse.limits import MAX_FULL_COLUMNS
from shardfuse.statistics.imputation import impute_moments
from shardfuse.statistics.linalg import (
    LOG_2PI,
    diagonal,
    floored,
    is_positive_definite,
    outer,
    square_root,
    variance_floor,
    whitener,
)
from shardfuse.statistics.moments import FullMoments, Moments
from shardfuse.table import Array


@dataclass(frozen=True)
class CorrelatedGaussian(Family, MomentMatching, ProfileLikelihood, Shrinkable):
    """N(mean, covariance) on real vectors, with `mean` (K, d) and `covariance` (K, d, d)."""

    name = "gaussian"
    domains: ClassVar[Mapping[str, Domain]] = {"mean": MEANS, "covariance": FINITE}
    separable = False

    @property
    def statistic(self) -> tuple[type[Moments], int]:
        return FullMoments, len(self.columns)

    def bind(self, columns: Sequence[str], labels: Mapping[str, Sequence[str]]) -> list[Self]:
        if len(columns) > MAX_FULL_COLUMNS:
            raise ShardfuseError(
                f"{len(columns):,} columns are past the limit of {MAX_FULL_COLUMNS:,} for a full "
                "or tied covariance; use --covariance diag, or transpose the data if its rows "
                "are the variables"
            )
        return super().bind(columns, labels)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        n_columns = len(self.columns)
        return {"mean": (n_columns,), "covariance": (n_columns, n_columns)}

    def validate(self, parameters: Parameters) -> None:
        super().validate(parameters)
        covariance = parameters["covariance"]
        if not is_positive_definite(covariance):
            raise ShardfuseError("every 'covariance' must be symmetric and positive definite")
        skew = (covariance - covariance.mT) / outer(np.sqrt(diagonal(covariance)))
        if np.abs(skew).max() > 1e-6:
            raise ShardfuseError("every 'covariance' must be symmetric")

    def kernel(self, spec: KernelSpec) -> Kernel:
        return IncompleteKernel(spec) if spec.has_missing else complete_kernel(spec)

    def estimate(self, moments: FullMoments, resolution: Array | None = None) -> Parameters:
        covariance = moments.covariance
        if resolution is not None:
            floor = variance_floor(moments.mean, moments.variance, resolution)
            covariance = floored(covariance, floor)
        return {"mean": moments.mean, "covariance": covariance}

    def expect(self, parameters: Parameters, weight: Array) -> FullMoments:
        mean, covariance = parameters["mean"], parameters["covariance"]
        return FullMoments.complete(weight, len(self.columns), mean, covariance)

    def expected_loglik(
        self, parameters: Parameters, moments: FullMoments, paired: bool = False
    ) -> Array:
        white, normaliser = whitener(parameters["covariance"])
        precision = (white.mT @ white).reshape(len(white), -1)
        scatter = moments.covariance.reshape(len(moments.covariance), -1)
        if paired:
            shift = (white @ (moments.mean - parameters["mean"])[:, :, None])[:, :, 0]
            return -(np.vecdot(scatter, precision) + np.vecdot(shift, shift)) / 2 - normaliser
        distance = precision @ scatter.T
        origin = parameters["mean"][0]
        offsets = white @ (parameters["mean"] - origin)[:, :, None]
        affine = np.concatenate([-offsets, white], axis=2)
        means = np.vstack([np.ones(len(scatter)), (moments.mean - origin).T])
        together = max(1, 2**17 // means.size)
        for first in range(0, len(white), together):
            some = affine[first : first + together]
            shift = (some.reshape(-1, len(means)) @ means).reshape(len(some), -1, len(scatter))
            distance[first : first + together] += np.einsum("kjs,kjs->ks", shift, shift)
        distance *= -0.5
        return np.subtract(distance, normaliser[:, None], out=distance).T

    def max_loglik(self, moments: FullMoments, resolution: Array) -> Array:
        """Add the floor as a ridge, which ranks merges alike and takes one factorisation."""
        floor = variance_floor(moments.mean, moments.variance, resolution)
        covariance = moments.covariance.copy()
        diagonal(covariance)[...] += floor
        try:
            root = np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:  # rounding left a singular matrix slightly negative
            root = np.linalg.cholesky(floored(covariance, floor))
        return -np.log(diagonal(root)).sum(1) - len(self.columns) * (1 + LOG_2PI) / 2

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        try:
            root = np.linalg.cholesky(one["covariance"])
        except np.linalg.LinAlgError:  # the rows' own covariance, which has no floor
            root = square_root(one["covariance"])
        return one["mean"] + rng.standard_normal((count, len(self.columns))) @ root.T

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        return parameters["mean"], np.sqrt(np.maximum(diagonal(parameters["covariance"]), 0))

    @property
    def min_draws(self) -> int:
        return 2 * len(self.columns) + 2

    def matched_draws(
        self, moments: FullMoments, weights: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        noise = antithetic_noise(weights, len(self.columns), rng)
        white, _ = whitener((noise.mT * weights[:, None]) @ noise)
        rows = noise @ (square_root(moments.covariance) @ white).mT
        return np.add(rows, moments.mean[:, None], out=rows), weights

    def independent(self) -> Family:
        return DiagonalGaussian(columns=self.columns)

    def has_mle(self, observed_share: Array, n_samples: float) -> bool:
        share = observed_share[observed_share > 0]
        complete_rows = n_samples * share.prod()  # if columns go missing independently
        return bool(complete_rows > len(share) + 1e-6)


@dataclass(frozen=True)
class FullGaussian(CorrelatedGaussian, LeaveOneOut):
    """Each component has its own covariance matrix."""

    has_own_variances = True

    def free_parameters(self, n_components: int) -> int:
        return n_components * FullMoments.n_stored(len(self.columns))

    def shrink(self, moments: FullMoments, effective_n: Array) -> FullMoments:
        return shrink_covariances(moments, effective_n)

    @property
    def min_samples(self) -> int:
        return len(self.columns)

    def smooth(self, moments: FullMoments, effective_n: Array) -> tuple[FullMoments, Array]:
        return smooth_covariances(moments, effective_n)

    def leave_out(self, log_densities: Array, log_peak: Array, share: Array) -> Array:
        """Downdate the covariance by each row, with the Sherman-Morrison formula."""
        peak, rest = log_peak.astype(log_densities.dtype)[:, None], 1 - np.minimum(share, 0.9)
        distance = (peak - log_densities) * (2 / rest)
        volume = np.maximum(1 - share * distance, 1e-4)
        return peak - (distance / volume + np.log(volume) - len(self.columns) * np.log(rest)) / 2


@dataclass(frozen=True)
class TiedGaussian(CorrelatedGaussian, OwnAverage):
    """All components share one covariance matrix, which is stored once for each."""

    @property
    def spec(self) -> str:
        return "gaussian:covariance=tied"

    def free_parameters(self, n_components: int) -> int:
        return FullMoments.n_stored(len(self.columns)) + (n_components - 1) * len(self.columns)

    def validate(self, parameters: Parameters) -> None:
        super().validate(parameters)
        if (parameters["covariance"] != parameters["covariance"][0]).any():
            raise ShardfuseError("a tied 'covariance' must be the same for every component")

    def estimate(self, moments: FullMoments, resolution: Array | None = None) -> Parameters:
        covariance = super().estimate(_pooled(moments), resolution)["covariance"]
        return {"mean": moments.mean, "covariance": covariance.repeat(len(moments.mean), axis=0)}

    def shrink(self, moments: FullMoments, effective_n: Array) -> FullMoments:
        degrees = np.array([effective_n.sum() - len(effective_n) + 1])
        covariance = shrink_covariances(_pooled(moments), degrees).covariance
        return replace(moments, covariance=covariance.repeat(len(effective_n), axis=0))

    def average(self, stacked: Parameters, shares: Array) -> Parameters:
        by_model = np.broadcast_to(shares.sum(1, keepdims=True), shares.shape)
        covariance = weighted_average(stacked, by_model)["covariance"][:1]
        mean = weighted_average(stacked, shares)["mean"]
        return {"mean": mean, "covariance": covariance.repeat(len(mean), axis=0)}


def _pooled(moments: FullMoments) -> FullMoments:
    """Return one component that has the pooled within-component covariance.

    A component has no say on a column that it never observed.
    """
    centred = replace(moments, mean=moments.mean[np.zeros(len(moments.mean), dtype=int)])
    known = (moments.observed > 0) | ~moments.observed.any(0)
    return cast(FullMoments, impute_moments(centred, known.astype(float), n_samples=1e6).total())
