"""Suppression in the finer summary, whose groups each hold a share of one component's rows.

A component is the sum of its groups, so whatever was hidden in one group alone could be had by
subtraction. Each rule here therefore acts on all the groups of a component together.
"""

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.families.product import Product, with_counts
from shardfuse.fitting.summary import MIN_GROUP, NestedGroups
from shardfuse.mixture.estimation import (
    erase_cells,
    smooth_if_undersampled,
    without_floors,
)
from shardfuse.mixture.reduction import cross_loglik
from shardfuse.privacy.counting import group_sizes, one_shard, too_few
from shardfuse.privacy.covariances import (
    decorrelate,
    dominated_cells,
    rows_needed,
    truncate,
)
from shardfuse.privacy.small_groups import with_counts_gathered
from shardfuse.statistics.groups import members
from shardfuse.statistics.imputation import impute_moments
from shardfuse.statistics.low_rank import LowRankGroups
from shardfuse.statistics.missing import pooled
from shardfuse.statistics.statistics import Statistics, stack
from shardfuse.table import Array


def release_summary(
    data: Dataset,
    nested: NestedGroups,
    components: Statistics,
    whole: Array,
    hidden: Array,
    min_rows: int,
) -> tuple[Statistics, float]:
    """Return the groups as a file may hold them, and the least size of any that is new.

    `components` are as the file will hold them. Those marked `whole` (K,) are not divided, and
    their `hidden` (K, n_columns) cells were changed by suppression.
    """
    family = data.family
    nested, sizes, cell_sizes = _merge_small(data, nested, whole, min_rows)
    rare = too_few(cell_sizes, min_rows) & (family.observed(nested.groups) > 0)
    dominated, n_beyond = dominated_cells(
        one_shard(data), family, nested.groups, nested.groups_of, min_rows
    )
    # Where none of a group's own rows varies, its covariances come from faint shares of others.
    groups = decorrelate(family, without_floors(family, nested.groups), dominated)
    exposed = rare | (dominated & (n_beyond > 0))
    varied = cell_sizes * (_variances(family, groups) > 0)
    backing = np.where(
        dominated, np.minimum(n_beyond, cell_sizes), np.where(rare, cell_sizes, varied)
    )
    released = []
    for parent, some in enumerate(members(nested.parents)):
        component = components[parent : parent + 1]
        if len(some) == 1:
            released.append(component)
            continue
        own = groups[some]
        if nested.rank is None:
            own = truncate(own, sizes[some], min_rows, whole_is_known=True)
        cells = _with_cover(exposed[some], backing[some], min_rows)
        withheld = hidden[parent] | cells.any(0) & too_few((backing[some] * cells).sum(0), min_rows)
        own = _pooled(family, own, cells & ~withheld, min_rows)
        released.append(_from_component(family, own, component, withheld, min_rows))
    divided = np.bincount(nested.parents)[nested.parents] > 1
    detail = stack(released)
    if nested.rank is not None:
        ranks = np.minimum(_safe_ranks(nested, sizes, components, min_rows), nested.rank)
        # A file lists its components heaviest first.
        parents, order = np.sort(nested.parents), np.argsort(-components.weight, kind="stable")
        detail = LowRankGroups.approximating(
            detail, np.argsort(order)[parents], components[order], ranks[parents]
        )
    return detail, float(sizes[divided].min(initial=np.inf))


def _merge_small(
    data: Dataset, nested: NestedGroups, whole: Array, min_rows: int
) -> tuple[NestedGroups, Array, Array]:
    """Merge groups within their components until all may be stored. Also return their sizes."""
    family = data.family
    nested = nested.merge(
        np.where(whole[nested.parents], -nested.parents - 1, np.arange(len(nested)))
    )
    while True:
        groups = nested.groups
        sizes, cell_sizes = group_sizes(one_shard(data), family, groups, nested.groups_of)
        small = too_few(sizes, max(min_rows, MIN_GROUP))
        small |= _exposed(nested, sizes, min_rows)
        pairs = [
            (some[np.where(small[some], sizes[some], np.inf).argmin()], some)
            for some in members(nested.parents)
            if len(some) > 1 and small[some].any()
        ]
        if not pairs:
            return nested, sizes, cell_sizes
        smoothed, targets = smooth_if_undersampled(family, groups), np.arange(len(nested))
        scores = cross_loglik(family, smoothed[np.array([group for group, _ in pairs])], smoothed)
        for (group, siblings), row in zip(pairs, scores, strict=True):
            others = siblings[siblings != group]
            targets[group] = others[row[others].argmax()]
        nested = nested.merge(targets)


def _exposed(nested: NestedGroups, sizes: Array, min_rows: int) -> Array:
    """Mark undersized groups that are too few even together, as subtraction would show them."""
    needed = rows_needed(nested.groups, min_rows)
    short = too_few(sizes, needed)
    freedom = np.bincount(nested.parents, short * (sizes - 1))
    return short & too_few(freedom[nested.parents] + 1, needed)


def _safe_ranks(nested: NestedGroups, sizes: Array, components: Statistics, min_rows: int) -> Array:
    """Return how many directions each component's groups may keep, by the rules of `truncate`."""
    count, smallest = np.bincount(nested.parents), np.full(len(components), np.inf)
    np.minimum.at(smallest, nested.parents, sizes)
    spare = np.bincount(nested.parents, sizes - 1) - (rows_needed(components, min_rows) - 1)
    return np.maximum(np.minimum(smallest - min_rows, spare / count), 0).astype(int)


def _variances(family: Product, groups: Statistics) -> Array:
    """Return (n_groups, n_columns) variances, or ones where a family keeps none."""
    return family.by_column([getattr(m, "variance", 1 + 0 * m.observed) for m in groups.blocks])


def _with_cover(exposed: Array, backing: Array, min_rows: int) -> Array:
    """Add one more group to each column whose exposed cells rest on too few rows even together.

    `backing` counts the rows that each cell's variation rests on.
    """
    short = exposed.any(0) & too_few((backing * exposed).sum(0), min_rows)
    cover = np.where(exposed, -1, backing).argmax(0)
    return exposed | (short & (np.arange(len(exposed))[:, None] == cover))


def _pooled(family: Product, groups: Statistics, cells: Array, min_rows: int) -> Statistics:
    """Pool each column's marked cells, so that only their sum is known."""
    pairs = zip(groups.blocks, family.positions, strict=True)
    result = groups.with_blocks(pooled(block, cells[:, at]) for block, at in pairs)
    observed = family.observed(groups)
    for column in np.flatnonzero(cells.any(0) & (observed < groups.weight[:, None]).any(0)):
        some, only = groups[cells[:, column]], np.arange(cells.shape[1]) == column
        gathered = with_counts_gathered(family, some, some, only, min_rows)
        observed[cells[:, column], column] = family.observed(gathered)[:, column]
    return with_counts(family, result, groups.effective_n, observed)


def _from_component(
    family: Product, groups: Statistics, component: Statistics, columns: Array, min_rows: int
) -> Statistics:
    """Replace these columns in every group by what the component predicts from the others."""
    if not columns.any():
        return groups
    cells = np.tile(columns, (len(groups), 1))
    own = 1.0 * np.vstack([np.ones_like(columns), ~cells])
    both = stack([component, erase_cells(family, groups, cells)])
    filled = both.with_blocks(
        impute_moments(block, own[:, at], np.inf, family.resolution[at])
        for block, at in zip(both.blocks, family.positions, strict=True)
    )[1:]
    return with_counts_gathered(family, filled, component, columns, min_rows)
