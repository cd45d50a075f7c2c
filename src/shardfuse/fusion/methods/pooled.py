"""Adding up the shards' stored statistics."""

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.fusion.sources import pool
from shardfuse.fusion.task import Outcome, Task
from shardfuse.mixture.estimation import estimate
from shardfuse.statistics.statistics import stack


def pooled(task: Task) -> Outcome:
    family, records = task.family, [model.record for model in task.models]
    parts = stack([model.own_statistics() for model in task.models])
    if records[0].start is not None and all(r.start == records[0].start for r in records):
        slots = np.concatenate([record.slots or () for record in records]).astype(int)
        statistics, kept = parts.merge(slots), tuple(np.unique(slots).tolist())
        return Outcome(statistics, estimate(family, statistics), records[0].start, kept)
    for name, model in zip(task.names, task.models, strict=True):
        if model.components > 1:
            raise ShardfuseError(
                f"{name}: pooled needs models of one component, or mixtures that all came from "
                "`fit --init M --max-iter 1` with the same M; use --method kl for others"
            )
    return Outcome(pool(family, parts))
