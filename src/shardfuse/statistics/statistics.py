"""Mergeable sufficient statistics. Every array has a leading component axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardfuse.table import Array


def ratio(top: Array, bottom: Array) -> Array:
    """Divide, with zero wherever there is nothing to divide by."""
    return top / np.where(bottom > 0, bottom, np.inf)


def renumber(groups: Array) -> Array:
    """Close the holes among group numbers."""
    return (np.cumsum(np.bincount(groups) > 0) - 1)[groups]


def _share(mass: Array, total: Array) -> Array:
    share = ratio(mass, total)
    return np.where(share > 1e-60, share, 0.0)  # see `Moments.mass`


def _adder(groups: Array) -> Callable[[Array], Array]:
    """Return what sums an array's first axis by group."""
    size = int(groups.max()) + 1
    if size > 64:
        order = np.argsort(groups, kind="stable")
        starts = groups[order].searchsorted(np.arange(size))
        return lambda values: np.add.reduceat(values[order], starts)
    member = (groups == np.arange(size)[:, None]).astype(np.float64)
    return lambda values: (member @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


@dataclass(frozen=True)
class Moments:
    """What one family keeps of its columns. Centred, since raw moments cancel."""

    weight: Array  # (K,)
    observed: Array  # (K, columns): the weight of rows that had no gap there
    mean: Array  # (K, features), a whole number of features per column, feature by feature
    spread: Array | None = None  # variances (K, features) or covariances (K, features, features)

    @property
    def joint(self) -> bool:
        """Whether gaps were filled with their expectations, rather than left out."""
        return self.spread is not None and self.spread.ndim == 3

    @property
    def mass(self) -> Array:
        """The weight behind each entry of `mean`."""
        if self.joint:
            return self.weight[:, None]
        # Never quite zero, so that values borrowed for an empty column still merge by weight.
        mass = np.maximum(self.observed, 1e-100 * self.weight[:, None])
        copies = self.mean.shape[1] // mass.shape[1]
        return mass if copies == 1 else np.concatenate([mass] * copies, axis=1)

    @property
    def variance(self) -> Array:
        assert self.spread is not None
        return self.spread.diagonal(axis1=1, axis2=2) if self.joint else self.spread

    @property
    def seen(self) -> Array:
        """The share of each component's weight in which each column was observed."""
        return np.minimum(ratio(self.observed, self.weight[:, None]), 1.0)

    def __getitem__(self, index: Array | slice) -> "Moments":
        return _each(lambda array: array[index], self)

    def __add__(self, other: "Moments") -> "Moments":
        """Merge component by component."""
        total = self.mass + other.mass
        mine, theirs = _share(self.mass, total), _share(other.mass, total)
        shift = other.mean - self.mean
        # Stepping from the heavier side keeps an empty side's mean out of the rounding.
        mean = np.where(mine >= theirs, self.mean + theirs * shift, other.mean - mine * shift)
        spread = None
        if self.spread is not None and other.spread is not None:
            shift = shift * np.sqrt(mine * theirs)
            if self.joint:
                mine, theirs = mine[..., None], theirs[..., None]
            spread = shift[:, :, None] * shift[:, None, :] if self.joint else shift**2
            spread += mine * self.spread
            spread += theirs * other.spread
        return Moments(self.weight + other.weight, self.observed + other.observed, mean, spread)

    def merge(self, groups: Array) -> "Moments":
        """Merge the components that share a group number. The numbers run from 0, with no holes."""
        add, mass = _adder(groups), self.mass
        share = _share(mass, add(mass)[groups])
        mean = add(share * self.mean)
        mean += add(share * (self.mean - mean[groups]))  # so that a constant stays exactly that
        shift = (self.mean - mean[groups]) * np.sqrt(share)
        if self.spread is None:
            spread = None
        elif self.joint:
            parts = shift[:, :, None] * shift[:, None, :]
            spread = add(np.add(parts, share[:, :, None] * self.spread, out=parts))
        else:
            spread = add(share * self.spread + shift**2)
        return Moments(add(self.weight), add(self.observed), mean, spread)

    def total(self) -> "Moments":
        return self.merge(np.zeros(len(self.weight), dtype=int))

    def blended(self, own: Array) -> "Moments":
        """Keep a share `own` (K, columns) of each column's moments; the rest is the total's."""
        if (own == 1).all():
            return self
        own = np.where(self.observed.any(0), own, 1.0)
        overall = self.total()[np.zeros(len(own), dtype=int)]
        mixed = replace(self, observed=own) + replace(overall, observed=1.0 - own)
        return replace(self, mean=mixed.mean, spread=mixed.spread)

    def scaled(self, factor: Array | float) -> "Moments":
        weight = self.weight * factor
        return replace(self, weight=weight, observed=(self.observed.T * factor).T)

    def beyond(self, earlier: "Moments", reach: float) -> "Moments":
        """Carry on along the line from `earlier`, by `reach` times the distance."""
        moved = _each(lambda now, then: now + reach * (now - then), self, earlier)
        weight = np.maximum(moved.weight, self.weight / 2)
        return replace(moved, weight=weight, observed=self.seen * weight[:, None])


def _each(change: Callable[..., Array], *parts: Moments) -> Moments:
    fields = zip(*((p.weight, p.observed, p.mean, p.spread) for p in parts), strict=True)
    return Moments(*(None if same[0] is None else change(*same) for same in fields))  # type: ignore[arg-type]


def stack_moments(parts: Sequence[Moments]) -> Moments:
    return _each(lambda *arrays: np.concatenate(arrays), *parts)


@dataclass(frozen=True)
class Statistics:
    """The moments of each factor of a product, and the lines of data behind each component."""

    lines: Array  # (K,): equal to `weight` unless rows have weights
    blocks: tuple[Moments, ...]

    @property
    def weight(self) -> Array:
        return self.blocks[0].weight

    @property
    def evidence(self) -> Array:
        """Rows behind each component: weights count as copies, but small ones hide no line."""
        return self.weight * max(1.0, self.lines.sum() / self.weight.sum())

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: Array | slice) -> "Statistics":
        return Statistics(self.lines[index], tuple(block[index] for block in self.blocks))

    def __add__(self, other: "Statistics") -> "Statistics":
        """Merge component by component."""
        pairs = zip(self.blocks, other.blocks, strict=True)
        return Statistics(self.lines + other.lines, tuple(a + b for a, b in pairs))

    def merge(self, groups: Array) -> "Statistics":
        """Merge the components that share a group number, in the order of those numbers."""
        groups = renumber(groups)
        blocks = tuple(block.merge(groups) for block in self.blocks)
        return Statistics(np.bincount(groups, self.lines), blocks)

    def total(self) -> "Statistics":
        return self.merge(np.zeros(len(self), dtype=int))

    def scaled(self, factor: Array | float) -> "Statistics":
        """Multiply the weights; the lines stay what they were."""
        return Statistics(self.lines, tuple(block.scaled(factor) for block in self.blocks))

    def beyond(self, earlier: "Statistics", reach: float) -> "Statistics":
        pairs = zip(self.blocks, earlier.blocks, strict=True)
        return Statistics(self.lines, tuple(now.beyond(then, reach) for now, then in pairs))


def members(groups: Array) -> list[Array]:
    """Return the positions that hold each group number, in the order of those numbers."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)


def stack(parts: Sequence[Statistics]) -> Statistics:
    """Put the components of all parts side by side."""
    blocks = zip(*(part.blocks for part in parts), strict=True)
    lines = np.concatenate([part.lines for part in parts])
    return Statistics(lines, tuple(stack_moments(same) for same in blocks))
