"""Each family's distribution of some columns given the others, within one component.

`x` is (n_columns, n) with NaN in the cells that are not given, and row i belongs to `component[i]`.
"""

from dataclasses import replace

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.auto import conditioning
from shardfuse.families.auto.family import Auto
from shardfuse.families.base import Family
from shardfuse.families.counts import Bernoulli, Geometric, Multinomial, Poisson
from shardfuse.families.curved.base import Reparametrised
from shardfuse.families.draws import draws_by_component
from shardfuse.families.gaussian.conditioning import conditional_draws, conditional_normal
from shardfuse.families.gaussian.diagonal import DiagonalGaussian
from shardfuse.families.gaussian.full import CorrelatedGaussian
from shardfuse.families.gaussian.lognormal import LogNormal
from shardfuse.families.kernel import Parameters
from shardfuse.families.positive import TINY, Exponential, Gamma
from shardfuse.families.proportions import Beta, Dirichlet
from shardfuse.families.univariate import Univariate
from shardfuse.families.vonmises import VonMises
from shardfuse.statistics.groups import ratio
from shardfuse.statistics.linalg import outer
from shardfuse.table import Array


def _underlying(factor: Family, parameters: Parameters) -> tuple[Family, Parameters]:
    """A curved family has the conditionals of its parent."""
    while isinstance(factor, Reparametrised):
        parameters = factor.point(parameters["theta"])
        factor = factor.parent
    return factor, parameters


def with_blanks(factor: Family, chance: float) -> Family:
    """Return the family given that any cell was blanked with this chance, whatever it held.

    Only a family that models which cells are missing changes.
    """
    return replace(factor, blank=chance) if isinstance(factor, Auto) else factor


def presence(factor: Family, parameters: Parameters) -> Array | None:
    """Return the (K, n_columns) chances that a missing cell has a value, if they are modelled."""
    return conditioning.presence(factor, parameters) if isinstance(factor, Auto) else None


def has_conditionals(factor: Family) -> bool:
    """A multinomial is a distribution given the row's total, which a missing count hides."""
    while isinstance(factor, Reparametrised):
        factor = factor.parent
    return not isinstance(factor, Multinomial)


def _undefined(factor: Family) -> ShardfuseError:
    return ShardfuseError(
        f"{factor.name} says nothing of a row's total, so it cannot give one of its columns from "
        "the others; fit those columns as poisson, or with --family auto"
    )


def partial_log_densities(factor: Family, parameters: Parameters, x: Array) -> Array | None:
    """Return the (n, K) evidence that scoring leaves out, up to a constant in each row.

    A Dirichlet row with missing shares is not scored, but its other shares and their remainder
    are again Dirichlet.
    """
    from scipy.special import gammaln

    factor, parameters = _underlying(factor, parameters)
    if not isinstance(factor, Dirichlet):
        return None
    alpha, missing = parameters["alpha"].T, np.isnan(x).T
    rest = np.maximum(missing @ alpha, TINY)
    given = np.nan_to_num(np.log(x.T)) @ alpha - ~missing @ gammaln(alpha)
    remainder = np.log(_remainder(x))[:, None] * rest - gammaln(rest)
    return np.where(missing.any(1, keepdims=True), given + remainder + gammaln(alpha.sum(0)), 0)


def label_chances(factor: Family, parameters: Parameters, column: int) -> Array:
    """Return the (K, n_labels) probabilities of a column of labels."""
    if isinstance(factor, Auto):
        return conditioning.label_chances(factor, parameters, column)
    return parameters["probability"]


def conditional(
    factor: Family, parameters: Parameters, column: int, x: Array, component: Array
) -> Univariate:
    """Return the distribution of a numeric column that is NaN in every row of `x`."""
    from scipy import special

    factor, parameters = _underlying(factor, parameters)
    if isinstance(factor, Auto):
        return conditioning.conditional(factor, parameters, column, x, component)
    if isinstance(factor, CorrelatedGaussian):
        return Univariate.normal(*conditional_normal(parameters, column, x, component))
    if not has_conditionals(factor):
        raise _undefined(factor)
    mean, std = (values[component, column] for values in factor.describe(parameters))
    own = {name: v[component, column] for name, v in parameters.items() if v.ndim == 2}
    match factor:
        case LogNormal():
            logs = Univariate.normal(own["mu"], own["sigma"])
            return Univariate(
                mean, std, lambda v: logs.cdf(_log(v)), lambda v: logs.log_tails(_log(v))
            )
        case DiagonalGaussian():
            return Univariate.normal(mean, std)
        case Exponential() | Gamma():
            shape, scale = own.get("shape", 1.0), own["scale"]
            return Univariate.of(
                mean,
                std,
                lambda v: special.gammainc(shape, np.maximum(v, 0) / scale),
                lambda v: special.gammaincc(shape, np.maximum(v, 0) / scale),
            )
        case Beta():
            return _scaled_beta(own["alpha"], own["beta"], np.ones(len(mean)))
        case Dirichlet():  # the missing shares divide what the others leave
            others = np.vecdot(parameters["alpha"][component], np.isnan(x).T) - own["alpha"]
            return _scaled_beta(own["alpha"], np.maximum(others, 1e-12), _remainder(x))
        case Poisson():
            return Univariate.of(
                mean,
                std,
                lambda v: np.where(v < 0, 0, special.pdtr(np.maximum(v, 0), mean)),
                lambda v: np.where(v <= 0, 1, special.pdtrc(np.maximum(v - 1, 0), mean)),
                decimals=0,
            )
        case Geometric():
            failure = 1 - own["probability"]
            return Univariate.of(
                mean,
                std,
                lambda v: 1 - failure ** np.maximum(v, 0),
                lambda v: failure ** np.maximum(v - 1, 0),
                decimals=0,
            )
        case Bernoulli():
            return Univariate.of(
                mean,
                std,
                lambda v: (v >= 0) * np.where(v < 1, 1 - mean, 1),
                lambda v: (v <= 1) * np.where(v > 0, mean, 1),
                decimals=0,
            )
        case VonMises():
            return _unrolled(factor, mean, own["concentration"])
    raise _undefined(factor)


def _log(values: Array) -> Array:
    return np.log(np.maximum(values, TINY))


def _remainder(shares: Array) -> Array:
    return np.maximum(1 - np.nansum(shares, axis=0), 1e-12)


def _scaled_beta(alpha: Array, beta: Array, scale: Array) -> Univariate:
    from scipy.special import betainc

    return Univariate.of(
        scale / 2,
        scale / 2,
        lambda v: betainc(alpha, beta, np.clip(v / scale, 0, 1)),
        lambda v: betainc(beta, alpha, np.clip(1 - v / scale, 0, 1)),
    )


def _unrolled(factor: VonMises, direction: Array, concentration: Array) -> Univariate:
    """The distribution function goes on rising by 1 in each turn, so a caller can cut anywhere."""
    from scipy.stats import vonmises

    def cdf(v: Array) -> Array:
        return vonmises.cdf((v - direction) * factor.radians, np.maximum(concentration, 1e-12))

    return Univariate.of(
        direction, np.full(len(direction), factor.period), cdf, lambda v: 1 - cdf(v)
    )


def completed(
    factor: Family,
    parameters: Parameters,
    unfloored: Parameters,
    x: Array,
    component: Array,
    rng: np.random.Generator,
) -> Array:
    """Fill the NaN of `x` with conditional draws, whose noise has the `unfloored` parameters."""
    if isinstance(factor, Auto):
        return conditioning.draws(factor, parameters, unfloored, x, component, rng)
    drawn = draws_by_component(factor, unfloored, component, rng)
    factor, parameters = _underlying(factor, parameters)
    missing = np.isnan(x)
    if isinstance(factor, CorrelatedGaussian):
        return conditional_draws(parameters, x, drawn, component)
    if isinstance(factor, Dirichlet):
        drawn = ratio(drawn * _remainder(x), (drawn * missing).sum(0))
    elif not has_conditionals(factor) and (missing.any(0) & ~missing.all(0)).any():
        raise _undefined(factor)
    return np.where(missing, drawn, x)


def covariances(factor: Family, parameters: Parameters) -> Array | None:
    """Return (K, n_columns, n_columns) in the data's units, or None for independent columns."""
    factor, parameters = _underlying(factor, parameters)
    if isinstance(factor, Auto):
        return conditioning.covariances(factor, parameters)
    if isinstance(factor, CorrelatedGaussian):
        return parameters["covariance"]
    if not isinstance(factor, Dirichlet | Multinomial):
        return None
    mean, _ = factor.describe(parameters)
    share = ratio(mean, total := mean.sum(1, keepdims=True))
    scale = total if isinstance(factor, Multinomial) else 1 / (1 + parameters["alpha"].sum(1))
    return (share[:, None] * np.eye(share.shape[1]) - outer(share)) * scale.reshape(-1, 1, 1)
