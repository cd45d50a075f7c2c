"""The KL average (Liu and Ihler 2014): the likeliest mixture for the inputs' rows."""

from dataclasses import replace

import numpy as np

from shardfuse.engine.e_step import e_step
from shardfuse.engine.em import Run, Schedule, em
from shardfuse.families.product import with_counts
from shardfuse.fitting import budgets
from shardfuse.fitting.budgets import affordable, work
from shardfuse.fitting.search import Search
from shardfuse.fitting.split_merge import split_merge
from shardfuse.fusion.draws import Draws, choose_components
from shardfuse.fusion.reducer import Reducer, chance_gain
from shardfuse.fusion.sources import pool
from shardfuse.fusion.task import Outcome, Task
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.reduction import merge_small
from shardfuse.privacy import MIN_ROWS
from shardfuse.progress import report, watching
from shardfuse.statistics.statistics import Statistics, stack

MAX_MARGIN = 0.02  # nats per row that EM on the draws must gain, however few they are


def kl_average(task: Task) -> Outcome:
    if task.size == 1 or len(task.sources) == 1:
        return _one_component(task)
    rng = np.random.default_rng(task.seed)
    if task.size != "auto":
        return Outcome(_mixture(task, task.size, [], rng))
    chosen = choose_components(task, rng)
    if (size := len(chosen.statistics)) == 1:
        return replace(_one_component(task), bic=chosen.bic, aic=chosen.aic)
    return replace(chosen, statistics=_mixture(task, size, [chosen.statistics], rng))


def _one_component(task: Task) -> Outcome:
    """Merge the moments that each model expects, which is exact."""
    family, stored = task.family, stack([model.own_statistics() for model in task.models])
    if all(factor.full for factor in family.factors):
        return Outcome(pool(family, stored))
    # The paper's estimator sees a curved model's parameters, and not its statistics.
    expected = stack([family.expect(m.parameters, m.own_statistics().weight) for m in task.models])
    triples = zip(family.factors, stored.blocks, expected.blocks, strict=True)
    mixed = stored.with_blocks(own if factor.full else implied for factor, own, implied in triples)
    mixed = with_counts(family, mixed, stored.effective_n, family.observed(stored))
    return Outcome(pool(family, stored), Mixture.estimate(family, pool(family, mixed)))


def _mixture(
    task: Task, size: int, hints: list[Statistics], rng: np.random.Generator
) -> Statistics:
    """Start from mixture reductions, and improve on them by EM on draws from the sources."""
    family = task.family
    if len(task.sources) <= size:
        return task.reducer.sources
    report("Merging components", 0)
    best, *others = task.reducer.candidates(size, task.starts(size))
    reductions = [pool(family, task.sources, best.groups)]
    if task.components is not task.sources and len(task.components) >= size:
        whole = Reducer(family, task.components).greedy(size)
        reductions.append(pool(family, task.components, whole.groups))

    draws = Draws.of(task, best.groups, budgets.SEARCH_DRAWS, rng)
    starts = [reductions[0], *hints, *reductions[1:], *(other.merged for other in others)]
    report("Searching", 0)
    with watching(None):
        margin = chance_gain(family, size, task.sources.n_samples) / 4
        start = _best_start(draws.search(rng), starts, margin).mixture

    per_draw = work(draws.data, size) / len(draws.data)
    count = affordable(budgets.FINAL_WORK, per_draw, *budgets.FINAL_DRAWS)
    if task.samples is not None:
        draws = Draws.of(task, best.groups, task.samples * len(task.models), rng)
    elif count >= 1.5 * len(draws.data):
        draws = Draws.of(task, best.groups, count, rng)
    noise = chance_gain(family, size, len(draws.data))
    max_iter = affordable(budgets.DRAWS_WORK, work(draws.data, size), 6, 100)
    schedule = Schedule(max_iter, noise / 50, 2, exact_finish=True)
    run = em(draws.data, start, schedule)
    # A component of fewer rows than any shard's describes only the tails of the draws.
    least = min(MIN_ROWS, *(model.finest_statistics().effective_n.min() for model in task.models))
    while len(kept := merge_small(family, draws.real_statistics(run), least)[0]) < len(
        run.statistics
    ):
        run = em(draws.data, Mixture.estimate(family, kept), schedule)

    # Where sampling gains no more than its own noise, the answer without noise is better.
    scores = [e_step(draws.data, Mixture.estimate(family, own), True).loglik for own in reductions]
    if not run.loglik > max(scores) + min(noise, MAX_MARGIN):
        return reductions[int(np.argmax(scores))]
    return kept


def _best_start(search: Search, starts: list[Statistics], margin: float) -> Run:
    """Try the starts, and then split-merge moves, for as many passes as are affordable.

    A trial replaces the best run only if it gains more than `margin`.
    """
    size = len(starts[0])
    passes = affordable(budgets.DRAWS_WORK, work(search.data, size), 0, 200)
    best = search.improve(starts[0], affordable(passes, 16, 1, 10))

    def better(trial: Run) -> Run:
        kept = trial.mixture.components >= best.mixture.components
        return trial if kept and trial.loglik > best.loglik + margin else best

    for start in starts[1 : passes // 40 + 1]:
        best = better(search.improve(start, 10))
    for move in range(passes // 50):
        best = better(split_merge(search, best.statistics, max(1, size // (move + 2)), size))
    return best
