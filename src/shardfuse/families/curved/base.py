"""Curved families: a parent family, and a map from a vector `theta` into its parameters."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self, cast

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.base import FINITE, Domain, Family
from shardfuse.families.capabilities import Embedded, MomentMatching, OwnAverage, weighted_average
from shardfuse.families.curved.newton import maximise
from shardfuse.families.gaussian.diagonal import DiagonalGaussian
from shardfuse.families.kernel import Kernel, KernelSpec, Parameters, select_components
from shardfuse.statistics.imputation import blend_with_total
from shardfuse.statistics.moments import FullMoments, Moments
from shardfuse.table import Array


@dataclass(frozen=True)
class Reparametrised(Family, Embedded, MomentMatching):
    """A family that maps `theta` to a parent's parameters, and leaves the rest to that parent."""

    @cached_property
    def parent(self) -> Family:
        return DiagonalGaussian(columns=self.columns)

    @abstractmethod
    def point(self, theta: Array) -> Parameters:
        """Map (K, size) to the parent's parameters."""

    def kernel_parameters(self, parameters: Parameters) -> Parameters:
        return self.parent.kernel_parameters(self.point(parameters["theta"]))

    def expect(self, parameters: Parameters, weight: Array) -> Moments:
        return self.parent.expect(self.point(parameters["theta"]), weight)

    def expected_loglik(
        self, parameters: Parameters, moments: Moments, paired: bool = False
    ) -> Array:
        return self.parent.expected_loglik(self.point(parameters["theta"]), moments, paired)

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        point = self.point(one["theta"][None])
        return self.parent.sample(select_components(point, 0), count, rng)

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        return self.parent.describe(self.point(parameters["theta"]))

    def kernel(self, spec: KernelSpec) -> Kernel:
        return self.parent.kernel(spec)

    @property
    def statistic(self) -> tuple[type[Moments], int]:
        return self.parent.statistic

    def outside(self, x: Array) -> Array | None:
        return self.parent.outside(x)

    def transform(self, x: Array) -> Array:
        return self.parent.transform(x)

    def marginalised(self, x: Array) -> Array:
        return self.parent.marginalised(x)

    def log_base(self, x: Array) -> Array | None:
        return self.parent.log_base(x)

    def embed(self, x: Array) -> Array:
        return self.parent.embed(x) if isinstance(self.parent, Embedded) else x

    @property
    def min_draws(self) -> int:
        return cast(MomentMatching, self.parent).min_draws

    def matched_draws(
        self, moments: Moments, weights: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        return cast(MomentMatching, self.parent).matched_draws(moments, weights, rng)


@dataclass(frozen=True)
class Curved(Reparametrised, OwnAverage):
    """A curved exponential family (Efron 1975): `theta` is shorter than the parent's parameters."""

    domains: ClassVar[Mapping[str, Domain]] = {"theta": FINITE}
    evenly_curved: ClassVar[bool] = False  # every column and theta has the same curvature
    separable = has_marginals = full = False

    @property
    def size(self) -> int:
        """How many numbers theta holds."""
        return 1

    @abstractmethod
    def solve(self, moments: Moments, resolution: Array | None) -> Array:
        """Return the likeliest theta, (K, size): by `climb`, unless there is a formula."""

    def loglik(self, theta: Array, moments: Moments) -> Array:
        """Return each theta's mean log-density on its own moments, up to a constant."""
        return self.parent.expected_loglik(self.point(theta), moments, paired=True)

    def climb(self, moments: Moments, starts: Array, tries: int = 1) -> Array:
        return maximise(lambda theta, own: self.loglik(theta, moments[own]), starts, tries)

    def alone(self) -> Self:
        """Return the family bound to as few columns as it can model, if it has none yet."""
        return self if self.columns else replace(self, columns=("0",))

    def estimate(self, moments: Moments, resolution: Array | None = None) -> Parameters:
        if not isinstance(moments, FullMoments):
            moments = blend_with_total(moments, moments.observed > 0)
        return {"theta": self.solve(moments, resolution)}

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"theta": (self.size,)}

    def free_parameters(self, n_components: int) -> int:
        return n_components * self.size

    def validate(self, parameters: Parameters) -> None:
        super().validate(parameters)
        try:
            with np.errstate(all="ignore"):
                self.parent.validate(self.point(parameters["theta"]))
        except ShardfuseError as error:
            raise ShardfuseError(f"'theta' gives no {self.name} distribution: {error}") from None

    def average(self, stacked: Parameters, shares: Array) -> Parameters:
        average = weighted_average(stacked, shares)
        try:
            self.validate(average)
        except ShardfuseError as error:
            raise ShardfuseError(f"the average of {error}; use --method kl") from None
        return average
