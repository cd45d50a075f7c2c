"""Averages of parameters: `linear` in stored order, `matched` after aligning components."""

from dataclasses import replace

import numpy as np

from shardfuse.families.kernel import components_of, side_by_side
from shardfuse.fusion.reducer import Reducer
from shardfuse.fusion.sources import has_gaps, mend, pool
from shardfuse.fusion.task import Outcome, Task
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.mixture import Mixture
from shardfuse.statistics.statistics import Statistics, stack
from shardfuse.table import Array

REFERENCES = 8  # heaviest models that are tried as the one to match the others to


def linear(task: Task) -> Outcome:
    return _average(task, _equal_sizes(task))


def matched(task: Task) -> Outcome:
    from scipy.optimize import linear_sum_assignment

    family, models = task.family, _equal_sizes(task)
    size = models[0].components
    parameters = side_by_side([mixture.parameters for mixture in _filled(models, None)])
    divergences_from = family.symmetric_divergences(parameters)

    def match_to(index: int) -> tuple[float, list[Array]]:
        apart = divergences_from(slice(index * size, (index + 1) * size))
        costs = np.minimum(apart, 1e100).reshape(size, len(models), size).transpose(1, 0, 2)
        orders = [linear_sum_assignment(cost)[1] for cost in costs]
        totals = [
            cost[np.arange(size), order].sum() for cost, order in zip(costs, orders, strict=True)
        ]
        return float(task.rows @ totals), orders

    candidates = np.argsort(-task.rows, kind="stable")[:REFERENCES]
    _, orders = min(map(match_to, candidates), key=lambda found: found[0])
    return _average(task, list(map(_reordered, models, orders)))


def _reordered(model: Fitted, order: Array) -> Fitted:
    parameters = components_of(model.parameters, order)
    statistics = model.own_statistics()[order]
    return replace(
        model, weights=model.weights[order], parameters=parameters, statistics=statistics
    )


def _equal_sizes(task: Task) -> list[Fitted]:
    size = task.usual_size() if task.size == "auto" else task.size
    return [model if model.components == size else _resized(model, size) for model in task.models]


def _resized(model: Fitted, size: int) -> Fitted:
    """Reduce a model or, if it is too small, share its heaviest components among copies."""
    family, statistics = model.family, model.own_statistics()
    if model.components > size:
        statistics = pool(family, statistics, Reducer(family, statistics).greedy(size).groups)
    copies = np.ones(len(statistics), dtype=int)
    while copies.sum() < size:
        copies[(statistics.weight / copies).argmax()] += 1
    statistics = Statistics(statistics.lines / copies, statistics.scaled(1 / copies).blocks)
    statistics = statistics[np.repeat(np.arange(len(copies)), copies)]
    mixture = Mixture.estimate(
        family, family.shrink(statistics) if model.statistics else statistics
    )
    return replace(
        model, weights=mixture.weights, parameters=mixture.parameters, statistics=statistics
    )


def _filled(models: list[Fitted], groups: Array | None) -> list[Mixture]:
    """Return the mixtures, with made-up parameters for sparse columns replaced by the others'."""
    family, size = models[0].family, models[0].components
    own = stack([model.own_statistics() for model in models])
    if not has_gaps(own):
        return list(models)
    mended = mend(family, own, groups)
    return [Mixture.estimate(family, mended[at : at + size]) for at in range(0, len(own), size)]


def _average(task: Task, models: list[Fitted]) -> Outcome:
    family, size = task.family, models[0].components
    groups = np.tile(np.arange(size), len(models))
    shares = np.repeat(task.rows[:, None], size, axis=1)
    parameters = family.average([m.parameters for m in _filled(models, groups)], shares)
    weight = task.rows @ np.array([model.weights for model in models])
    counts = stack([model.own_statistics() for model in models]).merge(groups)
    statistics = family.counted(
        family.expect(parameters, weight), counts.lines, family.observed(counts)
    )
    return Outcome(statistics, Mixture(family, weight / weight.sum(), parameters))
