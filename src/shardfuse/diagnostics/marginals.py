"""A mixture's distribution over some of its columns."""

from collections.abc import Collection

import numpy as np

from shardfuse.engine.scoring import Scorer
from shardfuse.mixture.alignment import aligned
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.mixture import Mixture
from shardfuse.table import Array, Table


def marginal(mixture: Mixture, columns: Collection[str]) -> Fitted | None:
    """Keep these columns, less any group that has no marginal in its own family."""
    family = mixture.family.marginal(columns)
    plain = Fitted(mixture.family, mixture.weights, mixture.parameters)
    return aligned(plain, family) if family.factors else None


def log_densities(model: Fitted, rows: Array) -> Array:
    """Score rows that are coded as the model's draws are."""
    if (unseen := model.unseen()).any():
        rows = np.where(unseen, np.nan, rows)
    table = Table("draws", model.columns, rows, labels=model.family.labels)
    return Scorer(model, table).log_densities()


def draws(mixture: Mixture, count: int, rng: np.random.Generator) -> Array:
    return np.concatenate(list(mixture.draw(count, rng)))


def seen_columns(model: Fitted) -> list[str]:
    return [name for name, empty in zip(model.columns, model.unseen(), strict=True) if not empty]
