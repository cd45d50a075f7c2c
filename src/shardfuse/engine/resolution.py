"""How finely each column was recorded, which sets how narrow a component may be."""

from dataclasses import replace

import numpy as np

from shardfuse.families.product import Product
from shardfuse.parallel.threads import in_threads
from shardfuse.statistics.resolution import step_of, step_of_sorted
from shardfuse.table import Array, Table

STEP_ROWS = 8192
COLUMNS_AT_ONCE = 16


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
        steps[columns] = list(map(step_of_sorted, block))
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
