"""Suppression in the finer summary, whose groups each hold a share of one component's rows.

A component is the sum of its groups, so whatever was hidden in one group alone could be had by
subtraction. Each rule here therefore acts on all the groups of a component together.
"""

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.families.product import Product
from shardfuse.fitting.summary import NestedGroups
from shardfuse.mixture.estimation import (
    erase_cells,
    smooth_if_undersampled,
    storable,
    with_unknown_erased,
)
from shardfuse.mixture.reduction import NO_ROWS, cross_loglik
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
    groups = decorrelate(family, storable(family, nested.groups), dominated)
    withheld = rare | (dominated & (n_beyond > 0)) | hidden[nested.parents]
    released = []
    for parent, some in enumerate(members(nested.parents)):
        component = components[parent : parent + 1]
        if len(some) == 1:
            released.append(component)
            continue
        own = truncate(groups[some], sizes[some], min_rows, whole_is_known=True)
        released.append(_from_component(family, own, component, withheld[some].any(0), min_rows))
    divided = np.bincount(nested.parents)[nested.parents] > 1
    return with_unknown_erased(family, stack(released)), float(sizes[divided].min(initial=np.inf))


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
        small = too_few(sizes, min_rows) | (sizes < NO_ROWS)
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
        impute_moments(block, own[:, at], np.inf)
        for block, at in zip(both.blocks, family.positions, strict=True)
    )[1:]
    return with_counts_gathered(family, filled, component, columns, min_rows)
