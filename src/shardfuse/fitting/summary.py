"""The finer summary that a model file may carry, and how large it may be."""

from dataclasses import dataclass, replace

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import e_step, map_posteriors, normalise
from shardfuse.engine.em import Run
from shardfuse.families.product import Product
from shardfuse.fitting import budgets
from shardfuse.fitting.fit import Fit
from shardfuse.fitting.partition import Partition
from shardfuse.fitting.rare_clusters import unexplained_below
from shardfuse.fitting.select_k import SAMPLING_PENALTY
from shardfuse.fitting.subsample import subsample
from shardfuse.mixture.mixture import Mixture
from shardfuse.statistics.low_rank import Factors
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array

MIN_GROUP = 20  # rows, whatever the threshold of disclosure
SHARD_SHARE = 0.5  # a file holds fewer numbers than this share of the shard's cells


@dataclass(frozen=True)
class NestedGroups:
    """Groups that each hold a share of one component's rows, and add up to that component."""

    groups: Statistics
    parents: Array  # (n_groups,): each group's component
    assigned: Array  # (n_rows,): each row's likeliest group
    rank: int | None = None  # of the covariances that a file has room for; None if full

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
        return NestedGroups(self.groups.merge(numbers), self.parents[first], assigned, self.rank)


def finer_summary(fit: Fit, run: Run, merged_into: Array) -> NestedGroups | None:
    """Divide `run`'s components into groups, if that may describe the rows better.

    `merged_into` says which of them each component of `run.source` has become part of.
    """
    data, source = fit.data, run.source or run.mixture
    options = fit.options
    if options.asked == 1 or options.init is not None or source.components != len(merged_into):
        return None  # only the E-step of `source` gives groups that add up to the components
    n_groups, rank = _summary_size(data, run.mixture.components, options.min_rows)
    if n_groups < 1.3 * run.mixture.components:  # too few to help
        return None
    count = max(budgets.MIN_SAMPLE_ROWS, 2 * MIN_GROUP * n_groups)
    sample = subsample(data, count, np.random.default_rng(options.seed))
    posteriors = map_posteriors(sample, source, lambda *parts: parts[:2], single=True)
    densities, resp = map(np.hstack, zip(*posteriors, strict=True))
    # A sample misses rare clusters, so rows that the model does not explain get cells of their own.
    bar = unexplained_below(densities) if fit.start.has_rare_rows else None
    partition = Partition(sample, resp, max(n_groups - (bar is not None) * len(resp), 1))
    # Cells of a cluster that really is Gaussian would only add the artefacts of their edges.
    chance = SAMPLING_PENALTY * data.family.component_parameters / sample.n_samples
    if not (fit.start.is_coarse or partition.heap_gain() > chance):
        return None
    partition.grow()
    if len(partition.parents) == source.components and bar is None:
        return None
    single = fit.schedule.single and not fit.schedule.exact_finish  # as in EM's last step
    nested = _nested_e_step(data, source, partition, bar, single)
    return replace(nested, parents=merged_into[nested.parents], rank=rank)


def _nested_e_step(
    data: Dataset, mixture: Mixture, partition: Partition, bar: float | None, single: bool
) -> NestedGroups:
    """Take an E-step in which a row's share of each component goes to its cell in that one.

    Each cell gets a copy of its component, so that missing values are imputed alike in both.
    Each component has one more cell for the rows whose log-density is below `bar`.
    """
    spare = np.arange(0 if bar is None else mixture.components)
    parents = np.concatenate([partition.parents, spare])
    firsts, assigned = np.unique(parents, return_index=True)[1], np.empty(len(data), np.int16)

    def share_out(joint: Array, span: slice) -> Array:
        resp, cells = joint[firsts], partition.cells(data.table.rows(span))
        densities = normalise(resp)
        if bar is not None:
            cells[:, densities < bar] = len(partition.parents) + spare[:, None]
        joint[...] = 0
        np.put_along_axis(joint, cells, resp, axis=0)
        assigned[span] = np.take_along_axis(cells, resp.argmax(0)[None], axis=0)
        return densities

    copies = mixture.copies(parents)
    groups = e_step(data, copies, single, cache=False, share_out=share_out).statistics
    return NestedGroups(groups, parents, assigned)


def _summary_size(data: Dataset, n_components: int, min_rows: int) -> tuple[int, int | None]:
    """Return how many groups a shard's summary may have, and the rank of their covariances."""
    per_group, least = budgets.work(data, 1), max(min_rows, MIN_GROUP) + 0.5
    affordable = budgets.affordable(budgets.SUMMARY_WORK, per_group, 0, budgets.MAX_GROUPS)
    wanted = max(affordable, min(4 * n_components, n_components + budgets.MAX_GROUPS))
    wanted = min(wanted, int(data.n_samples // least))
    shard = data.family, n_components, len(data), data.has_effective_n, data.has_missing.any()
    rank = max(2, int(np.sqrt(len(data.family.columns))))
    full, low = (min(_groups_within(*shard, own), wanted) for own in (None, rank))
    return (low, rank) if low > 1.5 * full else (full, None)


def _groups_within(
    family: Product,
    n_components: int,
    n_rows: float,
    weighted: bool,
    has_missing: bool | np.bool,
    rank: int | None = None,
) -> int:
    """Return how many groups keep a model's file under `SHARD_SHARE` of its rows' cells."""
    n_columns, kinds = len(family.columns), [factor.statistic for factor in family.factors]
    counts = 1 + weighted + int(has_missing) * n_columns
    component = counts + sum(kind.n_stored(size) for kind, size in kinds)
    group = component
    if rank is not None:
        group += 1 + sum(Factors.n_stored(d, rank) - k.n_stored(d) for k, d in kinds if k.joint)
    others = 60 + n_columns * min(16 + n_columns, 30)  # at most, in the record and the profile
    room = SHARD_SHARE * n_rows * n_columns - others
    return int((room - (1 + family.stored_numbers + component) * n_components) // group)
