"""The sufficient statistics of a whole mixture."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfuse.statistics.groups import ratio, renumber
from shardfuse.statistics.moments import stack_moments
from shardfuse.table import Array


@dataclass(frozen=True)
class Statistics:
    """Each component's effective sample size, and its moments for each factor of a product."""

    # (K,): Kish's (sum of weights)^2 / (sum of squared weights). Without weights it is `weight`.
    effective_n: Array
    blocks: tuple[Any, ...]  # each factor's own type of `Moments`

    @property
    def weight(self) -> Array:
        return self.blocks[0].weight

    @property
    def is_weighted(self) -> bool:
        """Whether the effective sample sizes differ from the weights."""
        return not np.allclose(self.effective_n, self.weight, rtol=1e-10, atol=0)

    @property
    def has_missing(self) -> bool:
        return any((block.observed_share < 1 - 1e-9).any() for block in self.blocks)

    @property
    def n_samples(self) -> float:
        """The effective sample size of all components together."""
        return float(self._merged_n(np.zeros(len(self), dtype=int))[0])

    def __len__(self) -> int:
        return len(self.effective_n)

    def __getitem__(self, index: Array | slice) -> "Statistics":
        return Statistics(self.effective_n[index], tuple(block[index] for block in self.blocks))

    def __add__(self, other: "Statistics") -> "Statistics":
        """Merge each component with the other's component of the same index."""
        total = self.weight + other.weight
        inverse = sum(ratio(ratio(s.weight, total) ** 2, s.effective_n) for s in (self, other))
        pairs = zip(self.blocks, other.blocks, strict=True)
        return Statistics(ratio(total > 0, np.asarray(inverse)), tuple(a + b for a, b in pairs))

    def merge(self, groups: Array) -> "Statistics":
        """Merge the components that share a group number, in the order of those numbers."""
        groups = renumber(groups)
        return Statistics(self._merged_n(groups), tuple(b.merge(groups) for b in self.blocks))

    def total(self) -> "Statistics":
        """Merge all components into one."""
        return self.merge(np.zeros(len(self), dtype=int))

    def scaled(self, factor: Array | float) -> "Statistics":
        """Multiply the weights, which leaves the effective sample sizes as they are."""
        return self.with_blocks(block.scaled(factor) for block in self.blocks)

    def extrapolate(self, earlier: "Statistics", factor: float) -> "Statistics":
        """Return self + factor * (self - earlier)."""
        pairs = zip(self.blocks, earlier.blocks, strict=True)
        return self.with_blocks(now.extrapolate(then, factor) for now, then in pairs)

    def with_blocks(self, blocks: Iterable[Any]) -> "Statistics":
        return Statistics(self.effective_n, tuple(blocks))

    def _merged_n(self, groups: Array) -> Array:
        share = ratio(self.weight, np.bincount(groups, self.weight)[groups])
        inverse = np.bincount(groups, ratio(share**2, self.effective_n))
        return ratio(np.ones(len(inverse)), inverse)


def stack(parts: Sequence[Statistics]) -> Statistics:
    """Concatenate the components of all parts."""
    blocks = zip(*(part.blocks for part in parts), strict=True)
    effective_n = np.concatenate([part.effective_n for part in parts])
    return Statistics(effective_n, tuple(map(stack_moments, blocks)))
