"""Draws from chosen components, and weighted draws that reproduce each one's moments."""

from dataclasses import replace

import numpy as np

from shardfuse.families.base import Family
from shardfuse.families.capabilities import MomentMatching
from shardfuse.families.kernel import Parameters, select_components
from shardfuse.families.product import Product
from shardfuse.statistics.groups import members
from shardfuse.statistics.moments import Moments
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array


def draws_by_component(
    factor: Family, parameters: Parameters, component: Array, rng: np.random.Generator
) -> Array:
    """Return (n_columns, n) draws, of which number i is from `component[i]`."""
    drawn = np.empty((len(component), len(factor.columns)))
    for rows in members(component):
        one = select_components(parameters, component[rows[0]])
        drawn[rows] = factor.sample(one, len(rows), rng)
    return drawn.T


def min_draws(family: Product) -> int:
    """Return the fewest rows with which `matched_draws` can stand in for a component."""
    return max(f.min_draws for f in family.factors if isinstance(f, MomentMatching))


def matched_draws(
    family: Product, statistics: Statistics, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return `count` complete rows for each component in turn, and the weight of each row."""
    weights, pieces = np.full((len(statistics), count), 1 / count), {}
    # Means are matched by tilting the weights. Gaussians go last, as any weights will do for them.
    order = np.argsort([type(block) is not Moments for block in statistics.blocks], kind="stable")
    for index in order:
        factor, block = family.factors[index], statistics.blocks[index]
        assert isinstance(factor, MomentMatching)
        complete = replace(block, observed=np.ones_like(block.observed) * block.weight[:, None])
        rows, weights = factor.matched_draws(complete, weights, rng)
        pieces[index] = rows.reshape(weights.size, -1)
    rows = family.by_column([pieces[index] for index in sorted(pieces)])
    return rows, (weights * statistics.weight[:, None]).ravel()
