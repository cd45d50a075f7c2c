"""The one EM loop. It runs on a table, on draws from models, or on many shards alike."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import Expectation, e_step
from shardfuse.families.product import Product
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.reduction import merge_small
from shardfuse.progress import report
from shardfuse.statistics.missing import observed_part
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array

EStep = Callable[[Mixture, bool], Expectation]  # takes the mixture, and whether float32 will do
MStep = Callable[[Product, Statistics], Mixture]

WINDOW = 4  # iterations over which progress is judged; a single slow one proves nothing
ROUNDING = 1e-6  # nats per row; EM cannot lose, so a loss this small shows that only noise is left


@dataclass(frozen=True)
class Schedule:
    """When EM stops, and what it may do on the way."""

    max_iter: int
    tol: float  # nats per row per iteration; 0 runs every iteration, each a plain EM step
    min_rows: float = 0  # a smaller component is merged into another
    single: bool = True  # float32 is allowed where it is safe
    momentum: bool = True
    exact_finish: bool = False  # the last step is in float64 even so
    m_step: MStep = Mixture.estimate
    strict_iter: int = 0  # so many iterations stop only at a gain of `ROUNDING`, not of `tol`


@dataclass(frozen=True)
class Run:
    mixture: Mixture
    statistics: Statistics  # what `mixture` was estimated from
    loglik: float  # before the last M-step, and less the base measure
    iterations: int
    converged: bool
    slots: Array  # which of the start's components are left
    source: Mixture | None = None  # whose E-step gave `statistics`, before any merging

    def rank(self) -> tuple[int, float]:
        """Order runs that aim at one size: first by the components kept, then by likelihood."""
        return self.mixture.components, self.loglik


def em(data: Dataset | EStep, start: Mixture, schedule: Schedule) -> Run:
    """Run EM on a dataset, or with any other E-step."""
    step = partial(e_step, data, cache=schedule.max_iter > 1) if isinstance(data, Dataset) else data
    if not (schedule.single and schedule.exact_finish):
        return _iterate(step, start, schedule)
    last = replace(schedule, max_iter=1, single=False)
    if schedule.max_iter == 1:
        return _iterate(step, start, last)
    run = _iterate(step, start, replace(schedule, max_iter=schedule.max_iter - 1))
    end = _iterate(step, run.mixture, last)
    slots = run.slots[end.slots]
    return replace(end, iterations=run.iterations + 1, converged=run.converged, slots=slots)


def learning_unknown(step: EStep, start: Fitted) -> EStep:
    """Return an E-step that takes the start's unknown cells straight to their observed moments.

    From their diffuse distribution, EM would move them only by the observed share in each step.
    """
    family, unknown = start.family, start.unknown()

    def first_corrected(mixture: Mixture, single: bool) -> Expectation:
        result = step(mixture, single)
        if mixture is not start:
            return result
        fillers = family.expect(start.parameters, start.weights).blocks
        cells = (unknown[:, at] for at in family.positions)
        blocks = map(observed_part, result.statistics.blocks, cells, fillers)
        return replace(result, statistics=result.statistics.with_blocks(blocks))

    return first_corrected if unknown.any() else step


def _iterate(step: EStep, start: Mixture, schedule: Schedule) -> Run:
    """Iterate with Nesterov's momentum on the statistics, restarted whenever it does harm."""
    family, trial, slots = start.family, start, np.arange(start.components)
    accepted: Statistics | None = None
    history: list[float] = []
    streak, iterations, converged = 0, 0, False
    while iterations < schedule.max_iter and not converged:
        result = step(trial, schedule.single)
        iterations += 1
        report("EM", iterations, schedule.max_iter)
        if streak > 2 and accepted is not None and not result.loglik >= history[-1]:
            streak, trial = 0, schedule.m_step(family, accepted)
            continue
        statistics, kept = merge_small(family, result.statistics, schedule.min_rows)
        history.append(result.loglik)
        if len(kept) < len(slots):
            slots, streak, history = slots[kept], 0, []
        earlier, accepted, source = accepted, statistics, trial
        strict = iterations < schedule.strict_iter
        converged = _has_converged(history, min(schedule.tol, ROUNDING) if strict else schedule.tol)
        streak += schedule.momentum and schedule.tol > 0
        if streak > 2 and earlier is not None and not converged and iterations < schedule.max_iter:
            statistics = statistics.extrapolate(earlier, streak / (streak + 3))
        else:
            streak = min(streak, 2)
        trial = schedule.m_step(family, statistics)
    assert accepted is not None
    loglik = history[-1] if history else result.loglik
    return Run(trial, accepted, loglik, iterations, converged, slots, source)


def _has_converged(history: list[float], tol: float) -> bool:
    if len(history) < 2 or tol == 0:
        return False
    gains = np.abs(np.diff(history[-WINDOW - 1 :]))
    # Well-separated components converge at once; that is no plateau, and needs no window.
    if gains[-1] < tol / 100 or (len(gains) > 1 and gains[-1] < min(tol, gains[-2] / 100)):
        return True
    # The net gain, so that rounding noise cannot pass for progress.
    net = history[-1] - history[-WINDOW - 1] if len(gains) == WINDOW else np.inf
    return bool(-ROUNDING < net < 0 or (abs(net) < WINDOW * tol and gains[-1] <= gains[0]))
