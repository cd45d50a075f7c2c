"""How many rows, or people, a statistic rests on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import assign
from shardfuse.engine.em import Run
from shardfuse.families.product import Product
from shardfuse.mixture.mixture import Mixture
from shardfuse.statistics.groups import ratio
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array

Total = TypeVar("Total")
Grouping = Callable[[Dataset, Array | slice], Array]  # gives the chosen rows' group numbers

EVERY_ROW = slice(None)

MAX_PERSON_SHARE = 0.5  # of a group's weight; with more, the group's mean is nearly that person's


class Shards(Protocol):
    """Applies a function to each shard's rows, wherever they are, and adds up the results."""

    def __call__(self, measure: Callable[[Dataset], Total]) -> Total: ...


def one_shard(data: Dataset) -> Shards:
    return lambda measure: measure(data)


def too_few(sizes: Any, min_rows: Array | int) -> Any:
    """Compare sizes with the threshold, allowing for rounding in sums of responsibilities."""
    return sizes < min_rows * (1 - 1e-6)


def all_together(data: Dataset, rows: Array | slice) -> Array:
    return np.broadcast_to(np.intp(0), len(data))[rows]


@dataclass(frozen=True)
class Likeliest:
    """Groups rows by their likeliest component in `mixture`, through any later merges."""

    mixture: Mixture
    merged_into: Array  # (K,): the group that each component is now part of

    @classmethod
    def of(cls, run: Run) -> "Likeliest":
        """Go by the mixture that gave the run's statistics, unless EM has merged some since."""
        source, size = run.source, run.mixture.components
        return cls(source if source and source.components == size else run.mixture, np.arange(size))

    def __call__(self, data: Dataset, rows: Array | slice) -> Array:
        if not self.merged_into.any():
            return all_together(data, rows)
        if rows is not EVERY_ROW:
            data = data.with_table(data.table.take(rows))
        return self.merged_into[assign(data, self.mixture)]


@dataclass(frozen=True)
class Headcount:
    """The rows and the people in each of some groups. All arrays have one shape."""

    weight: Array
    norm: Array  # the root of the sum of squared weights
    people: Array  # infinite if the table does not tell people apart
    heaviest: Array  # the most weight that any one person has

    @classmethod
    def of(cls, data: Dataset, groups: Array, n_groups: int, chosen: Array | slice) -> "Headcount":
        """Count the `chosen` rows by their (n_rows,) group numbers."""
        groups, weights = groups[chosen], data.table.row_weights(chosen)
        weight = np.bincount(groups, weights, n_groups).astype(float)
        norm = np.sqrt(weight)
        if weights is not None and data.has_effective_n:
            squares = np.bincount(groups, (weights / data.weight) ** 2, n_groups)
            norm = np.sqrt(squares) * data.weight
        people, heaviest = np.full(n_groups, np.inf), np.zeros(n_groups)
        if (subjects := data.table.subjects) is not None:
            pairs = subjects[chosen].astype(np.int64) * n_groups + groups
            pairs, pair_of_row = np.unique(pairs, return_inverse=True)
            people = np.bincount(pairs % n_groups, minlength=n_groups).astype(float)
            np.maximum.at(heaviest, pairs % n_groups, np.bincount(pair_of_row, weights))
        return cls(weight, norm, people, heaviest)

    def __add__(self, other: "Headcount") -> "Headcount":
        """Add another shard's counts, on the cautious view that it may hold the same people."""
        return Headcount(
            self.weight + other.weight,
            np.hypot(self.norm, other.norm),
            np.maximum(self.people, other.people),
            self.heaviest + other.heaviest,
        )

    @property
    def size(self) -> Array:
        """Kish's effective number of rows, or the number of people if that is less."""
        return np.minimum(ratio(self.weight, self.norm) ** 2, self.people)

    @property
    def size_for_means(self) -> Array:
        """As `size`, but a group that is mostly one person counts as that one."""
        dominated = self.heaviest > MAX_PERSON_SHARE * self.weight * (1 + 1e-9)
        return np.where(dominated, 1.0, self.size)


def group_sizes(
    shards: Shards, family: Product, statistics: Statistics, grouping: Grouping
) -> tuple[Array, Array]:
    """Return the size of each group (K,), and of each column within it (K, n_columns).

    The statistics suffice, unless people have several rows or weighted rows have missing values.
    Then the rows are counted too, by `grouping`.
    """
    share = family.by_column([block.observed_share for block in statistics.blocks])
    sizes = statistics.effective_n[:, None] * np.column_stack([np.ones(len(share)), share])
    by_person = shards(_has_subjects)
    if by_person or (statistics.is_weighted and statistics.has_missing):
        counted = shards(partial(_count_cells, grouping, len(statistics)))
        trusted = np.full(sizes.shape, True) if by_person else counted.weight > 0
        trusted[:, 0] = bool(by_person)
        trusted[:, 1:] &= share < 1 - 1e-9
        sizes = np.where(trusted, np.minimum(sizes, counted.size_for_means), sizes)
    return sizes[:, 0], np.minimum(sizes[:, 1:], sizes[:, :1])


def _has_subjects(data: Dataset) -> bool:
    return data.table.subjects is not None


def _count_cells(grouping: Grouping, n_groups: int, data: Dataset) -> Headcount:
    """Return (K, 1 + n_columns) counts: of all rows, and of those with a value in each column."""
    family, groups = data.family, grouping(data, EVERY_ROW)

    def observed(span: slice) -> Array:
        parts = family.parts(data.table.rows(span))
        return np.packbits(~family.by_column([f.marginalised(x).T for f, x in parts]), axis=1)

    counts = [Headcount.of(data, groups, n_groups, EVERY_ROW)] * (1 + len(family.columns))
    if data.has_missing.any():
        bits = np.concatenate(list(map(observed, data.table.spans())))
        for column in np.flatnonzero(data.has_missing):
            rows = np.flatnonzero(bits[:, column // 8] & (128 >> column % 8))
            counts[1 + column] = Headcount.of(data, groups, n_groups, rows)
    return Headcount(*map(np.column_stack, zip(*(vars(c).values() for c in counts), strict=True)))
