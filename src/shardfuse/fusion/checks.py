"""Checking a combined model against its inputs."""

import numpy as np

from shardfuse.errors import ShardfuseError, warn
from shardfuse.fusion.sources import pool
from shardfuse.fusion.task import Task
from shardfuse.statistics.moments import DiagonalMoments
from shardfuse.statistics.statistics import Statistics, stack
from shardfuse.table import Array

COMPLETE_ERROR = 0.05  # of a column's standard deviation; moment matching is exact but for rounding
IMPUTED_ERROR = 10  # a partly observed column may well differ where it was not observed


def checked(task: Task, statistics: Statistics) -> Statistics:
    """Return these statistics if they keep the inputs' overall moments, or else a plain reduction.

    That they explain the inputs no worse than the reduction does, `kl` has checked on its draws.
    """
    inputs = stack([model.own_statistics() for model in task.models])
    if not (wrong := _wrong_columns(task, inputs, statistics)).any():
        return statistics
    name = task.family.columns[wrong.argmax()]
    reduced = pool(task.family, task.sources, task.reducer.greedy(len(statistics)).groups)
    if (wrong := _wrong_columns(task, inputs, reduced)).any():
        raise ShardfuseError(
            f"the combined model would not keep the mean and variance of "
            f"{task.family.columns[wrong.argmax()]!r}; compare the inputs with `shardfuse diff`, "
            "and fit them again without that column"
        )
    warn(f"the average lost the mean or variance of {name!r}, so the result is a plain reduction")
    return reduced


@np.errstate(all="ignore")
def _wrong_columns(task: Task, inputs: Statistics, result: Statistics) -> Array:
    """Mark the columns whose moments are not finite, or whose mean or spread has moved."""
    family, wrong = task.family, []
    for (_, given, resolution), found in zip(family.blocks(inputs), result.blocks, strict=True):
        before, after = given.by_column().total(), found.by_column().total()
        good = np.isfinite(after.mean).reshape(-1, len(resolution)).all(0, keepdims=True)
        if isinstance(before, DiagonalMoments):
            std = np.sqrt(np.maximum(before.variance, 0))
            moved = np.abs(after.mean - before.mean) + np.abs(np.sqrt(np.abs(after.variance)) - std)
            complete = (given.observed_share > 1 - 1e-9).all(0)
            allowed = np.where(complete, COMPLETE_ERROR, IMPUTED_ERROR) * std
            good &= (moved <= allowed + resolution + 1e-9 * np.abs(before.mean)) | (
                before.observed == 0
            )
        wrong.append(~good)
    return family.by_column(wrong)[0]
