"""Spare components: those that differ from a neighbour by little more than chance.

A start from a small sample can leave one cluster with two components, and a faint one with none.
"""

from dataclasses import replace

import numpy as np

from shardfuse.engine.dataset import Sweep
from shardfuse.engine.em import Run
from shardfuse.fitting.search import Search, large_sample
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.reduction import agglomerate
from shardfuse.statistics.statistics import Statistics, renumber, stack
from shardfuse.table import Array

# These three are in nats for each parameter of one component.
CHANCE = 0.7  # what a spare component gains once EM has settled
SPARE = 1.5  # the most that merging it is then estimated to cost
SUSPECT = 5.0  # and the most if it shares its rows, as the estimate then errs high
MANY_PARAMETERS = 100  # in one component; with fewer, chance gains vary too much to correct for
PASSES = 6  # show whether a new component has found a cluster
ROUNDS = 3


def may_have_spares(rows: Sweep, run: Run) -> bool:
    """Whether more rows than these could show any component to be spare."""
    return _groups(rows, run, SUSPECT).max() + 1 < run.mixture.components


def respend(search: Search, run: Run, size: int, tol: float) -> Run:
    """Merge spare components away, and begin others on the rows that are explained worst."""
    rows = search.rows
    for attempt in range(ROUNDS):
        groups = _groups(rows, run, SPARE)
        if groups.max() + 1 == size and not attempt:
            groups = _groups(rows, run, SUSPECT, overlapping=True, least=size - 1)
        # With most of them to spare, EM finds any other cluster by itself.
        if not 0 < (spare := size - groups.max() - 1) <= size / 2:
            break
        start = _with_births(rows, run.statistics.merge(groups), spare, search.rng)
        trial = search.improve(start, PASSES, tol)
        gain, run = trial.loglik - run.loglik, max(run, trial, key=Run.rank)
        if gain * len(rows) < 2 * SPARE * rows.family.added_parameters():
            break  # another round would take a newborn that is still growing for a spare
    return run


def _with_births(
    everything: Sweep, statistics: Statistics, count: int, rng: np.random.Generator
) -> Statistics:
    """Add up to `count` components on the worst-explained rows.

    Those are grouped by the component that fails them, as it may be covering two clusters.
    """
    mixture = Mixture.estimate(everything.family, statistics)
    rows = large_sample(everything, rng)
    share = count / (mixture.components + count) / 2
    order = np.argsort(rows.rough_densities(mixture), kind="stable")
    worst = rows.of(rows.table.take(np.sort(order[: int(share * len(rows)) + 1])))
    owner = worst.assign(mixture)
    rank = np.argsort(np.argsort(-np.bincount(owner), kind="stable"))
    groups = renumber(np.minimum(rank[owner], count - 1))
    births = worst.summarize(groups, single=True)
    return stack([statistics, births.scaled(len(everything) / len(rows))])


def drawn_together(rows: Sweep, run: Run, statistics: Statistics) -> Statistics:
    """Shrink the differences among spare components, as James and Stein do those among means."""
    family = rows.family
    if family.added_parameters() < MANY_PARAMETERS:
        return statistics
    groups = _groups(rows, run, SUSPECT, overlapping=True)
    merged = statistics.merge(groups)
    if not (spare := len(groups) - len(merged)):
        return statistics
    gain = run.loglik - rows.step(Mixture.estimate(family, merged), single=True).loglik
    chance = CHANCE * spare * family.added_parameters() / len(rows)
    # The density of a pair that overlaps departs from its merge's by the square of the difference.
    own = np.sqrt(max(1 - chance / max(gain, chance), 0.1))
    common = merged[groups]
    blend = statistics.scaled(own) + common.scaled((1 - own) * statistics.weight / common.weight)
    return replace(blend, lines=statistics.lines)


def _groups(rows: Sweep, run: Run, bar: float, overlapping: bool = False, least: int = 1) -> Array:
    nats = bar * rows.family.added_parameters() * rows.weight / len(rows)
    return agglomerate(rows.family, run.statistics, least, nats, overlapping)
