"""Families written as exp(natural . features(x) - normaliser + base(x)).

For these an E-step and an M-step are one matrix product each.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from shardfuse.families.base import Family, complete_moments
from shardfuse.families.kernel import (
    LOG_ZERO,
    Job,
    Kernel,
    Parameters,
    Precision,
    Terms,
    components_of,
)
from shardfuse.statistics.statistics import Moments, ratio
from shardfuse.table import Array

SMALLEST_SHARE = 1e-6  # no component of a mixture gives a discrete value a smaller chance
SHARPEST = 1e8  # the largest shape or concentration, which data with no spread gets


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
    """BLAS multiplies four rows in less time than three, and often than one or two."""
    if not spare or len(rows) == 1:
        return rows
    return np.concatenate([rows, np.zeros((spare, rows.shape[1]), rows.dtype)])


class FeatureKernel(Kernel):
    """A chunk is its features under a row of ones, and a mask of the gaps if it has any."""

    def __init__(self, features: int, columns: int, precision: Precision, gaps: bool) -> None:
        self.width, self.columns = features + 1, columns
        self.dtype, self.gaps = precision.dtype, gaps

    @abstractmethod
    def fill(self, x: Array, gaps: Array | None, out: Array) -> None:
        """Write the features of `x`, with zeros where they would depend on a gap."""

    def gaps_in(self, x: Array) -> Array:
        return np.isnan(x)

    def featured(self, x: Array) -> tuple[Any, Array | None]:
        gaps = self.gaps_in(x) if self.gaps else None
        features = np.empty((self.width, x.shape[1]), self.dtype)
        features[0] = 1
        self.fill(x, gaps, features[1:])
        return features, None if gaps is None else (~gaps).astype(self.dtype)

    def terms(self, offset: Array, natural: Array, normaliser: Array, risk: float) -> Terms:
        """`natural` is (K, features) and `normaliser` (K, columns)."""
        exact = np.column_stack([offset if self.gaps else offset - normaliser.sum(1), natural])
        rounded = exact.astype(self.dtype)
        if np.abs(natural).max() > 1e30:
            risk = max(risk, 1e5)  # beyond the range of float32
        spare = -len(rounded) % 4
        rows = _padded(rounded, spare if spare == 1 or self.width >= 48 else 0)
        return Terms(risk, (rows, normaliser.astype(self.dtype), exact - rounded))

    def log_density(self, terms: Terms, chunk: Any) -> tuple[Array, None]:
        features, seen = chunk
        densities = (terms.arrays[0] @ features)[: len(terms.arrays[1])]
        if seen is not None:
            densities -= terms.arrays[1] @ seen
        return densities, None

    def accumulate(self, chunk: Any, shares: Array, reused: None) -> Array:
        (features, seen), size = chunk, len(shares)
        rows = (_padded(shares, -size % 4) if size % 8 > 2 else shares).T
        sums = features @ rows if seen is None else np.vstack([features @ rows, seen @ rows])
        return sums.T[:size].astype(np.float64)

    def moments(self, sums: Array) -> Moments:
        weight, totals = sums[:, 0], sums[:, 1 : self.width]
        if not self.gaps:
            return complete_moments(weight, self.columns, ratio(totals, weight[:, None]))
        summed = Moments(weight, sums[:, self.width :], totals)
        return Moments(weight, summed.observed, ratio(totals, summed.mass))

    def rounding(self, terms: Terms, sums: Array) -> float:
        return float((terms.arrays[2] * sums[:, : self.width]).sum())


@dataclass(frozen=True)
class NaturalFamily(Family):
    """A family that is defined by its features and natural parameters."""

    per_column: ClassVar[int] = 1  # features for each entry of `axis`
    typical: ClassVar[float] = 1.0  # a value in the support, computed with in place of a gap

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
    def solve(self, mean: Array, step: Array | None) -> Parameters:
        """Invert `mean_features`, for any finite input."""

    def moment_shape(self) -> tuple[int, int]:
        return self.per_column * len(self.axis), 0

    def gaps_in(self, x: Array) -> Array:
        """Where columns depend on each other, one gap hides the whole group."""
        gaps = np.isnan(x)
        return gaps if self.separable else np.broadcast_to(gaps.any(0), gaps.shape)

    def kernel(self, job: Job) -> Kernel:
        return NaturalKernel(self, job.precision, job.gaps)

    def estimate(self, moments: Moments, step: Array | None = None) -> Parameters:
        return self.solve(moments.blended(moments.observed > 0).mean, step)

    def expect(self, parameters: Parameters, weight: Array) -> Moments:
        return complete_moments(weight, len(self.columns), self.mean_features(parameters))

    def expected_loglik(
        self, parameters: Parameters, moments: Moments, paired: bool = False
    ) -> Array:
        natural, normaliser = self.natural(parameters)
        mean = moments.mean * ratio(moments.mass, moments.weight[:, None])
        if paired:
            return (mean * natural).sum(1) - (moments.seen * normaliser).sum(1)
        return mean @ natural.T - moments.seen @ normaliser.T

    def log_base(self, x: Array) -> Array | None:
        if type(self).base is NaturalFamily.base:
            return None
        gaps = self.gaps_in(x)
        if gaps.any():
            return (self.base(np.where(gaps, self.typical, x)) * ~gaps).sum(0)
        return self.base(x).sum(0)

    def draws(self, some: Moments, weights: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Tilt the weights so that the draws have each component's mean features."""
        parameters, (size, count) = self.estimate(some), weights.shape
        each = (components_of(parameters, k) for k in range(size))
        rows = np.array([self.sample(one, count, rng) for one in each], dtype=np.float64)
        if self.moment_count() > count / 4:
            return rows, weights
        features = np.concatenate(self.features(rows.reshape(size * count, -1).T), dtype=np.float64)
        features = features.reshape(-1, size, count).transpose(1, 0, 2)
        mean = features @ weights[:, :, None]
        features = features - mean
        unit = ratio(np.ones_like(mean), np.sqrt(features**2 @ weights[:, :, None]))
        features *= unit
        covariance = (features * weights[:, None]) @ features.mT + 1e-9 * np.eye(mean.shape[1])
        tilt = np.linalg.solve(covariance, np.clip((some.mean[:, :, None] - mean) * unit, -1, 1))
        weights = weights * np.clip(1 + (tilt.mT @ features)[:, 0], 0.05, 20)
        return rows, weights / weights.sum(1, keepdims=True)

    def least_draws(self) -> int:
        return min(8 + 4 * self.moment_count(), 200)


class NaturalKernel(FeatureKernel):
    def __init__(self, family: NaturalFamily, precision: Precision, gaps: bool) -> None:
        super().__init__(family.moment_count(), len(family.columns), precision, gaps)
        self.family = family

    def gaps_in(self, x: Array) -> Array:
        return self.family.gaps_in(x)

    def encode(self, x: Array) -> Any:
        return self.featured(x)

    def accumulate_all(self, x: Array) -> Any:
        if self.gaps:
            return super().accumulate_all(x)
        return np.concatenate([[x.shape[1]], *self.family.feature_sums(np.ascontiguousarray(x))])[
            None
        ]

    def fill(self, x: Array, gaps: Array | None, out: Array) -> None:
        if gaps is not None:
            x = np.where(gaps, self.family.typical, x)
        parts = out.reshape(self.family.per_column, -1, x.shape[1])
        for part, feature in zip(parts, self.family.features(x), strict=True):
            part[...] = feature if gaps is None else feature * ~gaps

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        natural, normaliser = self.family.natural(parameters)
        risk = np.linalg.norm(natural * self.family.mean_features(parameters), axis=1).max()
        return self.terms(offset, natural, normaliser, float(risk))
