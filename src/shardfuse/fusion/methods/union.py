"""The KL average of `auto` models: all their components, merged only if there are too many."""

import numpy as np

from shardfuse.families.product import Product
from shardfuse.fusion.task import Outcome, Task
from shardfuse.limits import MAX_PARAMETERS
from shardfuse.mixture.estimation import heaviest_first, regularise
from shardfuse.mixture.latent import Latent
from shardfuse.mixture.reduction import agglomerate, cross_loglik
from shardfuse.statistics.groups import renumber
from shardfuse.statistics.statistics import Statistics, stack
from shardfuse.table import Array

MOST_COMPONENTS = 512  # unless more are asked for
MOST_NUMBERS = MAX_PARAMETERS // 10


def union(task: Task) -> Outcome:
    """The models' mixture is their exact KL average, so keep as much of it as is practical."""
    family, size = task.family, task.size
    if size == "auto":
        size = int(np.clip(MOST_NUMBERS // family.stored_numbers, 1, MOST_COMPONENTS))
    statistics = stack([model.own_statistics() for model in task.models])
    if len(statistics) > size:
        statistics = Latent(family).merged(statistics, _groups(family, statistics, size))
    statistics = heaviest_first(statistics)
    return Outcome(statistics, Latent(family).estimate(statistics))


def _groups(family: Product, statistics: Statistics, size: int) -> Array:
    """Greedy merging takes quadratic time, so very many components are first clustered."""
    smooth, groups = regularise(family, statistics, True), np.arange(len(statistics))
    if len(groups) > (most := 2 * max(size, MOST_COMPONENTS)):
        centres = smooth[np.linspace(0, len(groups) - 1, most).astype(int)]
        for _ in range(2):
            batches = np.array_split(np.arange(len(groups)), 1 + len(groups) // 4096)
            nearest = [
                cross_loglik(family, statistics[some], centres).argmax(1) for some in batches
            ]
            groups = renumber(np.concatenate(nearest))
            centres = smooth.merge(groups)
    return agglomerate(family, smooth.merge(groups), size)[groups]
