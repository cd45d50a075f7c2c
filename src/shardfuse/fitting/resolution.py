"""Measuring each column's resolution, which sets how narrow a component may be."""

from dataclasses import replace

import numpy as np

from shardfuse.families.base import is_discrete
from shardfuse.families.product import Product
from shardfuse.fitting.budgets import RESOLUTION_ROWS
from shardfuse.parallel.threads import in_threads
from shardfuse.statistics.resolution import MIN_SUPPORT, resolution_of
from shardfuse.table import Array, Table

FEW_VALUES = 5  # with fewer distinct ones in the sample, the rest of the column may hold the grid


def measure_resolution(table: Table, family: Product, min_rows: int) -> tuple[Array, Array]:
    """Return each column's resolution, and mark the columns that are constant.

    Discrete and empty columns have resolution 0, and do not count as constant.
    """
    if table.subjects is not None:  # two people with many rows each must not pass for a grid
        rows = replace(table, subjects=None)
        people = rows.take(np.unique(table.subjects, return_index=True)[1])
        (of_people, _), (_, constant) = (
            measure_resolution(t, family, min_rows) for t in (people, rows)
        )
        return of_people, constant
    discrete = {name for f in family.factors if is_discrete(f) for name in f.columns}
    resolution, constant = np.zeros(len(family.columns)), np.zeros(len(family.columns), dtype=bool)
    if not len(chosen := np.flatnonzero([name not in discrete for name in family.columns])):
        return resolution, constant
    sample = random_rows(table, min(RESOLUTION_ROWS, 2**22 // len(table.columns)))
    values = dict(zip(chosen.tolist(), np.sort(sample.T[chosen], axis=1), strict=True))
    if len(sample) < len(table):
        few = {j: v for j, v in values.items() if np.count_nonzero(v[1:] > v[:-1]) < FEW_VALUES}
        values |= _with_rare_values(table, few)

    def measure(column: int) -> None:
        ordered = values[column]
        resolution[column] = resolution_of(ordered, max(MIN_SUPPORT, min_rows))
        constant[column] = ordered[0] == np.fmax.reduce(ordered)

    list(in_threads(measure, list(values)) if sample.size > 2**16 else map(measure, values))
    return resolution, constant


def random_rows(table: Table, count: int) -> Array:
    """Return up to `count` rows. They are drawn at random, as a stride could follow a period."""
    if len(table) <= count:
        return table.rows()
    return table.rows(np.sort(np.random.default_rng(0).choice(len(table), count, replace=False)))


def _with_rare_values(table: Table, samples: dict[int, Array]) -> dict[int, Array]:
    """Replace what is not the mode in each column's sorted sample by all such values, sorted.

    A column is read only until it has given as many as a sample holds.
    """
    modes = {j: v[v.searchsorted(np.nan) // 2] for j, v in samples.items()}
    found = {j: [v[v == modes[j]]] for j, v in samples.items()}
    room = dict.fromkeys(samples, RESOLUTION_ROWS)
    for span in table.spans():
        if not (wanted := [j for j in samples if room[j] > 0]):
            break
        for j, column in zip(wanted, table.rows(span).T[wanted], strict=True):
            found[j].append(column[(column != modes[j]) & ~np.isnan(column)])
            room[j] -= len(found[j][-1])
    return {
        j: np.sort(np.concatenate([*found[j], samples[j] if room[j] <= 0 else [np.nan]]))
        for j in samples
    }
