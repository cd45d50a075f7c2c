"""A mixture's distribution over some of its columns."""

from collections.abc import Collection

import numpy as np

from shardfuse.engine.draw_scores import log_densities as log_densities
from shardfuse.mixture.alignment import aligned
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.mixture import Mixture
from shardfuse.table import Array


def marginal(mixture: Mixture, columns: Collection[str]) -> Fitted | None:
    """Keep these columns, less any group that has no marginal in its own family."""
    family = mixture.family.marginal(columns)
    plain = Fitted(mixture.family, mixture.weights, mixture.parameters)
    return aligned(plain, family) if family.factors else None


def draws(mixture: Mixture, count: int, rng: np.random.Generator) -> Array:
    return np.concatenate(list(mixture.draw(count, rng)))


def seen_columns(model: Fitted) -> list[str]:
    return [name for name, empty in zip(model.columns, model.unseen(), strict=True) if not empty]
