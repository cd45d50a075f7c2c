"""The distribution of some of a row's cells given the others, within a component of `auto`."""

from collections.abc import Callable

import numpy as np

from shardfuse.families.auto.coding import NumberCoding
from shardfuse.families.auto.family import Auto
from shardfuse.families.draws import draws_by_component
from shardfuse.families.gaussian.conditioning import conditional_draws, conditional_normal
from shardfuse.families.kernel import Parameters, select_components
from shardfuse.families.univariate import Univariate
from shardfuse.statistics.groups import ratio
from shardfuse.table import Array

COVARIANCE_DRAWS = 200_000  # in all components together


def presence(factor: Auto, parameters: Parameters) -> Array:
    """Return the (K, n_columns) probabilities that a cell which looks missing has a value."""
    missing = parameters["probability"][:, factor.layout.missing]
    return ratio(1 - missing, missing + (factor.blank or 1) * (1 - missing))


def label_chances(factor: Auto, parameters: Parameters, column: int) -> Array:
    chances = parameters["probability"][:, factor.layout.states.spans[column]][:, :-1]
    return ratio(chances, chances.sum(1, keepdims=True))


def conditional(
    factor: Auto, parameters: Parameters, column: int, x: Array, component: Array
) -> Univariate:
    """Quantiles lie among the values that can be drawn. Tail probabilities allow any value."""
    from scipy.special import log_ndtr, ndtr

    layout, coding = factor.layout, factor.layout.codings[column]
    assert isinstance(coding, NumberCoding)
    mean, std = np.zeros(len(component)), np.ones(len(component))
    if coding.has_scores:
        scores = _once_for_each_run(lambda rows: layout.encode(rows)[1], x)
        at = list(layout.scored).index(column)
        mean, std = conditional_normal(parameters, at, scores, component)
    chances = label_chances(factor, parameters, column)
    piled, other = chances[:, :-1], chances[component, -1]
    below = np.pad(piled.cumsum(1), ((0, 0), (1, 0)))
    above = np.pad(piled[:, ::-1].cumsum(1)[:, ::-1], ((0, 0), (0, 1)))
    (low, high), half = coding.range, coding.others.step / 2

    def standardised(points: Array) -> Array:
        return (_once_for_each_run(coding.others.scores, points) - mean) / std

    def cdf(values: Array) -> Array:
        total = below[component, coding.piles.searchsorted(values + half)]
        if not coding.has_scores:
            return ratio(total, 1 - other)
        inside = ndtr(standardised(values + half)) * (values + half > coding.others.range[0])
        return total + other * np.where(values + half > coding.others.range[1], 1, inside)

    def log_tails(values: Array) -> tuple[Array, Array]:
        at_most = below[component, coding.piles.searchsorted(values + half)]
        at_least = above[component, coding.piles.searchsorted(values - half)]
        return (
            np.logaddexp(np.log(at_most), np.log(other) + log_ndtr(standardised(values + half))),
            np.logaddexp(np.log(at_least), np.log(other) + log_ndtr(-standardised(values - half))),
        )

    middle, reach = (np.full(len(component), end / 2) for end in (high + low, high - low))
    return Univariate(middle, reach, cdf, log_tails, coding.others.decimals, coding.as_listed)


def _once_for_each_run(function: Callable[[Array], Array], values: Array) -> Array:
    """Apply a function along the last axis. A row comes once for each of its components."""
    bits = np.atleast_2d(values).view(np.int64)  # so that NaN equals NaN
    is_new = np.append(True, (bits[:, 1:] != bits[:, :-1]).any(0))
    return function(values[..., is_new]).take(is_new.cumsum() - 1, axis=-1)


def draws(
    factor: Auto,
    parameters: Parameters,
    unsmoothed: Parameters,
    x: Array,
    component: Array,
    rng: np.random.Generator,
) -> Array:
    """Fill the NaN of `x`. Only if every cell was blanked may a drawn one be missing."""
    layout = factor.layout
    chances = unsmoothed["probability"]
    states = layout.states.draw(layout.drawable(chances, factor.blank == 1), component, rng)
    scores = np.empty((len(layout.scored), len(component)))
    if layout.scored:
        scores = draws_by_component(layout.gaussian, parameters, component, rng)
        given = layout.encode(x, rng.random(scores.shape))[1]
        scores = conditional_draws(parameters, given, scores, component)
    return np.where(np.isnan(x), layout.decode(states, scores), x)


def covariances(factor: Auto, parameters: Parameters) -> Array:
    """Return each component's covariances in the data's units, with correlations from draws."""
    layout, rng = factor.layout, np.random.default_rng(0)
    spreads = factor.describe(parameters)[1]
    result = spreads[:, :, None] ** 2 * np.eye(len(factor.columns))
    at, count = list(layout.scored), max(500, COVARIANCE_DRAWS // len(spreads))
    chances = layout.drawable(parameters["probability"], with_missing=False)
    for k in range(len(spreads)) if len(at) > 1 else ():
        one = select_components(parameters, k) | {"probability": chances[k]}
        rows = np.nan_to_num(factor.sample(one, count, rng)[:, at])
        rows -= rows.mean(0)
        rows *= ratio(spreads[k, at], np.linalg.norm(rows, axis=0))
        result[k][np.ix_(at, at)] = rows.T @ rows
    return result
