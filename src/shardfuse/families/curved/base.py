"""Curved families: a parent family, and a map from a vector `theta` into its parameters."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.families.base import FINITE, Domain, Family, number_text
from shardfuse.families.curved.newton import maximise
from shardfuse.families.gaussian.covariance import variance_floor
from shardfuse.families.gaussian.full import DiagonalGaussian
from shardfuse.families.kernel import Job, Kernel, Parameters, components_of
from shardfuse.statistics.statistics import Moments
from shardfuse.table import Array


@dataclass(frozen=True)
class Curved(Family):
    """The parent keeps the moments and does the arithmetic; only `estimate` is new."""

    domains: ClassVar[Mapping[str, Domain]] = {"theta": FINITE}
    evenly_curved: ClassVar[bool] = False  # every column and theta has the same curvature
    separable = False
    full = False

    @property
    def size(self) -> int:
        """How many numbers theta holds."""
        return 1

    @cached_property
    def parent(self) -> Family:
        return DiagonalGaussian(columns=self.columns)

    @abstractmethod
    def point(self, theta: Array) -> Parameters:
        """Map (K, size) to the parent's parameters."""

    @abstractmethod
    def solve(self, moments: Moments, step: Array | None) -> Array:
        """Return the likeliest theta, (K, size): by `climb`, unless there is a formula."""

    def loglik(self, theta: Array, moments: Moments) -> Array:
        """Return each theta's mean log-density on its own moments, up to a constant."""
        return self.parent.expected_loglik(self.point(theta), moments, paired=True)

    def climb(self, moments: Moments, starts: Array, tries: int = 1) -> Array:
        return maximise(lambda theta, own: self.loglik(theta, moments[own]), starts, tries)

    def alone(self) -> Self:
        """Return the family bound to as few columns as it can model, if it has none yet."""
        return self if self.columns else replace(self, columns=("0",))

    def estimate(self, moments: Moments, step: Array | None = None) -> Parameters:
        return {"theta": self.solve(moments.blended(moments.observed > 0), step)}

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"theta": (self.size,)}

    def free_parameters(self, components: int) -> int:
        return components * self.size

    def validate(self, parameters: Parameters) -> None:
        super().validate(parameters)
        try:
            with np.errstate(all="ignore"):
                self.parent.validate(self.point(parameters["theta"]))
        except ShardfuseError as error:
            raise ShardfuseError(f"'theta' gives no {self.name} distribution: {error}") from None

    def average(self, stacked: Parameters, shares: Array) -> Parameters:
        average = super().average(stacked, shares)
        try:
            self.validate(average)
        except ShardfuseError as error:
            raise ShardfuseError(f"the average of {error}; use --method kl") from None
        return average

    def for_kernel(self, parameters: Parameters) -> Parameters:
        return self.parent.for_kernel(self.point(parameters["theta"]))

    def expect(self, parameters: Parameters, weight: Array) -> Moments:
        return self.parent.expect(self.point(parameters["theta"]), weight)

    def expected_loglik(
        self, parameters: Parameters, moments: Moments, paired: bool = False
    ) -> Array:
        return self.parent.expected_loglik(self.point(parameters["theta"]), moments, paired)

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        point = self.point(one["theta"][None])
        return self.parent.sample(components_of(point, 0), count, rng)

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        return self.parent.describe(self.point(parameters["theta"]))

    def kernel(self, job: Job) -> Kernel:
        return self.parent.kernel(job)

    def moment_shape(self) -> tuple[int, int]:
        return self.parent.moment_shape()

    def outside(self, x: Array) -> Array | None:
        return self.parent.outside(x)

    def transform(self, x: Array) -> Array:
        return self.parent.transform(x)

    def gaps_in(self, x: Array) -> Array:
        return self.parent.gaps_in(x)

    def log_base(self, x: Array) -> Array | None:
        return self.parent.log_base(x)

    def embed(self, x: Array) -> Array:
        return self.parent.embed(x)

    def mend(self, moments: Moments, rows: Array, alike: bool) -> Moments:
        return self.parent.mend(moments, rows, alike)

    def conceal(self, moments: Moments, rare: Array) -> Moments:
        return self.parent.conceal(moments, rare)

    def least_draws(self) -> int:
        return self.parent.least_draws()

    def draws(self, some: Moments, weights: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        return self.parent.draws(some, weights, rng)


def _check_option(family: Family, key: str, value: float) -> None:
    if not 1e-6 <= value <= 1e6:
        raise UsageError(f"{family.name} needs {key} from 1e-6 to 1e6, not {value:g}")


@dataclass(frozen=True)
class Ellipse(Curved):
    """N((a cos theta, b sin theta), I) on two columns, with theta from -pi to pi."""

    a: float = 1.0
    b: float = 1.0

    name = "ellipse"

    def __post_init__(self) -> None:
        _check_option(self, "a", self.a)
        _check_option(self, "b", self.b)

    def options(self) -> dict[str, str]:
        return {"a": number_text(self.a), "b": number_text(self.b)}

    def bind(self, columns: Sequence[str], labels: Mapping[str, Sequence[str]]) -> list[Self]:
        if len(columns) != 2:
            raise ShardfuseError(
                f"ellipse needs exactly 2 columns, not {len(columns)}; name them with --columns "
                "or --as"
            )
        return super().bind(columns, labels)

    def alone(self) -> Self:
        return self if self.columns else replace(self, columns=("0", "1"))

    def point(self, theta: Array) -> Parameters:
        mean = np.hstack([self.a * np.cos(theta), self.b * np.sin(theta)])
        return {"mean": mean, "covariance": np.ones_like(mean)}

    def loglik(self, theta: Array, moments: Moments) -> Array:
        """The parent's, less a constant that would drown it for rows far from the ellipse."""
        near = np.clip(moments.mean, [-self.a, -self.b], [self.a, self.b])
        mean = self.point(theta)["mean"]
        return np.vecdot(moments.seen, (moments.mean - near) * mean - (near - mean) ** 2 / 2)

    def solve(self, moments: Moments, step: Array | None) -> Array:
        # By symmetry the higher mode is in the mean's own quadrant, and it is the only one there.
        x, y = moments.mean.T[:, :, None]
        angles = (np.arange(6) + 0.5) * np.pi / 12
        starts = np.arctan2(np.copysign(np.sin(angles), y), np.copysign(np.cos(angles), x))
        theta = self.climb(moments, starts[:, :, None])
        return np.arctan2(np.copysign(np.sin(theta), y), np.copysign(np.cos(theta), x))


@dataclass(frozen=True)
class FixedVariation(Curved):
    """N(theta, (cv theta)^2) on each column, with theta of either sign."""

    cv: float = 1.0

    name = "gaussian-cv"
    separable = evenly_curved = True

    def __post_init__(self) -> None:
        _check_option(self, "cv", self.cv)

    @property
    def size(self) -> int:
        return len(self.columns)

    def options(self) -> dict[str, str]:
        return {"cv": number_text(self.cv)}

    def point(self, theta: Array) -> Parameters:
        return {"mean": theta, "covariance": (self.cv * theta) ** 2}

    def solve(self, moments: Moments, step: Array | None) -> Array:
        """Of the roots of (cv theta)^2 + mean theta = E x^2, the likelier has the mean's sign."""
        mean = np.abs(moments.mean)
        root = np.hypot(mean, np.sqrt(np.maximum(moments.variance, 0)))
        share = np.divide(mean, root, out=np.ones_like(mean), where=root > 0)
        theta = 2 * root / (share + np.hypot(share, 2 * self.cv))
        least = np.sqrt(variance_floor((self.cv * theta) ** 2, step)) / self.cv
        return np.copysign(np.maximum(theta, least), moments.mean)

    def without_spread(self, moments: Moments) -> Array:
        return (moments.mean[0] == 0) & (moments.variance[0] == 0)
