"""Finding the models that are far from most others."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from shardfuse.errors import warn
from shardfuse.families.kernel import stack_parameters
from shardfuse.fusion.sources import impute
from shardfuse.mixture.alignment import align
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.provenance import Input
from shardfuse.mixture.reduction import symmetric_kl
from shardfuse.statistics.statistics import stack
from shardfuse.table import Array

MULTIPLE = 4  # of the centre's median distance
CANDIDATES = 200  # models tried as the centre; with most of them good, more find no better one


def without_outliers(inputs: list[Input], update: bool) -> list[Input]:
    far = far_from_most(align([item.name for item in inputs], [item.model for item in inputs]))
    far &= [not (update and item.is_output) for item in inputs]  # its history must stay
    if far.any():
        names = ", ".join(item.name for item in compress(inputs, far))
        warn(f"left out as outliers: {names}; `shardfuse diff` shows which columns are to blame")
    return list(compress(inputs, ~far))


def far_from_most(models: Sequence[Fitted]) -> Array:
    """Mark the aligned models to leave out.

    Distance is the root of the symmetric KL divergence between one-component summaries, which
    unlike mixtures do not depend on the local optimum that a fit found.
    """
    if len(models) < 3:
        return np.zeros(len(models), dtype=bool)
    family = models[0].family
    totals = impute(family, stack([model.own_statistics().total() for model in models]))
    tried = np.unique(np.linspace(0, len(models) - 1, CANDIDATES).astype(int))
    # One at a time, or a parameter that components share would be averaged over the models.
    each = [family.estimate(totals[i : i + 1], in_mixture=True) for i in range(len(totals))]
    divergence = symmetric_kl(family, stack_parameters(each))(tried)
    medians = np.sort(divergence, axis=1)[:, len(models) // 2]
    centre = medians.argmin()
    # A small shard is far from any centre by chance alone: this is a chi-square's far tail.
    free = family.free_parameters(1)
    rows = totals.effective_n
    chance = (free + 6 * np.sqrt(2 * free) + 10) * (1 / rows + 1 / rows[tried[centre]])
    return divergence[centre] > np.maximum(MULTIPLE**2 * medians[centre], chance)
