"""What monitoring needs beyond the mixture: an outline of each shard, and its rows' scores."""

from collections.abc import Mapping
from dataclasses import dataclass

import xxhash

from shardfuse.mixture.score_record import ScoreRecord
from shardfuse.mixture.shard import Shard
from shardfuse.table import Array, column_key

# Each has one entry for every column, and NaN where it is undefined or rests on too few rows.
SHARES = (
    "missing",  # of the rows
    "coded",  # the same, if some were written as a number such as -999, and otherwise 0
    "ties",  # the chance that two values are equal: Simpson's index
    "whole",  # of the values, that are whole numbers
    "link",  # the root of 1 - prod(1 - r^2), over the column's three strongest correlations r
)
LOCATIONS = (
    "level",  # the mean between the 10th and 90th percentiles
    "low",  # the mean between the 2nd and 10th
    "high",  # the mean between the 90th and 98th
    "mode",  # the commonest value, if it is at least a tenth of them
)
DISTANCES = (
    "spread",  # the mean between the 70th and 90th percentiles, less that between the 10th and 30th
    "below",  # several rows lie at least this far below the level
    "above",
    # The standard error of each of these measures, times the root of the number of values.
    *("level_sd", "low_sd", "high_sd", "spread_sd"),
)
STATISTICS = (*SHARES, *LOCATIONS, *DISTANCES)


@dataclass(frozen=True, eq=False)
class Outline:
    """Robust statistics of one shard, by which it can be compared with others."""

    columns: tuple[str, ...]
    rows: float  # the shard's total weight
    sampled: int  # the rows behind the statistics, labels and correlations
    statistics: Mapping[str, Array]  # by the names in `STATISTICS`, each (n_columns,)
    labels: Mapping[str, Mapping[str, int]]  # how often the commonest occur, by labelled column
    pairs: Array  # (n_pairs,): i * n_columns + j, for columns i < j
    correlations: Array  # (n_pairs,): Spearman's. No pair that is left out has a stronger one.
    compared: int = 0  # the rows among which repeats were sought
    repeated: int = 0  # those of them that are a copy of an earlier one
    unmodelled: tuple[str, ...] = ()  # a `name_hash` of each of the table's other columns
    shard: Shard | None = None  # which it is of, in a combined model

    @property
    def has_weaker_pairs(self) -> bool:
        """Whether pairs may have been left out for want of room, and not as undefined."""
        return len(self.pairs) >= room_for_pairs(len(self.columns), self.sampled)


@dataclass(frozen=True, eq=False)
class Profile:
    """The `profile` key of a model file."""

    outlines: tuple[Outline, ...] = ()  # of a fit's shard, or of a combined model's latest ones
    scores: ScoreRecord | None = None


def room_for_pairs(n_columns: int, n_rows: int) -> int:
    """Return how many correlations an outline may list: all, for up to 14 columns."""
    return min(5 * n_columns + 22, n_columns * n_rows // 30)


def name_hash(name: str) -> str:
    """Return enough to recognise a column's name, but too little to recover it."""
    return xxhash.xxh3_64_hexdigest(ascii(column_key(name)).encode())[:4]
