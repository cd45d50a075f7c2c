"""Spare components: those that differ from a neighbour by little more than chance.

A start from a sample can leave one cluster with two components, and a faint one with none.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from shardfuse.fitting.agglomerate import agglomerate
from shardfuse.fitting.em import Run
from shardfuse.fitting.search import Search, subsample
from shardfuse.fitting.sweep import Sweep
from shardfuse.mixture import Mixture
from shardfuse.statistics import Statistics, stack
from shardfuse.table import Array

# Both are nats for each of a component's parameters.
CHANCE = 0.7  # what a needless component gains once EM has settled
SUSPECT = 5  # an estimate of what a merge costs can be this high for a needless one
MANY_PARAMETERS = 100  # in one component; with fewer, chance gains vary too much to correct for
JUDGED_CELLS = 2**21


def respend(search: Search, run: Run, converge: Callable[[Mixture], Run]) -> Run:
    """Merge a spare component away, and begin another on the rows that are explained worst."""
    rows, size = search.rows, run.mixture.components
    spare = size - _twins(rows, run.statistics).max() - 1
    if not spare or (2 * spare >= size and _signal(rows, run)[1] < 0.5):
        return run  # with so many to spare, EM would have found any other cluster
    merged = run.statistics.merge(_twins(rows, run.statistics, size - 1))
    some, _ = subsample(rows, JUDGED_CELLS // len(rows.family.columns), search.rng)
    densities = some.rough_densities(Mixture.estimate(rows.family, merged))
    worst = np.sort(np.argsort(densities)[: max(len(some) // (2 * size), 1)])
    born = some.of(some.table.take(worst)).summarize().scaled(len(rows) / len(some))
    trial = converge(Mixture.estimate(rows.family, stack([merged, born])))
    if trial.mixture.components < size or trial.loglik <= run.loglik:
        return run
    return replace(trial, iterations=run.iterations + trial.iterations)


def drawn_together(rows: Sweep, run: Run, statistics: Statistics) -> Statistics:
    """Shrink the differences among spare components, as James and Stein do those among means."""
    if rows.family.added_parameters() < MANY_PARAMETERS:
        return statistics
    groups, signal = _signal(rows, run)
    if signal == 1:
        return statistics
    # The density of a pair that overlaps departs from its merge's by the square of the difference.
    own = np.sqrt(max(signal, 0.1))
    common = statistics.merge(groups)[groups]
    blend = statistics.scaled(own) + common.scaled((1 - own) * statistics.weight / common.weight)
    return replace(blend, lines=statistics.lines)


def _twins(rows: Sweep, statistics: Statistics, least: int = 1) -> Array:
    bar = SUSPECT * rows.family.added_parameters() * rows.weight / len(rows)
    return agglomerate(rows.family, statistics, least, bar)


def _signal(rows: Sweep, run: Run) -> tuple[Array, float]:
    """Return groups of twins, and the share of what keeping them apart gains that is not chance."""
    groups = _twins(rows, run.statistics)
    merged = run.statistics.merge(groups)
    if not (spare := len(groups) - len(merged)):
        return groups, 1.0
    gain = run.loglik - rows.step(Mixture.estimate(rows.family, merged), single=True).loglik
    chance = CHANCE * spare * rows.family.added_parameters() / len(rows)
    return groups, 1 - chance / max(gain, chance)
