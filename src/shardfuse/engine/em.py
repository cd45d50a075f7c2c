"""The one EM loop. It runs on a table, on bootstrap draws or on many shards alike."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from shardfuse.engine.dataset import Step, Sweep
from shardfuse.families.product import Product
from shardfuse.mixture.mixture import Mixture
from shardfuse.progress import report
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array

WINDOW = 4  # passes over which progress is judged; a single slow one proves nothing
ROUNDING = 1e-6  # nats per row; EM cannot lose, so a loss this small shows that only noise is left
NO_ROWS = 1e-10
WORTH_SINGLE = 1e8  # work per pass below which float64 costs nothing that anyone would notice


class Stepper(Protocol):
    def step(self, mixture: Mixture, single: bool = False, again: bool = True) -> Step: ...


@dataclass(frozen=True)
class Schedule:
    """When to stop, and what EM may do on the way."""

    max_iter: int
    tol: float  # nats per row per pass; 0 runs every iteration, each a plain EM step
    min_rows: float = 0
    single: bool = True  # float32 is allowed where it is safe
    momentum: bool = True
    exact_finish: bool = False  # the last step is in float64 even so


@dataclass(frozen=True)
class Run:
    mixture: Mixture
    statistics: Statistics  # what `mixture` was estimated from
    loglik: float  # before the last M-step, and less the base measure
    iterations: int
    converged: bool
    slots: Array  # which of the start's components are left

    def rank(self) -> tuple[int, float]:
        """Among runs meant to have one size, keeping the components counts before the score."""
        return self.mixture.components, self.loglik


def default_tol(rows: Sweep, components: int) -> float:
    """Stop where a pass gains little beside the noise in the estimate, and beside its own cost."""
    noise, work = rows.family.free_parameters(components) / len(rows), rows.work(components)
    tol = np.clip(max(2e-2 * noise, 4e-13 * work), 1e-5, 3e-3)
    return float(min(tol, max(1e-7, 2e-11 * work)))  # cheap passes may as well go on


def fold(family: Product, statistics: Statistics, min_rows: float) -> tuple[Statistics, Array]:
    """Merge each component of under `min_rows` lines into the one that explains it best."""
    slots = np.arange(len(statistics))
    least = max(min_rows * (1 - 1e-6), NO_ROWS)
    while len(statistics) > 1 and (statistics.lines < least).any():
        small = statistics.lines < least
        if small.all():
            small = np.arange(len(small)) == statistics.lines.argmin()
        kept = np.flatnonzero(~small)
        hosts = family.estimate(statistics[kept], floor=True)
        groups = np.cumsum(~small) - 1
        groups[small] = family.expected_loglik(hosts, statistics[small]).argmax(1)
        statistics, slots = statistics.merge(groups), slots[kept]
    return statistics, slots


def em(rows: Stepper, start: Mixture, schedule: Schedule) -> Run:
    if not (schedule.single and schedule.exact_finish):
        return _iterate(rows, start, schedule)
    last = replace(schedule, max_iter=1, single=False)
    if schedule.max_iter == 1:
        return _iterate(rows, start, last)
    run = _iterate(rows, start, replace(schedule, max_iter=schedule.max_iter - 1))
    end = _iterate(rows, run.mixture, last)
    slots = run.slots[end.slots]
    return replace(end, iterations=run.iterations + 1, converged=run.converged, slots=slots)


def _iterate(rows: Stepper, start: Mixture, schedule: Schedule) -> Run:
    """Run EM with Nesterov's momentum on the statistics, dropped whenever it does harm."""
    family, trial, slots = start.family, start, np.arange(start.components)
    accepted: Statistics | None = None
    history: list[float] = []
    streak, iterations, converged = 0, 0, False
    while iterations < schedule.max_iter and not converged:
        step = rows.step(trial, schedule.single, again=schedule.max_iter > 1)
        iterations += 1
        report("EM", iterations, schedule.max_iter)
        if streak > 2 and accepted is not None and not step.loglik >= history[-1]:
            streak, trial = 0, Mixture.estimate(family, accepted)
            continue
        statistics, kept = fold(family, step.statistics, schedule.min_rows)
        history.append(step.loglik)
        if len(kept) < len(slots):
            slots, streak, history = slots[kept], 0, []
        earlier, accepted = accepted, statistics
        converged = _settled(history, schedule.tol)
        streak += schedule.momentum and schedule.tol > 0
        if streak > 2 and earlier is not None and not converged and iterations < schedule.max_iter:
            statistics = statistics.beyond(earlier, streak / (streak + 3))
        else:
            streak = min(streak, 2)
        trial = Mixture.estimate(family, statistics)
    assert accepted is not None
    return Run(
        trial, accepted, history[-1] if history else step.loglik, iterations, converged, slots
    )


def _settled(history: list[float], tol: float) -> bool:
    if len(history) < 2 or tol == 0:
        return False
    gains = np.abs(np.diff(history[-WINDOW - 1 :]))
    # Well-separated components settle at once; that is no plateau, and needs no window.
    if gains[-1] < tol / 100 or (len(gains) > 1 and gains[-1] < min(tol, gains[-2] / 100)):
        return True
    # The net gain, so that rounding noise cannot pass for progress.
    net = history[-1] - history[-WINDOW - 1] if len(gains) == WINDOW else np.inf
    return bool(-ROUNDING < net < 0 or (abs(net) < WINDOW * tol and gains[-1] <= gains[0]))
