"""Angles, and anything else that wraps around."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from shardfuse.errors import UsageError
from shardfuse.families.base import FINITE, Domain, number_text
from shardfuse.families.capabilities import Embedded, OwnAverage, Periodic, weighted_average
from shardfuse.families.kernel import Parameters
from shardfuse.families.natural import MAX_CONCENTRATION, NaturalFamily
from shardfuse.table import Array


def resultant(concentration: Array) -> Array:
    from scipy.special import i0e, i1e

    return i1e(concentration) / i0e(concentration)


@dataclass(frozen=True)
class VonMises(NaturalFamily, Periodic, Embedded, OwnAverage):
    """p(x) = exp(concentration cos(2 pi (x - direction) / period)) / (period I0(concentration))."""

    period: float = 2 * np.pi

    name = "vonmises"
    domains: ClassVar = {"direction": FINITE, "concentration": Domain("from 0 to 1e15", 0, 1e15)}
    per_column = 2

    def __post_init__(self) -> None:
        if not 0 < self.period < np.inf:
            raise UsageError(f"the period of vonmises must be above 0, not {self.period}")

    @property
    def spec(self) -> str:
        in_radians = self.period == 2 * np.pi
        return self.name if in_radians else f"{self.name}:period={number_text(self.period)}"

    @property
    def radians(self) -> float:
        """Radians in one unit of the data."""
        return 2 * np.pi / self.period

    def features(self, x: Array) -> tuple[Array, ...]:
        # One tangent of the half angle gives both, at half the cost of a sine and a cosine.
        tangent = np.tan(x * (self.radians / 2))
        twice = 2 / (1 + tangent * tangent)
        return twice - 1, twice * tangent

    def heading(self, parameters: Parameters) -> Array:
        return np.hstack(self.features(parameters["direction"]))

    def natural(self, parameters: Parameters) -> tuple[Array, Array]:
        from scipy.special import i0e

        concentration = parameters["concentration"]
        normaliser = np.log(self.period * i0e(concentration)) + concentration
        return np.tile(concentration, 2) * self.heading(parameters), normaliser

    def mean_features(self, parameters: Parameters) -> Array:
        return np.tile(resultant(parameters["concentration"]), 2) * self.heading(parameters)

    def solve(self, mean: Array, resolution: Array | None) -> Parameters:
        cosine, sine = np.split(mean, 2, axis=1)
        length = np.clip(np.hypot(cosine, sine), 1e-150, 1 - 0.1 / MAX_CONCENTRATION)
        # Near 1, the derivative drowns in rounding, and the asymptotic series is already exact.
        short = np.minimum(length, 1 - 1e-5)
        kappa = short * (2 - short**2) / (1 - short**2)
        for _ in range(6):
            reached = resultant(kappa)
            kappa = kappa - (reached - short) / (1 - reached**2 - reached / kappa)
        kappa = np.where(length > short, 0.5 / (1 - length) + 0.25, kappa)
        limit = (
            MAX_CONCENTRATION
            if resolution is None
            else 12 / ((resolution * self.radians) ** 2 + 12 / MAX_CONCENTRATION)
        )
        return {
            "direction": self.wrap(np.arctan2(sine, cosine) / self.radians),
            "concentration": np.minimum(kappa, limit),
        }

    def wrap(self, x: Array) -> Array:
        """Radians run from -pi to pi, as is usual; any other period from 0."""
        low = -np.pi if self.period == 2 * np.pi else 0.0
        return np.where((x < low) | (x > low + self.period), (x - low) % self.period + low, x)

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        noise = rng.vonmises(0, one["concentration"], (count, len(self.columns)))
        return self.wrap(one["direction"] + noise / self.radians)

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        """The spread is the angular deviation, which stays finite for a uniform direction."""
        spread = np.sqrt(2 * (1 - resultant(parameters["concentration"]))) / self.radians
        return parameters["direction"], spread

    def average(self, stacked: Parameters, shares: Array) -> Parameters:
        """Average directions on the circle, where 359 and 1 degrees give 0."""
        cosine, sine = self.features(stacked["direction"])
        mean = weighted_average({**stacked, "cosine": cosine, "sine": sine}, shares)
        direction = self.wrap(np.arctan2(mean["sine"], mean["cosine"]) / self.radians)
        return {"direction": direction, "concentration": mean["concentration"]}

    def embed(self, x: Array) -> Array:
        return np.concatenate(self.features(x))
