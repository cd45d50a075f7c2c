"""Checking a combined model against its inputs."""

from shardfuse.errors import ShardfuseError, warn
from shardfuse.fusion.sources import pool
from shardfuse.fusion.task import Task
from shardfuse.mixture.checks import moved_columns
from shardfuse.statistics.statistics import Statistics, stack


def checked(task: Task, statistics: Statistics) -> Statistics:
    """Return these statistics if they keep the inputs' overall moments, or else a plain reduction.

    That they explain the inputs no worse than the reduction does, `kl` has checked on its draws.
    """
    inputs = stack([model.own_statistics() for model in task.models])
    if not (wrong := moved_columns(task.family, inputs, statistics)).any():
        return statistics
    name = task.family.columns[wrong.argmax()]
    reduced = pool(task.family, task.sources, task.reducer.greedy(len(statistics)).groups)
    if (wrong := moved_columns(task.family, inputs, reduced)).any():
        raise ShardfuseError(
            f"the combined model would not keep the mean and variance of "
            f"{task.family.columns[wrong.argmax()]!r}; compare the inputs with `shardfuse diff`, "
            "and fit them again without that column"
        )
    warn(f"the average lost the mean or variance of {name!r}, so the result is a plain reduction")
    return reduced
