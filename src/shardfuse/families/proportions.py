"""Families of proportions."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from shardfuse.families.base import POSITIVE, Domain
from shardfuse.families.capabilities import Embedded
from shardfuse.families.kernel import Parameters
from shardfuse.families.natural import MAX_CONCENTRATION, NaturalFamily, sum_of_logs
from shardfuse.families.positive import TINY
from shardfuse.table import Array

BELOW_ONE = 1 - 2.0**-53
SUM_TOLERANCE = 1e-2  # room for shares that were rounded when they were written


def solve_dirichlet(mean_log: Array, resolution: Array | None) -> Array:
    """Return the concentrations, along the last axis, that have these expected logs."""
    from scipy.special import digamma, zeta

    geometric = np.exp(np.minimum(mean_log, 0))
    slack = 1 - geometric.sum(-1, keepdims=True)
    parts = mean_log.shape[-1]
    # Exact as the total grows; past MAX_CONCENTRATION it is all that float64 can tell.
    total = (parts - 1) / 2 / np.maximum(slack, 0.01 / MAX_CONCENTRATION)
    sharp = total >= MAX_CONCENTRATION
    target = mean_log + digamma(total)
    alpha = np.where(target > -2.22, np.exp(target) + 0.5, -1 / np.minimum(target + 0.5772, -1))
    for _ in range(100):
        total = alpha.sum(-1, keepdims=True)
        gradient = mean_log + digamma(total) - digamma(alpha)
        inverse = 1 / zeta(2, alpha)
        coupling = 1 / zeta(2, total) - inverse.sum(-1, keepdims=True)
        shared = (gradient * inverse).sum(-1, keepdims=True) / np.maximum(coupling, 1e-300)
        change = np.where(sharp, 0, (gradient + shared) * inverse / alpha)
        largest = np.abs(change).max(-1, keepdims=True)
        alpha = alpha * (1 + change / np.maximum(1, 2 * largest))
        if (largest < 1e-7 + 1e-14 * total).all():  # the next step would be its square
            break
    total = alpha.sum(-1, keepdims=True)
    limit = np.full_like(total, MAX_CONCENTRATION)
    if resolution is not None:
        share = alpha / total
        room = 12 * share * (1 - share) / np.maximum(resolution**2, 1e-30) - 1
        limit = np.clip(room.min(-1, keepdims=True), parts, MAX_CONCENTRATION)
    return alpha * np.where(sharp, limit / total, np.minimum(1, limit / total))


def dirichlet_draws(alpha: Array, count: int, rng: np.random.Generator) -> Array:
    size = (count, *alpha.shape)
    if alpha.min() > 0.1:
        parts = rng.standard_gamma(alpha, size)
    else:  # in logs, or every part could underflow to 0
        logs = np.log(rng.standard_gamma(alpha + 1, size)) - rng.standard_exponential(size) / alpha
        parts = np.exp(logs - logs.max(-1, keepdims=True))
    return np.clip(parts / np.einsum("...j->...", parts)[..., None], TINY, BELOW_ONE)


def dirichlet_spread(alpha: Array, total: Array) -> tuple[Array, Array]:
    share = alpha / total
    return share, np.sqrt(share * (1 - share) / (total + 1))


@dataclass(frozen=True)
class Beta(NaturalFamily):
    """p(x) = x^(alpha - 1) (1 - x)^(beta - 1) / B(alpha, beta), for 0 < x < 1."""

    name = "beta"
    support = Domain("numbers strictly between 0 and 1", 0, 1, open=True)
    domains: ClassVar = {"alpha": POSITIVE, "beta": POSITIVE}
    per_column = 2
    typical = 0.5

    def features(self, x: Array) -> tuple[Array, ...]:
        return np.log(x), np.log1p(-x)

    def feature_sums(self, x: Array) -> tuple[Array, ...]:
        rest = sum_of_logs(1 - x)
        if (rest > -1e-4 * x.shape[1]).any():  # 1 - x has too few digits of so small an x
            rest = np.log1p(-x).sum(1)
        return sum_of_logs(x), rest

    def natural(self, parameters: Parameters) -> tuple[Array, Array]:
        from scipy.special import betaln

        alpha, beta = parameters["alpha"], parameters["beta"]
        return np.hstack([alpha, beta]) - 1, betaln(alpha, beta)

    def mean_features(self, parameters: Parameters) -> Array:
        from scipy.special import digamma

        alpha, beta = parameters["alpha"], parameters["beta"]
        return digamma(np.hstack([alpha, beta])) - np.tile(digamma(alpha + beta), 2)

    def solve(self, mean: Array, resolution: Array | None) -> Parameters:
        pairs = np.stack(np.split(mean, 2, axis=1), axis=-1)
        both = solve_dirichlet(pairs, None if resolution is None else resolution[:, None])
        return {"alpha": both[..., 0], "beta": both[..., 1]}

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        return dirichlet_draws(np.stack([one["alpha"], one["beta"]], -1), count, rng)[..., 0]

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        return dirichlet_spread(parameters["alpha"], parameters["alpha"] + parameters["beta"])


@dataclass(frozen=True)
class Dirichlet(NaturalFamily, Embedded):
    """p(x) = prod(x^(alpha - 1)) / B(alpha), for positive x that sum to 1."""

    name = "dirichlet"
    support = Domain("shares above 0 that sum to 1 in each row", 0, 1 + 1e-12, open=True)
    domains: ClassVar = {"alpha": POSITIVE}
    separable = has_marginals = False
    min_columns = 2

    def features(self, x: Array) -> tuple[Array, ...]:
        return (np.log(x / x.sum(0)),)

    def outside(self, x: Array) -> Array | None:
        bad = ~(self.support.holds(x) | np.isnan(x))
        bad[0] |= (np.abs(x.sum(0) - 1) > SUM_TOLERANCE * (1 + 1e-9)) & ~bad.any(0)
        return bad if bad.any() else None

    def natural(self, parameters: Parameters) -> tuple[Array, Array]:
        from scipy.special import gammaln

        alpha = parameters["alpha"]
        return alpha - 1, gammaln(alpha) - gammaln(alpha.sum(1, keepdims=True)) / alpha.shape[1]

    def mean_features(self, parameters: Parameters) -> Array:
        from scipy.special import digamma

        return digamma(parameters["alpha"]) - digamma(parameters["alpha"].sum(1, keepdims=True))

    def solve(self, mean: Array, resolution: Array | None) -> Parameters:
        return {"alpha": solve_dirichlet(mean, resolution)}

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        return dirichlet_draws(one["alpha"], count, rng)

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        return dirichlet_spread(parameters["alpha"], parameters["alpha"].sum(1, keepdims=True))

    def embed(self, x: Array) -> Array:
        return np.sqrt(x)
