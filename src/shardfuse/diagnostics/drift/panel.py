"""The outlines of several shards as arrays, with one row for each shard."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardfuse.mixture.profile import STATISTICS, Outline
from shardfuse.table import Array, column_key


@dataclass(frozen=True)
class Listed:
    """Values that a shard lists only if they are large, such as the shares of labels."""

    keys: list[tuple[int, int]] | list[tuple[int, str]]  # a column, and another or a label
    values: Array  # (n_shards, n_keys), NaN if not listed
    bounds: Array  # the same shape: the most that a value can be if it is not listed


class Panel:
    """A history, followed by the shards to judge. Its columns are those of the history."""

    def __init__(self, past: Sequence[Outline], new: Sequence[Outline]) -> None:
        self.outlines, self.n_past = [*past, *new], len(past)
        layouts = dict.fromkeys(outline.columns for outline in reversed(past))
        self._positions: dict[str, int] = {}
        self.columns: list[str] = []
        for name in (name for layout in layouts for name in layout):
            if self._positions.setdefault(column_key(name), len(self.columns)) == len(self.columns):
                self.columns.append(name)
        places = {
            layout: np.array([self._position(name) for name in layout])
            for layout in {outline.columns for outline in self.outlines}
        }
        self._places = [places[outline.columns] for outline in self.outlines]
        table = np.full((len(STATISTICS), len(self.outlines), len(self.columns) + 1), np.nan)
        for row, (outline, at) in enumerate(zip(self.outlines, self._places, strict=True)):
            table[:, row, at] = [outline.statistics[key] for key in STATISTICS]
        self.statistics = dict(zip(STATISTICS, table[..., :-1], strict=True))
        self.sampled = self.each("sampled")
        self.n_values = self.sampled * (1 - self.statistics["missing"])  # NaN without the column

    def _position(self, name: str) -> int:
        return self._positions.get(column_key(name), -1)

    def each(self, field: str) -> Array:
        """Return a number of every outline, as (n_shards, 1)."""
        return np.array([[getattr(outline, field)] for outline in self.outlines], dtype=float)

    @cached_property
    def label_counts(self) -> list[dict[tuple[int, str], int]]:
        return [
            {
                (position, label): count
                for name, counts in outline.labels.items()
                if (position := self._position(name)) >= 0
                for label, count in counts.items()
            }
            for outline in self.outlines
        ]

    @cached_property
    def label_bounds(self) -> Array:
        """The most share that an unlisted label can have, (n_shards, n_columns); NaN if numeric."""
        bounds = np.full((len(self.outlines), len(self.columns) + 1), np.nan)
        for row, outline in enumerate(self.outlines):
            for name, counts in outline.labels.items():
                at = self._position(name)
                if (n := self.n_values[row, at]) >= 1:
                    rest = max(round(n) - sum(counts.values()), 0)
                    bounds[row, at] = min([rest, *counts.values()]) / n
        return bounds[:, :-1]

    def labels(self) -> Listed:
        """Return the shares of the labels that most of the history lists."""
        times = Counter(key for counts in self.label_counts[: self.n_past] for key in counts)
        holders = np.count_nonzero(~np.isnan(self.label_bounds[: self.n_past]), axis=0)
        keys = sorted(key for key, count in times.items() if 2 * count > holders[key[0]])
        columns = [column for column, _ in keys]
        counts = np.array([[own.get(key, np.nan) for key in keys] for own in self.label_counts])
        shares = np.minimum(counts / np.maximum(self.n_values[:, columns], 1e-9), 1)
        return Listed(keys, shares, self.label_bounds[:, columns])

    def correlations(self) -> Listed:
        """Return the correlations of the pairs that most of the history lists."""
        width, codes = len(self.columns), []
        for outline, at in zip(self.outlines, self._places, strict=True):
            first, second = np.sort(at[np.array(np.divmod(outline.pairs, len(at)))], axis=0)
            codes.append(np.where(first < 0, -1, first * width + second))
        pairs, times = np.unique(np.concatenate(codes[: self.n_past]), return_counts=True)
        present = ~np.isnan(self.n_values[: self.n_past])
        holders = (present[:, pairs // width] & present[:, pairs % width]).sum(0)
        pairs = pairs[(pairs >= 0) & (2 * times > holders)]
        values, bounds = np.full((2, len(self.outlines), len(pairs)), np.nan)
        for row, (outline, own) in enumerate(zip(self.outlines, codes, strict=True)):
            _, here, there = np.intersect1d(pairs, own, return_indices=True)
            values[row, here] = outline.correlations[there]
            if outline.has_weaker_pairs:
                bounds[row] = np.abs(outline.correlations).min(initial=1)
        return Listed([divmod(pair, width) for pair in pairs.tolist()], values, bounds)
