"""Adding up the shards' stored statistics."""

import numpy as np

from shardfuse.errors import ShardfuseError, warn
from shardfuse.fusion.sources import pool
from shardfuse.fusion.task import Outcome, Task
from shardfuse.mixture.estimation import estimate_after_exact_step
from shardfuse.statistics.groups import members
from shardfuse.statistics.imputation import impute_moments
from shardfuse.statistics.moments import Moments
from shardfuse.statistics.statistics import Statistics, stack
from shardfuse.table import Array


def pooled(task: Task) -> Outcome:
    """Add one-component models, or finish an EM step that each shard began from the same model."""
    family, records = task.family, [model.record for model in task.models]
    parts = stack([model.own_statistics() for model in task.models])
    if records[0].start is not None and all(r.start == records[0].start for r in records):
        slots = np.concatenate([record.slots or () for record in records]).astype(int)
        statistics = stack([_add_up(parts[some]) for some in members(slots)])
        if isinstance(asked := records[0].asked, int) and len(statistics) < asked:
            warn(
                f"{len(statistics)} of {asked} components are left, as the others had too few rows "
                "at every site; `refine` counts the rows of all shards together"
            )
        kept = tuple(np.unique(slots).tolist())
        return Outcome(
            statistics, estimate_after_exact_step(family, statistics), records[0].start, kept
        )
    for name, model in zip(task.names, task.models, strict=True):
        if model.components > 1:
            raise ShardfuseError(
                f"{name}: pooled needs models of one component, or mixtures that all came from "
                "`fit --init M --max-iter 1` with the same M; use --method kl for others"
            )
    return Outcome(pool(family, parts))


def _add_up(parts: Statistics) -> Statistics:
    """Add one component's statistics. Where a shard withheld a column, the others stand in."""
    filled = (impute_moments(m, _is_known(m), parts.n_samples) for m in parts.blocks)
    return parts.with_blocks(filled).total()


def _is_known(moments: Moments) -> Array:
    return 1.0 * ((moments.observed > 0) | ~moments.observed.any(0))
