"""Families of whole numbers."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.base import PROBABILITY, Domain
from shardfuse.families.capabilities import Embedded
from shardfuse.families.kernel import Parameters
from shardfuse.families.natural import MIN_PROBABILITY, NaturalFamily, safe_log
from shardfuse.statistics.groups import ratio
from shardfuse.table import Array

COUNTS = Domain("whole numbers from 0", 0, 2.0**53, whole=True)
RATE = Domain("from 0 to 2**53", 0, 2.0**53)


def min_probability(resolution: Array | None) -> float:
    return 0.0 if resolution is None else MIN_PROBABILITY


def log_factorial(x: Array) -> Array:
    from scipy.special import gammaln

    largest = x.max()
    if largest < x.size:  # a table of the few distinct values is far quicker
        return gammaln(np.arange(largest + 1) + 1).take(x.astype(np.intp))
    return gammaln(x + 1)


def to_shares(amounts: Array, resolution: Array | None) -> Array:
    """Scale each row to sum to 1. A row of zeros becomes uniform."""
    shares = ratio(amounts, amounts.sum(1, keepdims=True))
    shares = np.maximum(shares, min_probability(resolution) / shares.shape[1])
    shares[~shares.any(1)] = 1.0
    return shares / shares.sum(1, keepdims=True)


def check_shares(parameters: Parameters) -> None:
    if np.abs(parameters["probability"].sum(1) - 1).max() > 1e-6:
        raise ShardfuseError("each row of 'probability' must sum to 1")


@dataclass(frozen=True)
class Poisson(NaturalFamily, Embedded):
    """p(x) = rate^x exp(-rate) / x!, for x = 0, 1, 2, ..."""

    name = "poisson"
    support = COUNTS
    domains: ClassVar = {"rate": RATE}

    def base(self, x: Array) -> Array:
        return -log_factorial(x)

    def natural(self, parameters: Parameters) -> tuple[Array, Array]:
        return safe_log(parameters["rate"]), parameters["rate"]

    def mean_features(self, parameters: Parameters) -> Array:
        return parameters["rate"]

    def solve(self, mean: Array, resolution: Array | None) -> Parameters:
        return {"rate": np.maximum(mean, min_probability(resolution))}

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        return rng.poisson(one["rate"], (count, len(self.columns)))

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        return parameters["rate"], np.sqrt(parameters["rate"])

    def embed(self, x: Array) -> Array:
        return np.sqrt(x)


@dataclass(frozen=True)
class Geometric(NaturalFamily, Embedded):
    """p(x) = (1 - probability)^(x - 1) probability, for x = 1, 2, ... trials, as in SciPy."""

    name = "geometric"
    support = Domain("whole numbers from 1", 1, 2.0**53, whole=True)
    domains: ClassVar = {"probability": Domain("above 0 and at most 1", 1e-17, 1)}

    def features(self, x: Array) -> tuple[Array, ...]:
        return (x - 1,)

    def natural(self, parameters: Parameters) -> tuple[Array, Array]:
        chance = parameters["probability"]
        failure = np.log1p(-chance, out=safe_log(1 - chance), where=chance < 1)
        return failure, -np.log(chance)

    def mean_features(self, parameters: Parameters) -> Array:
        return 1 / parameters["probability"] - 1

    def solve(self, mean: Array, resolution: Array | None) -> Parameters:
        return {"probability": 1 / (1 + np.maximum(mean, min_probability(resolution)))}

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        return rng.geometric(one["probability"], (count, len(self.columns)))

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        chance = parameters["probability"]
        return 1 / chance, np.sqrt(1 - chance) / chance

    def embed(self, x: Array) -> Array:
        return np.log(x)


@dataclass(frozen=True)
class Bernoulli(NaturalFamily):
    """p(1) = probability, p(0) = 1 - probability."""

    name = "bernoulli"
    support = Domain("0 and 1", 0, 1, whole=True)
    domains: ClassVar = {"probability": PROBABILITY}
    per_column = 2  # a feature for each outcome, as log-odds are infinite at 0 and 1

    def features(self, x: Array) -> tuple[Array, ...]:
        return x, 1 - x

    def natural(self, parameters: Parameters) -> tuple[Array, Array]:
        return safe_log(self.mean_features(parameters)), np.zeros_like(parameters["probability"])

    def mean_features(self, parameters: Parameters) -> Array:
        return np.hstack([parameters["probability"], 1 - parameters["probability"]])

    def solve(self, mean: Array, resolution: Array | None) -> Parameters:
        ones, zeros = np.split(mean, 2, axis=1)
        least = min_probability(resolution)
        return {"probability": np.clip(ratio(ones, ones + zeros), least, 1 - least)}

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        return rng.random((count, len(self.columns))) < one["probability"]

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        chance = parameters["probability"]
        return chance, np.sqrt(chance * (1 - chance))


@dataclass(frozen=True)
class Multinomial(NaturalFamily, Embedded):
    """p(x) = n! prod(probability^x / x!), given the row's own total n.

    `trials` is the mean total. It plays no part in the density, but weighs a model against
    others and sets the size of its draws.
    """

    name = "multinomial"
    support = COUNTS
    domains: ClassVar = {"probability": PROBABILITY, "trials": RATE}
    separable = has_marginals = False

    def base(self, x: Array) -> Array:
        return log_factorial(x.sum(0)) / len(x) - log_factorial(x)

    def natural(self, parameters: Parameters) -> tuple[Array, Array]:
        return safe_log(parameters["probability"]), np.zeros_like(parameters["probability"])

    def mean_features(self, parameters: Parameters) -> Array:
        return parameters["probability"] * parameters["trials"][:, None]

    def solve(self, mean: Array, resolution: Array | None) -> Parameters:
        mean = np.maximum(mean, 0)
        return {"probability": to_shares(mean, resolution), "trials": mean.sum(1)}

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        totals = (one["trials"] + rng.random(count)).astype(np.int64)
        return rng.multinomial(totals, one["probability"] / one["probability"].sum())

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        mean = self.mean_features(parameters)
        return mean, np.sqrt(mean * (1 - parameters["probability"]))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"probability": (len(self.columns),), "trials": ()}

    def free_parameters(self, n_components: int) -> int:
        return n_components * (len(self.columns) - 1)

    def validate(self, parameters: Parameters) -> None:
        super().validate(parameters)
        check_shares(parameters)

    def embed(self, x: Array) -> Array:
        return np.sqrt(ratio(x, x.sum(0)))
