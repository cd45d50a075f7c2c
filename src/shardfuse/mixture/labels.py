"""Labels: renumbering them, and the pool that stands for those which a model does not list."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from shardfuse.families.capabilities import MixedColumns
from shardfuse.families.product import Product
from shardfuse.mixture.mixture import Mixture
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array, label_codes

POOL = ""  # stands for every label that a model does not list; no row has an empty label


def label_positions(labels: Sequence[str], listed: Sequence[str]) -> Array:
    """Return each label's index in `listed`, or else the pool's, or else -1."""
    position = {label: index for index, label in enumerate(listed)}
    return np.array([position.get(label, position.get(POOL, -1)) for label in labels], dtype=int)


def recode(column: Array, codes: ArrayLike) -> Array:
    """Replace label i by `codes[i]` in a column of label indices. NaN stays NaN."""
    return np.append(codes, np.nan)[label_codes(column)]


def move_labels(values: Array, labels: Sequence[str], listed: Sequence[str]) -> Array:
    """Rearrange (K, n_labels) chances for `listed`. Those that it lacks go to its pool, if any."""
    moved = np.zeros((len(values), len(listed) + 1))
    np.add.at(moved.T, label_positions(labels, listed), values.T)
    return np.ascontiguousarray(moved[:, :-1])


def listing(family: Product, labels: Mapping[str, Sequence[str]]) -> Product:
    """Return the family with these labels in the columns that `labels` names."""
    factors = (
        f.bind(f.columns, labels)[0]
        if isinstance(f, MixedColumns) or (f.labelled and f.columns[0] in labels)
        else f
        for f in family.factors
    )
    return replace(family, factors=tuple(factors))


def label_rows(family: Product, statistics: Statistics) -> dict[str, dict[str, float]]:
    """Return each label's share of the weight, as a number of effective rows, by column."""
    scale = statistics.n_samples / statistics.weight.sum()
    weights: dict[str, Array] = {}
    for factor, moments, _ in family.blocks(statistics):
        if isinstance(factor, MixedColumns):
            weights |= factor.label_weights(moments)
        elif factor.labelled:
            weights[factor.columns[0]] = moments.observed[:, 0] @ moments.mean
    return {
        name: dict(zip(family.labels[name], (scale * own).tolist(), strict=True))
        for name, own in weights.items()
    }


def without_pools(mixture: Mixture) -> tuple[Mixture, Array]:
    """Return the mixture given that every label is a listed one.

    Also marks the (K, n_columns) cells in which there is no such label.
    """
    family, parts = mixture.family, mixture.family.split(mixture.parameters)
    nameless = np.zeros((mixture.components, len(family.columns)), dtype=bool)
    for index, factor in enumerate(family.factors):
        if factor.labelled and POOL in factor.axis:
            moments = factor.expect(parts[index], mixture.weights)
            listed = moments.mean * [label != POOL for label in factor.axis]
            nameless[:, family.positions[index]] = ~listed.any(1, keepdims=True)
            parts[index] = factor.estimate(replace(moments, mean=listed))
    return Mixture(family, mixture.weights, family.join(parts)), nameless
