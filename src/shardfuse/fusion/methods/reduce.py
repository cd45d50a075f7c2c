"""Mixture reduction as a method of combining: no sampling, and no seed."""

from shardfuse.fusion.sources import pool
from shardfuse.fusion.task import Outcome, Task


def reduce(task: Task) -> Outcome:
    reducer, size = task.reducer, task.size
    if size == "auto":
        size = reducer.choose(task.usual_size(), task.largest_auto)
    best = reducer.search(size, task.starts(size))[0]
    return Outcome(pool(task.family, task.sources, best.groups))
