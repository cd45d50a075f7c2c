"""Split-merge EM (after Ueda et al. 2000), which moves components to where they are needed.

EM alone can leave two components on one cluster, and none on a faint cluster nearby.
"""

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import assign, rough_densities, summarise
from shardfuse.engine.em import Run
from shardfuse.fitting.search import ROUGH_TOL, Search
from shardfuse.fitting.subsample import large_sample
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.reduction import agglomerate
from shardfuse.statistics.groups import renumber
from shardfuse.statistics.statistics import Statistics, stack
from shardfuse.table import Array

# The most that merging a redundant component is estimated to cost, in nats for each parameter.
REDUNDANT = 1.5
MAYBE_REDUNDANT = 5.0  # if it shares its rows with another, since the estimate then errs high
TRIAL_ITER = 6  # show whether a new component has found a cluster
ROUNDS = 3


def split_merge(
    search: Search, start: Statistics, n_new: int, size: int, tol: float = ROUGH_TOL
) -> Run:
    """Split `n_new` components off, run EM, and merge the cheapest pairs down to `size`."""
    run = search.improve(_split_off_worst(search.data, start, n_new, search.rng), TRIAL_ITER, tol)
    return search.merge(run, size, 2 * TRIAL_ITER, tol) if len(run.statistics) > size else run


def move_redundant(search: Search, run: Run, tol: float) -> Run:
    """Make split-merge moves for as long as some components gain little more than chance."""
    data = search.data
    for attempt in range(ROUNDS):
        size, groups = run.mixture.components, redundant_groups(data, run, REDUNDANT)
        if groups.max() + 1 == size and not attempt:
            groups = redundant_groups(data, run, MAYBE_REDUNDANT, overlapping=True, least=size - 1)
        # With most of them redundant, EM finds any other cluster by itself.
        if not 0 < (n_new := size - groups.max() - 1) <= size / 2:
            break
        trial = split_merge(search, run.statistics.merge(groups), n_new, size, tol)
        gain, run = trial.loglik - run.loglik, max(run, trial, key=Run.rank)
        if gain * data.n_samples < 2 * REDUNDANT * data.family.component_parameters:
            break  # another round would take a new component that is still growing for redundant
    return run


def redundant_groups(
    data: Dataset, run: Run, per_parameter: float, overlapping: bool = False, least: int = 1
) -> Array:
    """Group the components that cost under `per_parameter` nats for each parameter to merge."""
    max_cost = per_parameter * data.family.component_parameters * data.weight / data.n_samples
    return agglomerate(data.family, run.statistics, least, max_cost, overlapping)


def _split_off_worst(
    data: Dataset, statistics: Statistics, count: int, rng: np.random.Generator
) -> Statistics:
    """Add up to `count` components on the worst-explained rows.

    Those rows are grouped by the component that they belong to, as it may cover two clusters.
    """
    mixture, sample = Mixture.estimate(data.family, statistics), large_sample(data, rng)
    share = count / (mixture.components + count) / 2
    order = np.argsort(rough_densities(sample, mixture), kind="stable")
    worst = sample.with_table(sample.table.take(np.sort(order[: int(share * len(sample)) + 1])))
    owner = assign(worst, mixture)
    rank = np.argsort(np.argsort(-np.bincount(owner), kind="stable"))
    added = summarise(worst, renumber(np.minimum(rank[owner], count - 1)), single=True)
    return stack([statistics, added.scaled(data.weight / sample.weight)])
