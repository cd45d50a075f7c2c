"""How finely each column was recorded, which sets how narrow a component may be."""

from dataclasses import replace

import numpy as np

from shardfuse.cores import in_threads
from shardfuse.families.product import Product
from shardfuse.table import Array, Table

STEP_ROWS = 8192
COLUMNS_AT_ONCE = 16


def step_of(values: Array) -> float:
    """Return how finely these values were recorded, or 0 if they are all the same."""
    return _step_of_sorted(np.sort(values))


def _step_of_sorted(values: Array) -> float:
    gaps = values[1:] - values[:-1]
    gaps = gaps[gaps > 2e-15 * np.abs(values[1:])]  # the rest is floating-point noise, or NaN
    if len(gaps) >= 10:
        # A few values off the grid, such as filled-in means, must not hide it.
        gaps.partition(len(gaps) // 10)
        usual = gaps[len(gaps) // 10]
        alike = np.count_nonzero((gaps >= usual * 0.999) & (gaps < usual * 1.001))
        if alike >= max(4, len(gaps) / 10):
            return float(usual)
    return float(gaps.min()) if len(gaps) else 0.0


def measure_steps(table: Table, family: Product) -> Product:
    """Return `family` with each column's rounding, judged from a sample of the rows."""
    stride = max(1, len(table) // min(STEP_ROWS, 2**22 // len(table.columns)))
    sample = table.rows(slice(None, None, stride)).T
    discrete = {name for f in family.factors if f.support.whole or f.labelled for name in f.columns}
    chosen = np.flatnonzero([name not in discrete for name in family.columns])
    steps, doubtful = np.zeros(len(sample)), dict[int, Array]()

    def measure(columns: Array) -> None:
        block = np.ascontiguousarray(sample[columns])
        first = np.sort(block[:, :512], axis=1)
        block.sort(axis=1)
        steps[columns] = list(map(_step_of_sorted, block))
        # A column that is nearly always the same may show the sample none of its steps.
        few = (first[:, 1:] > first[:, :-1]).sum(1) < 4
        doubtful.update(zip(columns[few], map(np.unique, block[few]), strict=True))

    list(in_threads(measure, np.array_split(chosen, 1 + len(chosen) // COLUMNS_AT_ONCE)))
    for span in table.spans() if doubtful and stride > 1 else ():
        rows = table.rows(span)
        for index, known in doubtful.items():
            if len(known) < 1000:
                doubtful[index] = np.union1d(known, rows[:, index])
    for index, known in doubtful.items():
        steps[index] = step_of(known)
    return replace(family, step=steps, measured=True)
