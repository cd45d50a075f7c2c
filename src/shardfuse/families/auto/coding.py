"""How `auto` codes one column: as a state and, for most numbers, a normal score.

A column's states are its labels or its piled-up values, then OTHER, then MISSING. For labels OTHER
is the pool. For numbers it is any value that is no pile, and the normal score then says which.
"""

from dataclasses import dataclass, field

import numpy as np

from shardfuse.families.auto.histogram import Histogram, round_to
from shardfuse.table import Array

OTHER, MISSING = -2, -1  # positions among a column's states


@dataclass(frozen=True, eq=False)
class LabelCoding:
    named: tuple[str, ...] = ()

    has_scores = False

    @property
    def n_states(self) -> int:
        return len(self.named) + 2

    def states(self, x: Array) -> Array:
        """Return the state of each label's index."""
        other = len(self.named)
        return np.where(np.isnan(x), other + 1, np.where(x < 0, other, x)).astype(np.intp)

    def values(self, states: Array) -> Array:
        return np.where(states == self.n_states + MISSING, np.nan, states)


@dataclass(frozen=True, eq=False)
class NumberCoding:
    piles: Array = field(default_factory=lambda: np.zeros(0))  # ascending
    others: Histogram = field(default_factory=Histogram)

    @property
    def n_states(self) -> int:
        return len(self.piles) + 2

    @property
    def has_scores(self) -> bool:
        """Whether enough values are OTHER to be modelled. If not, they are only possible."""
        return self.others.total > 0

    @property
    def range(self) -> tuple[float, float]:
        """The least and the greatest value that can be drawn."""
        ends = [*self.piles, *(self.others.range if self.has_scores else ())]
        return min(ends, default=0.0), max(ends, default=0.0)

    @classmethod
    def of_piles(cls, piles: Array, decimals: int) -> "NumberCoding":
        """Return a coding in which any other value is less likely the farther out it is."""
        if not len(piles):
            return cls()
        edges = round_to(piles[[0, -1]] + [0, 10.0**-decimals], decimals)
        return cls(piles, Histogram(decimals, edges=edges, bin_counts=np.zeros(1)))

    def states(self, x: Array) -> Array:
        if not (self.has_scores or len(self.piles)):  # too few values were known to use any
            return np.ones(x.shape, dtype=np.intp)
        pile = self.others.find(x, self.piles)
        return np.where(pile < 0, len(self.piles) + np.isnan(x), pile)

    def as_listed(self, x: Array) -> Array:
        """Return rounded values as they would be drawn."""
        others = self.others
        return np.where(
            others.find(x, self.piles) < 0,
            others.as_listed(others.spaced(x), others.values),
            others.as_listed(x, self.piles),
        )

    def values(self, states: Array) -> Array:
        """Return each state's pile, or NaN."""
        return np.append(self.piles, [np.nan, np.nan])[states]

    def scores(self, x: Array, states: Array, place: Array | float = 0.5) -> Array:
        """Return the normal score at this `place` in each value's interval; NaN unless OTHER."""
        points = x + (place - 0.5) * self.others.step
        scores, other = np.full(x.shape, np.nan), states == len(self.piles)
        scores[other] = self.others.scores(points[other])
        return scores


Coding = LabelCoding | NumberCoding
