"""Averages of parameters: `linear` in stored order, `matched` after aligning components."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardfuse.families.capabilities import OwnAverage, weighted_average
from shardfuse.families.kernel import Parameters, select_components, stack_parameters
from shardfuse.families.product import with_counts
from shardfuse.fusion.reducer import Reducer
from shardfuse.fusion.sources import impute, pool
from shardfuse.fusion.task import Outcome, Task
from shardfuse.mixture.estimation import estimate, regularise
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.reduction import symmetric_kl
from shardfuse.statistics.statistics import Statistics, stack
from shardfuse.table import Array

REFERENCES = 8  # heaviest models that are tried as the one to match the others to


def linear(task: Task) -> Outcome:
    return _average(task, _equal_sizes(task))


def matched(task: Task) -> Outcome:
    from scipy.optimize import linear_sum_assignment

    family, models = task.family, _equal_sizes(task)
    size = models[0].components
    parameters = stack_parameters([mixture.parameters for mixture in _imputed(models, None)])
    divergences_from = symmetric_kl(family, parameters)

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
    parameters = select_components(model.parameters, order)
    statistics = model.own_statistics()[order]
    return replace(
        model, weights=model.weights[order], parameters=parameters, statistics=statistics
    )


def _equal_sizes(task: Task) -> list[Fitted]:
    size = task.median_size() if task.size == "auto" else task.size
    return [model if model.components == size else _resized(model, size) for model in task.models]


def _resized(model: Fitted, size: int) -> Fitted:
    """Reduce a model or, if it is too small, share its heaviest components among copies."""
    family, statistics = model.family, model.own_statistics()
    if model.components > size:
        statistics = pool(family, statistics, Reducer(family, statistics).greedy(size).groups)
    copies = np.ones(len(statistics), dtype=int)
    while copies.sum() < size:
        copies[(statistics.weight / copies).argmax()] += 1
    statistics = Statistics(statistics.effective_n / copies, statistics.scaled(1 / copies).blocks)
    statistics = statistics[np.repeat(np.arange(len(copies)), copies)]
    mixture = estimate(family, regularise(family, statistics) if model.statistics else statistics)
    return replace(
        model, weights=mixture.weights, parameters=mixture.parameters, statistics=statistics
    )


def _imputed(models: list[Fitted], groups: Array | None) -> list[Fitted]:
    """Return the models, with their sparsely observed columns imputed from the others."""
    family, size = models[0].family, models[0].components
    own = stack([model.own_statistics() for model in models])
    if not own.has_missing:
        return models
    imputed = impute(family, own, groups)
    parts = (imputed[at : at + size] for at in range(0, len(own), size))
    return [
        replace(model, parameters=family.estimate(part), statistics=part)
        for model, part in zip(models, parts, strict=True)
    ]


def _average(task: Task, models: list[Fitted]) -> Outcome:
    family, size = task.family, models[0].components
    groups = np.tile(np.arange(size), len(models))
    shares = np.repeat(task.rows[:, None], size, axis=1)

    def average(mixtures: Sequence[Mixture]) -> Parameters:
        keys = mixtures[0].parameters
        stacked = {key: np.array([mixture.parameters[key] for mixture in mixtures]) for key in keys}
        return family.join(
            [
                (f.average if isinstance(f, OwnAverage) else weighted_average)(own, shares)
                for f, own in family.each(stacked)
            ]
        )

    imputed = _imputed(models, groups)
    weight = task.rows @ np.array([model.weights for model in models])
    # Statistics hold no floor, or each further combination would add it again.
    expected = family.expect(average([model.empirical() for model in imputed]), weight)
    counts = stack([model.own_statistics() for model in models]).merge(groups)
    statistics = with_counts(family, expected, counts.effective_n, family.observed(counts))
    return Outcome(statistics, Mixture(family, weight / weight.sum(), average(imputed)))
