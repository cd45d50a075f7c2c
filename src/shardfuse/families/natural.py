"""Families written as exp(natural . features(x) - normaliser + base(x)).

Scoring a chunk of rows is then one matrix product, and so is summarising it.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from shardfuse.families.base import Family
from shardfuse.families.capabilities import MomentMatching
from shardfuse.families.kernel import (
    LOG_ZERO,
    Kernel,
    KernelSpec,
    Parameters,
    Precision,
    Terms,
    select_components,
)
from shardfuse.statistics.groups import ratio
from shardfuse.statistics.imputation import blend_with_total
from shardfuse.statistics.moments import Moments
from shardfuse.table import Array

MIN_PROBABILITY = 1e-6  # no component of a mixture gives a discrete value a smaller chance
MAX_CONCENTRATION = 1e8  # the largest shape or concentration, which data with no spread gets


def safe_log(values: Array) -> Array:
    return np.log(values, out=np.full(values.shape, LOG_ZERO), where=values > 0)


@np.errstate(all="ignore")
def sum_of_logs(x: Array) -> Array:
    """Sum along rows, with one logarithm for the product of several values where that is safe."""
    whole = x.shape[1] // 8 * 8
    factors = x[:, :whole].reshape(len(x), 8, -1)
    if not whole or not x.min() > 1e-37 or not (products := factors.prod(1)).max() < np.inf:
        return np.log(x).sum(1)
    return np.log(products).sum(1) + np.log(x[:, whole:]).sum(1)


def _padded(rows: Array, spare: int) -> Array:
    """Append rows of zeros, since BLAS multiplies four rows in less time than three."""
    if not spare or len(rows) == 1:
        return rows
    return np.concatenate([rows, np.zeros((spare, rows.shape[1]), rows.dtype)])


class FeatureKernel(Kernel):
    """A chunk is its features under a row of ones, and a mask of its observed cells."""

    def __init__(
        self, features: int, columns: int, precision: Precision, has_missing: bool
    ) -> None:
        self.width, self.columns = features + 1, columns
        self.dtype, self.has_missing = precision.dtype, has_missing

    @abstractmethod
    def fill(self, x: Array, missing: Array | None, out: Array) -> None:
        """Write the features of `x`, with zeros where they would depend on a missing value."""

    def marginalised(self, x: Array) -> Array:
        return np.isnan(x)

    def featured(self, x: Array) -> tuple[Any, Array | None]:
        missing = self.marginalised(x) if self.has_missing else None
        features = np.empty((self.width, x.shape[1]), self.dtype)
        features[0] = 1
        self.fill(x, missing, features[1:])
        return features, None if missing is None else (~missing).astype(self.dtype)

    def terms(self, offset: Array, natural: Array, normaliser: Array, error_bound: float) -> Terms:
        """`natural` is (K, features) and `normaliser` (K, columns)."""
        exact = np.column_stack(
            [offset if self.has_missing else offset - normaliser.sum(1), natural]
        )
        rounded = exact.astype(self.dtype)
        if np.abs(natural).max() > 1e30:
            error_bound = max(error_bound, 1e5)  # beyond the range of float32
        spare = -len(rounded) % 4
        rows = _padded(rounded, spare if spare == 1 or self.width >= 48 else 0)
        return Terms(error_bound, (rows, normaliser.astype(self.dtype), exact - rounded))

    def log_density(self, terms: Terms, chunk: Any) -> tuple[Array, None]:
        features, observed_mask = chunk
        densities = (terms.arrays[0] @ features)[: len(terms.arrays[1])]
        if observed_mask is not None:
            densities -= terms.arrays[1] @ observed_mask
        return densities, None

    def accumulate(self, chunk: Any, resp: Array, reused: None) -> Array:
        (features, observed_mask), size = chunk, len(resp)
        rows = (_padded(resp, -size % 4) if size % 8 > 2 else resp).T
        sums = (
            features @ rows
            if observed_mask is None
            else np.vstack([features @ rows, observed_mask @ rows])
        )
        return sums.T[:size].astype(np.float64)

    def moments(self, sums: Array) -> Moments:
        weight, totals = sums[:, 0], sums[:, 1 : self.width]
        if not self.has_missing:
            return Moments.complete(weight, self.columns, ratio(totals, weight[:, None]))
        summed = Moments(weight, sums[:, self.width :], totals)
        return Moments(weight, summed.observed, ratio(totals, summed.mass))

    def rounding_error(self, terms: Terms, sums: Array) -> float:
        return float((terms.arrays[2] * sums[:, : self.width]).sum())


@dataclass(frozen=True)
class NaturalFamily(Family, MomentMatching):
    """A family that is defined by its features and natural parameters."""

    per_column: ClassVar[int] = 1  # features for each entry of `axis`
    typical: ClassVar[float] = 1.0  # any value in the support, to stand in for a missing one

    def features(self, x: Array) -> tuple[Array, ...]:
        return (x,)

    def feature_sums(self, x: Array) -> tuple[Array, ...]:
        return tuple(feature.sum(1) for feature in self.features(x))

    def base(self, x: Array) -> Array:
        """Each cell's share of the log base measure."""
        return np.zeros_like(x)

    @abstractmethod
    def natural(self, parameters: Parameters) -> tuple[Array, Array]:
        """Return natural parameters (K, features) and log normalisers (K, columns)."""

    @abstractmethod
    def mean_features(self, parameters: Parameters) -> Array:
        """Return the expectation of the features, (K, features)."""

    @abstractmethod
    def solve(self, mean: Array, resolution: Array | None) -> Parameters:
        """Invert `mean_features`, for any finite input."""

    @property
    def statistic(self) -> tuple[type[Moments], int]:
        return Moments, self.per_column * len(self.axis)

    def marginalised(self, x: Array) -> Array:
        """Where columns depend on each other, one missing value hides the whole group."""
        missing = np.isnan(x)
        return missing if self.separable else np.broadcast_to(missing.any(0), missing.shape)

    def kernel(self, spec: KernelSpec) -> Kernel:
        return NaturalKernel(self, spec.precision, spec.has_missing)

    def estimate(self, moments: Moments, resolution: Array | None = None) -> Parameters:
        return self.solve(blend_with_total(moments, moments.observed > 0).mean, resolution)

    def expect(self, parameters: Parameters, weight: Array) -> Moments:
        return Moments.complete(weight, len(self.columns), self.mean_features(parameters))

    def expected_loglik(
        self, parameters: Parameters, moments: Moments, paired: bool = False
    ) -> Array:
        natural, normaliser = self.natural(parameters)
        mean = moments.mean * ratio(moments.mass, moments.weight[:, None])
        if paired:
            return (mean * natural).sum(1) - (moments.observed_share * normaliser).sum(1)
        return mean @ natural.T - moments.observed_share @ normaliser.T

    def log_base(self, x: Array) -> Array | None:
        if type(self).base is NaturalFamily.base:
            return None
        missing = self.marginalised(x)
        if missing.any():
            return (self.base(np.where(missing, self.typical, x)) * ~missing).sum(0)
        return self.base(x).sum(0)

    def matched_draws(
        self, moments: Moments, weights: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Tilt the weights so that the draws have each component's mean features."""
        parameters, (size, count) = self.estimate(moments), weights.shape
        each = (select_components(parameters, k) for k in range(size))
        rows = np.array([self.sample(one, count, rng) for one in each], dtype=np.float64)
        if self.statistic[1] > count / 4:
            return rows, weights
        features = np.concatenate(self.features(rows.reshape(size * count, -1).T), dtype=np.float64)
        features = features.reshape(-1, size, count).transpose(1, 0, 2)
        mean = features @ weights[:, :, None]
        features = features - mean
        unit = ratio(np.ones_like(mean), np.sqrt(features**2 @ weights[:, :, None]))
        features *= unit
        covariance = (features * weights[:, None]) @ features.mT + 1e-9 * np.eye(mean.shape[1])
        tilt = np.linalg.solve(covariance, np.clip((moments.mean[:, :, None] - mean) * unit, -1, 1))
        weights = weights * np.clip(1 + (tilt.mT @ features)[:, 0], 0.05, 20)
        return rows, weights / weights.sum(1, keepdims=True)

    @property
    def min_draws(self) -> int:
        return min(8 + 4 * self.statistic[1], 200)


class NaturalKernel(FeatureKernel):
    def __init__(self, family: NaturalFamily, precision: Precision, has_missing: bool) -> None:
        super().__init__(family.statistic[1], len(family.columns), precision, has_missing)
        self.family = family

    def marginalised(self, x: Array) -> Array:
        return self.family.marginalised(x)

    def encode(self, x: Array) -> Any:
        return self.featured(x)

    def accumulate_all(self, x: Array) -> Any:
        if self.has_missing:
            return super().accumulate_all(x)
        return np.concatenate([[x.shape[1]], *self.family.feature_sums(np.ascontiguousarray(x))])[
            None
        ]

    def fill(self, x: Array, missing: Array | None, out: Array) -> None:
        if missing is not None:
            x = np.where(missing, self.family.typical, x)
        parts = out.reshape(self.family.per_column, -1, x.shape[1])
        for part, feature in zip(parts, self.family.features(x), strict=True):
            part[...] = feature if missing is None else feature * ~missing

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        natural, normaliser = self.family.natural(parameters)
        error_bound = np.linalg.norm(natural * self.family.mean_features(parameters), axis=1).max()
        return self.terms(offset, natural, normaliser, float(error_bound))
