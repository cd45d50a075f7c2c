"""The whole population that a model describes, column by column."""

from dataclasses import replace
from typing import Any

import numpy as np

from shardfuse.engine.conditionals import Conditionals
from shardfuse.families.capabilities import Periodic
from shardfuse.families.conditionals import covariances, has_conditionals
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.predictive import LabelPrediction
from shardfuse.statistics.groups import ratio
from shardfuse.statistics.linalg import correlations, diagonal
from shardfuse.table import Array

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


def overall(model: Fitted) -> dict[str, Any]:
    """Return each column's summary, and the correlations of the numeric columns.

    What the model cannot tell is None: all but the missing share of an empty column, the quantiles
    of a multinomial count, and the mean and spread of an angle.
    """
    family = model.family
    missing = np.maximum(1 - model.observed_share(), 0)
    population = Conditionals(_unfloored(model), np.full((1, len(missing)), np.nan), blank=1)
    mean, covariance = _moments(model, population.knowledge * ~model.unknown())
    std = np.sqrt(np.maximum(diagonal(covariance), 0))
    factors = {name: factor for factor in family.factors for name in factor.columns}
    columns: dict[str, dict[str, Any]] = {}
    linear = []
    for index, (name, unseen) in enumerate(zip(model.columns, model.unseen(), strict=True)):
        facts = columns[name] = {"missing": round(float(missing[index]), 12)}
        facts |= dict.fromkeys(
            ["labels"] if name in family.labels else ["mean", "std", "quantiles"]
        )
        if unseen:
            continue
        prediction = (
            population.predict(index, negligible=0) if has_conditionals(factors[name]) else None
        )
        if isinstance(prediction, LabelPrediction):
            shares = zip(family.labels[name], prediction.chances[0].tolist(), strict=True)
            ranked = sorted(shares, key=lambda pair: -pair[1])
            facts["labels"] = {label: share for label, share in ranked if share > 1e-9}
            continue
        if not isinstance(factors[name], Periodic):
            facts |= {"mean": float(mean[index]), "std": float(std[index])}
            linear.append(index)
        if prediction is not None:
            facts["quantiles"] = {
                str(level): float(prediction.quantile(level)[0] if std[index] else mean[index])
                for level in LEVELS
            }
    names = [model.columns[index] for index in linear]
    matrix = correlations(covariance[np.ix_(linear, linear)]).tolist()
    return {
        "columns": columns,
        "correlations": {
            a: dict(zip(names, row, strict=True)) for a, row in zip(names, matrix, strict=True)
        },
    }


def _moments(model: Fitted, shares: Array) -> tuple[Array, Array]:
    """Return the mean and covariance by the law of total covariance.

    A component counts in each column by its (K, n_columns) share.
    """
    family, parameters = model.family, model.empirical().parameters
    centre, spread = family.describe(parameters)
    weights = model.weights[:, None] * shares
    mean = ratio((weights * centre).sum(0), weights.sum(0))
    roots = np.sqrt(weights)
    between = roots * (centre - mean)
    within = np.diag((weights * spread**2).sum(0))
    for (factor, own), at in zip(family.each(parameters), family.positions, strict=True):
        if (block := covariances(factor, own)) is not None:
            index = np.arange(len(mean))[at]
            within[np.ix_(index, index)] = np.einsum(
                "ka,kb,kab->ab", roots[:, at], roots[:, at], block
            )
    return mean, ratio(within + between.T @ between, roots.T @ roots)


def _unfloored(model: Fitted) -> Fitted:
    """Return the rows' own moments, floored only as far as arithmetic needs."""
    if model.statistics is None:
        return model
    family = model.family
    parts = [
        factor.estimate(moments, None if factor.labelled else 1e-6 * resolution)
        if factor.full
        else own
        for (factor, moments, resolution), own in zip(
            family.blocks(model.statistics), family.split(model.parameters), strict=True
        )
    ]
    return replace(model, parameters=family.join(parts), disclosure=None)
