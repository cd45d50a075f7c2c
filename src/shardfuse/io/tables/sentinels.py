"""Numbers that stand for a missing value, such as -999."""

from collections.abc import Sequence

import numpy as np

from shardfuse.errors import warn
from shardfuse.io.tables.cells import shown
from shardfuse.io.tables.options import ReadOptions
from shardfuse.table import Array

SAMPLE_ROWS = 256
MIN_OTHER_VALUES = 20  # distinct ones, before a zero is suspect
FAR_RANGES = 5  # an ordinary value is suspect this many times the others' range away from them


def _in_both_precisions(values: Sequence[float]) -> Array:
    """The values, and what float32 makes of those that it can hold to their last digit."""
    single = [np.float32(value) for value in values if abs(value) < 1e38]
    return np.array([*values, *(x for x in single if float(str(x)) in values)], np.float64)


_NINES = _in_both_precisions(
    [-float(f"{'9' * n}.{'9' * m}") for n in range(1, 10) for m in range(5) if n + m > 1]
)


class Sentinels:
    """Blanks the numbers in `na_values`, and the negative runs of nines that `scan` finds."""

    def __init__(self, name: str, columns: Sequence[str], options: ReadOptions) -> None:
        self.name, self.columns, self.automatic = name, columns, options.sentinels
        self.given = _in_both_precisions(options.split_na_values()[1])
        self.found: dict[int, list[float]] = {}  # by column
        self.warned: set[int] = set()
        self.earlier = np.empty((0, len(columns)))  # some rows of the first block

    def __bool__(self) -> bool:
        return bool(len(self.given) or self.found)

    @property
    def coded(self) -> tuple[str, ...]:
        """The columns in which `scan` has found a sentinel."""
        return tuple(self.columns[j] for j in sorted(self.found))

    def blank(self, rows: Array) -> Array:
        """Return (rows, columns) with NaN in the place of each sentinel."""
        if self:
            rows = np.where(np.isin(rows, self.given), np.nan, rows)
            for j, codes in self.found.items():
                rows[np.isin(rows[:, j], codes), j] = np.nan
        return rows

    @np.errstate(all="ignore")
    def scan(self, rows: Array) -> None:
        """Examine the next block's columns whose extremes are nines, or are far from a sample."""
        if not self.automatic:
            return
        rows = np.asfortranarray(self.blank(rows))
        low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
        sample = rows[:: 1 + len(rows) // SAMPLE_ROWS]
        inner = np.where((low < sample) & (sample < high), sample, np.nan)
        least, most = np.fmin.reduce(inner), np.fmax.reduce(inner)
        far = np.fmax(least - low, high - most) > FAR_RANGES * (most - least)
        for j in np.flatnonzero((low[:, None] == _NINES).any(axis=1)).tolist():
            self._judge_nines(j, self._values(j, rows))
        for j in set(np.flatnonzero(far & (most > least)).tolist()) - self.warned:
            self._judge_extremes(j, self._values(j, rows))
        if not len(self.earlier):
            self.earlier = sample.copy()

    def _values(self, j: int, rows: Array) -> Array:
        values = np.concatenate([self.earlier[:, j], rows[:, j]])
        return values[np.isfinite(values) & ~np.isin(values, self.found.get(j, []))]

    def _judge_nines(self, j: int, values: Array) -> None:
        others = values[~(nines := np.isin(values, _NINES))]
        for code, count in zip(*np.unique(values[nines], return_counts=True), strict=True):
            far = count > 1 and code <= -99
            if len(others):
                spread = np.ptp(np.quantile(others, [0.01, 0.99], method="nearest"))
                impossible = code <= -999 and others.min() >= 0
                far = impossible or 2 * np.abs(others - code).min() > max(spread, -code)
            if far:
                self.found.setdefault(j, []).append(code)
                self._warn(j, code, "and is read as missing; use --no-sentinels if it is real")

    def _judge_extremes(self, j: int, values: Array) -> None:
        distinct, counts = np.unique(values, return_counts=True)
        for end, rest in ((0, distinct[1:]), (-1, distinct[:-1])):
            # Flags and amounts hold real ones and zeros, which are seldom codes.
            few_others = 2 * counts[end] > len(values) or len(rest) < MIN_OTHER_VALUES
            ordinary = distinct[end] == 1 or (distinct[end] == 0 and few_others)
            judged = counts[end] > 1 and len(rest) > 2 and not ordinary
            if judged and abs(distinct[end] - rest[end]) > FAR_RANGES * np.ptp(rest):
                self.warned.add(j)
                self._warn(j, distinct[end], "and recurs; if it means no value, use --na-values")

    def _warn(self, j: int, value: float, outcome: str) -> None:
        single = np.float32(value)
        number = str(single if single == value and not value.is_integer() else value)
        warn(
            f"{self.name}, column {shown(self.columns[j])}: {number.removesuffix('.0')} is far "
            f"from all other values, {outcome}"
        )
