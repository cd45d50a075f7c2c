"""Mixture reduction as a method of combining. Its result does not depend on the seed."""

from dataclasses import replace

import numpy as np

from shardfuse.fusion.draws import choose_components
from shardfuse.fusion.sources import pool
from shardfuse.fusion.task import Outcome, Task


def reduce(task: Task) -> Outcome:
    chosen = choose_components(task, np.random.default_rng(0)) if task.size == "auto" else None
    size = int(task.size) if chosen is None else len(chosen.statistics)
    best = task.reducer.candidates(size, task.starts(size))[0]
    statistics = pool(task.family, task.sources, best.groups)
    return Outcome(statistics) if chosen is None else replace(chosen, statistics=statistics)
