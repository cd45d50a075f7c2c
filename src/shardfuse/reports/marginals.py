"""A mixture's distribution over some of its columns."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from shardfuse.families.product import Product
from shardfuse.fitting.scoring import Scorer
from shardfuse.mixture import Fitted, Mixture
from shardfuse.table import Array, Table


def marginal(mixture: Mixture, columns: Collection[str]) -> Fitted | None:
    """Keep these columns, less any group that has no marginal in its own family."""
    factors, parts = [], []
    for factor, own in mixture.family.each(mixture.parameters):
        kept = tuple(name for name in factor.columns if name in columns)
        divisible = factor.full and (factor.separable or factor.moment_shape()[1] > 0)
        if kept == factor.columns or (kept and divisible):
            factors.append(replace(factor, columns=kept))
            narrow = factor.rearranger(factors[-1])
            parts.append({name: narrow(values) for name, values in own.items()})
    if not factors:
        return None
    held = {name for factor in factors for name in factor.columns}
    names = tuple(name for name in mixture.columns if name in held)
    step = mixture.family.step[[name in held for name in mixture.columns]]
    family = Product(names, tuple(factors), step)
    return Fitted(family, mixture.weights, family.join(parts))


def log_densities(model: Fitted, rows: Array) -> Array:
    """Score rows that are coded as the model's draws are."""
    table = Table("draws", model.columns, rows, labels=model.family.labels)
    return Scorer(model, table).log_densities()


def draws(mixture: Mixture, count: int, rng: np.random.Generator) -> Array:
    return np.concatenate(list(mixture.draw(count, rng)))


def seen_columns(model: Fitted) -> list[str]:
    return [name for name, empty in zip(model.columns, model.unseen(), strict=True) if not empty]
