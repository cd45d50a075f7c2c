"""Counting the rows whose labels a model does not list."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from shardfuse.errors import warn
from shardfuse.io.tables.cells import listed
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.labels import POOL
from shardfuse.table import Table, label_codes


@dataclass(frozen=True)
class Unlisted:
    """Such rows in one table or several. These counts add up."""

    lines: int = 0
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # by column and label

    @classmethod
    def of(cls, model: Fitted, table: Table) -> "Unlisted":
        """Count them in a table that has the model's columns, in its order."""
        found, counts = np.zeros(len(table), dtype=bool), Counter[tuple[str, str]]()
        named = model.family.labels
        for index in np.flatnonzero(~model.unseen()) if named else ():
            name, labels = model.columns[index], table.labels.get(table.columns[index], ())
            known = set(named.get(name, ()))
            if not (is_new := np.array([*(s not in known for s in labels), False])).any():
                continue
            codes = np.concatenate([label_codes(table.rows(s)[:, index]) for s in table.spans()])
            found |= is_new[codes]
            new, times = np.unique(codes[is_new[codes]], return_counts=True)
            counts.update(
                {(name, labels[code]): int(n) for code, n in zip(new, times, strict=True)}
            )
        return cls(int(found.sum()), counts)

    def __add__(self, other: "Unlisted") -> "Unlisted":
        return Unlisted(self.lines + other.lines, self.counts + other.counts)

    def warn(self, name: str, model: Fitted) -> None:
        """Name the labels. Where rare ones were pooled, a few more of them are no news."""
        for column, counts in self.by_column().items():
            pooled = POOL in model.family.labels[column] and model.disclosure
            if new := [s for s, n in counts.items() if not pooled or n >= pooled.min_rows]:
                warn(f"{name} does not list the label(s) {listed(new)} in column {column!r}")

    def by_column(self) -> dict[str, dict[str, int]]:
        """Return each column's labels and their counts, commonest first."""
        columns: dict[str, dict[str, int]] = {}
        for (name, label), count in sorted(self.counts.items(), key=lambda c: (-c[1], c[0])):
            columns.setdefault(name, {})[label] = count
        return columns
