"""For each of many models, all the others, in time that is close to linear."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardfuse.families.kernel import Parameters, select_components, stack_parameters
from shardfuse.families.product import Product, with_counts
from shardfuse.fusion.sources import expected_joint, gather, impute, pool
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.mixture import Mixture
from shardfuse.statistics.statistics import Statistics, stack

EXACT_COMPONENTS = 256  # with more in all, distant models' components are merged
SUMMARY_COMPONENTS = 48
FOLD_MODELS = 32


def implied(model: Fitted) -> Statistics:
    """Return the moments that the parameters imply, with the real counts of observed values."""
    family, own = model.family, model.own_statistics()
    weight = np.maximum(model.weights, 1e-30) * model.rows
    observed = family.by_column([block.observed_share for block in own.blocks])
    return with_counts(
        family, family.expect(model.parameters, weight), weight, observed * weight[:, None]
    )


def pooled_others(family: Product, totals: Statistics) -> Iterator[Statistics]:
    """Yield, for each component in turn, all the others merged into one."""

    fold = np.arange(len(totals)) // FOLD_MODELS
    for number in range(fold[-1] + 1):
        near = totals[fold == number]
        size = len(near)
        near = stack([near, pool(family, totals[fold != number])]) if fold[-1] else near
        for index in range(size):
            yield pool(family, near[np.arange(len(near)) != index])


def mixed_others(models: Sequence[Fitted], parts: Sequence[Statistics]) -> Iterator[Fitted]:
    """Yield, for each model in turn, the mixture of all the others, weighted by their rows."""
    family, everything = models[0].family, stack(parts)
    sizes = [len(part) for part in parts]
    owner = np.repeat(np.arange(len(models)), sizes)
    parameters = stack_parameters([model.parameters for model in models])
    size, groups = len(models), None
    if len(everything) > EXACT_COMPONENTS:
        size = max(1, SUMMARY_COMPONENTS * len(models) // len(everything))
        summary = Mixture.estimate(family, gather(family, parts, SUMMARY_COMPONENTS))
        groups = expected_joint(summary, impute(family, everything)).argmax(1)
    for first in range(0, len(models), size):
        inside = owner // size == first // size
        near, owners, values = (
            everything[inside],
            owner[inside],
            select_components(parameters, inside),
        )
        if groups is not None and not inside.all():
            far = pool(family, everything[~inside], groups[~inside])
            near, owners = stack([near, far]), np.append(owners, np.full(len(far), -1))
            values = stack_parameters([values, family.estimate(far, in_mixture=True)])
        for index in range(first, min(first + size, len(models))):
            rest = near[owners != index]
            filled = _filled(family, rest, select_components(values, owners != index))
            yield Fitted(family, rest.weight / rest.weight.sum(), filled)


def _filled(family: Product, sources: Statistics, parameters: Parameters) -> Parameters:
    """Replace the made-up parameters of a column that a component never saw."""
    observed = family.observed(sources) > 0
    if len(lacking := np.flatnonzero((observed.any(0) & ~observed).any(1))):
        imputed = family.estimate(impute(family, sources)[lacking], in_mixture=True)
        for name, values in parameters.items():
            values[lacking] = imputed[name]
    return parameters
