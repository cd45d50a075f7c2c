"""The finer summary that a model file may carry, and how large it may be."""

from dataclasses import dataclass, replace

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import e_step, normalise
from shardfuse.engine.em import Run, Schedule, em
from shardfuse.families.product import Product
from shardfuse.fitting import budgets
from shardfuse.fitting.search import is_undersampled, m_step_with_prior
from shardfuse.mixture.mixture import Mixture
from shardfuse.statistics.groups import members
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array

FILE_FACTOR = 4  # a file holds at most this many times the numbers of the plain model
SHARD_SHARE = 0.25  # and the summary less than this share of the shard's numbers
BOOKKEEPING = 10  # numbers in a file that belong to no component
TOL = 2e-3  # nats per row per iteration
MIN_RESPONSIBILITY = 1e-26  # a product of two could be a denormal number, which is slow


@dataclass(frozen=True)
class NestedGroups:
    """Groups that each hold a share of one component's rows, and add up to that component."""

    groups: Statistics
    parents: Array  # (n_groups,): each group's component
    assigned: Array  # (n_rows,): each row's likeliest group

    def __len__(self) -> int:
        return len(self.parents)

    def groups_of(self, _: Dataset, rows: Array | slice) -> Array:
        return self.assigned[rows]

    def merge(self, targets: Array) -> "NestedGroups":
        """Merge the groups that have the same target. They must be of one component."""
        _, first, numbers = np.unique(targets, return_index=True, return_inverse=True)
        if len(first) == len(self):
            return self
        assigned = numbers.astype(self.assigned.dtype)[self.assigned]
        return NestedGroups(self.groups.merge(numbers), self.parents[first], assigned)


def finer_summary(
    data: Dataset, fine: Mixture, run: Run, merged_into: Array, min_rows: int, single: bool
) -> NestedGroups | None:
    """Divide `run`'s components among those of `fine`, if that describes the rows better.

    `merged_into` says which of them each component of `run.source` has become part of.
    Draws from a group that still mixes unlike rows mislead `combine`, so EM improves `fine` first
    while that is cheap. Undersampled groups get no such steps, which would only overfit them.
    """
    size, work = run.mixture.components, budgets.work(data, fine.components)
    if not size < fine.components <= summary_size_for(data, size):
        return None
    # Only that E-step's responsibilities give groups that add up to the components.
    if run.source is None or run.source.components != len(merged_into):
        return None
    most = 1 if is_undersampled(data, fine.components) else budgets.MAX_SUMMARY_ITER
    if n_steps := budgets.affordable(budgets.SUMMARY_WORK, work, 1, most) - 1:
        fine = em(data, fine, Schedule(n_steps, TOL, min_rows, m_step=m_step_with_prior)).mixture
    nested, gain = _nested_e_step(data, run.source, fine, single)
    return replace(nested, parents=merged_into[nested.parents]) if gain > 0 else None


def _nested_e_step(
    data: Dataset, coarse: Mixture, fine: Mixture, single: bool
) -> tuple[NestedGroups, float]:
    """Take the E-step of a hierarchical mixture, in which each `fine` component has one parent.

    A row's responsibility for a group is that for its parent times that among the parent's
    groups. Also returns the gain over `coarse`, in nats per row.
    """
    family, size = data.family, coarse.components
    expected = family.expect(fine.parameters, fine.weights)
    parents = (family.expected_loglik(coarse.parameters, expected) + np.log(coarse.weights)).argmax(
        1
    )
    childless = np.setdiff1d(np.arange(size), parents)
    parents = np.concatenate([parents, childless])
    sources = np.concatenate([size + np.arange(fine.components), childless])
    order = np.argsort(parents, kind="stable")
    parents, sources = parents[order], sources[order]
    bounds = [slice(some[0], some[-1] + 1) for some in members(parents)]
    # Missing values must be filled in alike for a component and its groups, or the two would
    # differ by just the incomplete rows. So copies of the parents then gather the groups' sums.
    fillers = parents if data.has_missing.any() else parents[:0]
    chosen = np.concatenate([np.arange(size), sources, fillers])
    weights = np.concatenate([coarse.weights, fine.weights])[chosen]
    parameters = {
        name: np.concatenate([values, fine.parameters[name]])[chosen]
        for name, values in coarse.parameters.items()
    }
    assigned, gains = np.empty(len(data), np.int16), np.empty(len(data), np.float32)

    def share_out(joint: Array, span: slice) -> Array:
        outer, inner = joint[:size], joint[size : size + len(parents)]
        totals = np.array([normalise(inner[siblings]) for siblings in bounds])
        densities = normalise(outer)
        gains[span] = normalise(np.delete(totals, childless, axis=0)) - densities
        inner *= outer[parents]
        np.maximum(inner, MIN_RESPONSIBILITY, out=joint[-len(parents) :])
        assigned[span] = inner.argmax(0)
        return densities

    together = replace(coarse, weights=weights, parameters=parameters)
    statistics = e_step(data, together, single, cache=False, share_out=share_out).statistics
    nested = NestedGroups(statistics[-len(parents) :], parents, assigned)
    return nested, data.weighted_sum(gains, slice(None)) / data.weight


def summary_size(
    family: Product, n_components: int, n_rows: float, has_missing: bool, weighted: bool
) -> int:
    """Return how many groups the summary may have, or 0 if that is too few to help."""
    moments = sum(
        kind.n_stored(features) for kind, features in (f.statistic for f in family.factors)
    )
    each = 1 + weighted + has_missing * len(family.columns) + moments
    room = ((FILE_FACTOR - 1) * family.stored_numbers - each) * n_components
    room -= BOOKKEEPING + len(family.columns)
    size = int(min(room, SHARD_SHARE * n_rows * len(family.columns) - 1) // each)
    size = min(size, oversize(n_components, 4))
    return size if size >= 1.3 * n_components else 0


def summary_size_for(data: Dataset, n_components: int) -> int:
    has_missing = bool(data.has_missing.any())
    return summary_size(data.family, n_components, len(data), has_missing, data.has_effective_n)


def oversize(n_components: int, factor: int) -> int:
    """Return `factor` times as many components, or fewer if the mixture is large already."""
    return min(factor * n_components, n_components + max(30, n_components // 4))
