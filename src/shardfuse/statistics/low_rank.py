"""Groups whose covariances are a few principal components, and a remainder that they share.

On wide data a full covariance for each group would leave room for hardly any groups. The
remainder takes no room: it follows from the component that the groups add up to.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardfuse.statistics.groups import group_summer, ratio
from shardfuse.statistics.linalg import diagonal, outer, square_root
from shardfuse.statistics.moments import FullMoments, Moments
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array

NOISE = 10  # the factor by which a group's remainder in one column may differ by chance


@dataclass(frozen=True)
class Factors:
    """A covariance is loadings' loadings + the remainder, with its variances times `scales`."""

    loadings: Array  # (n_groups, rank, n_columns)
    scales: Array  # (n_groups, n_columns)

    @staticmethod
    def n_stored(n_columns: int, rank: int) -> int:
        """Return the numbers that one group takes, with its mean."""
        return n_columns * (2 + min(rank, n_columns))


@dataclass(frozen=True)
class LowRankGroups(Statistics):
    """Statistics that also have a short form. Whatever is derived from them is plain again."""

    parents: Array  # (n_groups,): the component of each group
    factors: tuple[Factors | None, ...]  # for each block that has covariances

    @classmethod
    def approximating(
        cls, groups: Statistics, parents: Array, components: Statistics, ranks: Array
    ) -> "LowRankGroups":
        """Keep each group's mean and `ranks` principal components, and each component's total."""
        factors = [
            _factorised(own, parents, whole, ranks) if own.joint else None
            for own, whole in zip(groups.blocks, components.blocks, strict=True)
        ]
        return cls.expanded(groups, parents, factors, components)

    @classmethod
    def expanded(
        cls,
        groups: Statistics,
        parents: Array,
        factors: Sequence[Factors | None],
        components: Statistics,
    ) -> "LowRankGroups":
        """Rebuild the covariances. Of a block that has `factors`, only the means are used."""
        blocks = (
            own if short is None else _expanded(own, short, parents, whole)
            for own, short, whole in zip(groups.blocks, factors, components.blocks, strict=True)
        )
        return cls(groups.effective_n, tuple(blocks), parents, tuple(factors))

    def divides(self, components: Statistics | None) -> bool:
        """Say whether these are still the components that the groups add up to."""
        totals = np.bincount(self.parents, self.weight)
        if components is None or len(components) != len(totals):
            return False
        return np.allclose(totals, components.weight, rtol=1e-4, atol=0)


def _factorised(
    groups: FullMoments, parents: Array, components: FullMoments, ranks: Array
) -> Factors:
    """Take principal components in units of the parent's standard deviations."""
    std = np.sqrt(np.maximum(components.variance[parents], 0))[:, None, :]
    values, axes = np.linalg.eigh(ratio(ratio(groups.covariance, std), std.mT))
    order = np.arange(min(max(ranks.max(), 1), std.shape[2]))
    lengths = np.sqrt(np.maximum(values[:, -1 - order], 0)) * (order < ranks[:, None])
    loadings = (axes[:, :, -1 - order] * lengths[:, None]).mT * std * (groups.variance > 0)[:, None]

    add = group_summer(parents)
    share = (groups.weight / add(groups.weight)[parents])[:, None]
    remainder = np.maximum(groups.variance - (loadings**2).sum(1), 0)
    scales = ratio(remainder, add(share * remainder)[parents])
    # One scale for all columns keeps the remainder's thin directions thin. Only a column in which
    # the groups clearly differ, as when one of them is a heap, gets scales of its own.
    common = np.median(scales, axis=1, keepdims=True)
    common = ratio(common, add(share * common)[parents])
    differs = add(1.0 * ((scales * NOISE <= common) | (scales >= NOISE * common)))[parents] > 0
    return Factors(np.ascontiguousarray(loadings), np.where(differs, scales, common))


def _expanded(
    groups: Moments, factors: Factors, parents: Array, components: FullMoments
) -> FullMoments:
    leading = factors.loadings.mT @ factors.loadings
    kept = FullMoments(groups.weight, groups.observed, groups.mean, leading)
    remainder = components.covariance - kept.merge(parents).covariance
    root = square_root(remainder)  # suppression can leave it slightly indefinite
    unit = ratio(np.sqrt(np.maximum(diagonal(remainder), 0)), np.linalg.norm(root, axis=2))
    remainder = root @ root.mT * outer(unit)
    return replace(kept, covariance=leading + remainder[parents] * outer(np.sqrt(factors.scales)))
