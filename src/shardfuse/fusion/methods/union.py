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

# Scoring or filling a row takes time in proportion to the components' covariances, so the default
# size falls from the upper bound to the lower as the columns with scores grow from 4 to 10.
DEFAULT_SIZES = (384, 1024)
COVARIANCE_NUMBERS = 50_000
MOST_NUMBERS = MAX_PARAMETERS // 10


def union(task: Task) -> Outcome:
    """The models' mixture is their exact KL average, so keep as much of it as is practical."""
    family, size = task.family, task.size
    if size == "auto":
        each = 30 + len(Latent(family).auto.layout.scored) ** 2
        size = int(np.clip(COVARIANCE_NUMBERS // each, *DEFAULT_SIZES))
        size = max(1, min(size, MOST_NUMBERS // family.stored_numbers))
    statistics = stack([model.own_statistics() for model in task.models])
    if len(statistics) > size:
        statistics = Latent(family).merged(statistics, _groups(family, statistics, size))
    statistics = heaviest_first(statistics)
    return Outcome(statistics, Latent(family).estimate(statistics))


def _groups(family: Product, statistics: Statistics, size: int) -> Array:
    """Greedy merging takes quadratic time, so very many components are first clustered."""
    smooth, groups = regularise(family, statistics, True), np.arange(len(statistics))
    if len(groups) > (most := 2 * max(size, DEFAULT_SIZES[0])):
        centres = smooth[np.linspace(0, len(groups) - 1, most).astype(int)]
        for _ in range(2):
            batches = np.array_split(np.arange(len(groups)), 1 + len(groups) // 4096)
            nearest = [
                cross_loglik(family, statistics[some], centres).argmax(1) for some in batches
            ]
            groups = renumber(np.concatenate(nearest))
            centres = smooth.merge(groups)
    return agglomerate(family, smooth.merge(groups), size)[groups]
