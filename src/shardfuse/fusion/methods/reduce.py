"""Mixture reduction as a method of combining. Its result does not depend on the seed."""

import numpy as np

from shardfuse.fusion.draws import choose_components
from shardfuse.fusion.sources import pool
from shardfuse.fusion.task import Outcome, Task


def reduce(task: Task) -> Outcome:
    size = task.size
    if size == "auto":
        size = len(choose_components(task, np.random.default_rng(0)))
    best = task.reducer.candidates(size, task.starts(size))[0]
    return Outcome(pool(task.family, task.sources, best.groups))
