"""Choosing the number of components by BIC, on the way down from too many."""

from collections.abc import Callable

import numpy as np

from shardfuse.families.product import Product
from shardfuse.fitting.em import Run
from shardfuse.fitting.search import Search
from shardfuse.statistics import ratio

LARGEST_AUTO = 64
SAMPLING_CHARGE = 1.5  # per parameter and sampled row; noise alone gains about 0.5


def penalised(family: Product, run: Run, rows: float) -> float:
    """Return -BIC / (2 rows), less what a fit to a sample of those rows gains by chance."""
    statistics = run.statistics
    share = statistics.weight / statistics.weight.sum()
    chance = np.maximum(ratio(share, statistics.lines) - 1 / rows, 0).mean()
    charge = np.log(max(rows, 8)) / (2 * rows) + SAMPLING_CHARGE * chance
    return float(run.loglik - family.free_parameters(len(share)) * charge)


def descend(search: Search, run: Run, rows: float) -> Run:
    """Merge components away, in long strides first, for as long as BIC gains by it."""

    def score(run: Run) -> float:
        return penalised(family, run, rows)

    family, lines = search.rows.family, len(search.rows)
    # Progress has to be followed until it is small beside one component's penalty.
    tol = (family.free_parameters(2) - family.free_parameters(1)) / lines / 20
    best = run = search.improve(run.statistics, 10, tol)
    stride, patience = max(1, run.mixture.components // 3), 1
    while (size := run.mixture.components) > 1:
        trial = search.merge(run, max(1, size - stride), 12, tol)
        if score(trial) >= score(best):
            best = run = trial
            stride = max(1, min(stride, trial.mixture.components // 3))
        elif stride > 1:
            stride //= 2
        elif patience:
            run, patience = trial, patience - 1
        else:
            break
    return best


def choose_size(
    overfit: Callable[[int], tuple[Search, Run]], first: int, largest: int, rows: float
) -> tuple[Search, Run]:
    """Double the starting size until BIC leaves components to spare."""
    size = min(first, largest)
    while True:
        search, fine = overfit(size)
        best = descend(search, fine, rows)
        if size >= largest or best.mixture.components <= 0.55 * size:
            return search, best
        size = min(2 * size, largest)
