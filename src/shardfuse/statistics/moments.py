"""The three types of sufficient statistic: means, diagonal moments and full moments.

Every array has a leading axis of K components. Second moments are central, since raw ones cancel
in floating point, and they merge by the pairwise formulas of Chan, Golub and LeVeque.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar, Protocol, Self, TypeVar

import numpy as np

from shardfuse.statistics.groups import group_summer, ratio
from shardfuse.statistics.linalg import outer
from shardfuse.table import Array

SomeMoments = TypeVar("SomeMoments", bound="Moments")


class ArrayReader(Protocol):
    """Returns the stored array of one key, after checking its shape and its least value."""

    def __call__(self, key: str, shape: tuple[int, ...], least: float = ...) -> Array: ...


def _share(mass: Array, total: Array) -> Array:
    share = ratio(mass, total)
    return np.where(share > 1e-60, share, 0.0)  # see `Moments.mass`


@dataclass(frozen=True)
class Moments:
    """Weighted means of a family's features, each over the rows in which it was observed."""

    weight: Array  # (K,)
    observed: Array  # (K, n_columns): the weight of the rows that have a value in each column
    mean: Array  # (K, n_features): a whole number of features per column, feature by feature

    joint: ClassVar[bool] = False  # columns are correlated, so missing values must be imputed

    @classmethod
    def complete(cls, weight: Array, n_columns: int, *moments: Array) -> Self:
        """Return the moments of rows that have no missing value."""
        return cls(weight, np.repeat(weight[:, None], n_columns, axis=1), *moments)

    @property
    def mass(self) -> Array:
        """The weight behind each entry of `mean`."""
        # Never quite zero, so that moments imputed for an empty column still merge by weight.
        mass = np.maximum(self.observed, 1e-100 * self.weight[:, None])
        copies = self.mean.shape[1] // mass.shape[1]
        return mass if copies == 1 else np.concatenate([mass] * copies, axis=1)

    @property
    def observed_share(self) -> Array:
        """The share of each component's weight in which each column was observed."""
        return np.minimum(ratio(self.observed, self.weight[:, None]), 1.0)

    def __getitem__(self, index: Array | slice) -> Self:
        return _fieldwise(lambda array: array[index], self)

    def __add__(self, other: Self) -> Self:
        """Merge each component with the other's component of the same index."""
        total = self.mass + other.mass
        mine, theirs = _share(self.mass, total), _share(other.mass, total)
        shift = other.mean - self.mean
        # Stepping from the heavier side keeps an empty side's mean out of the rounding.
        mean = np.where(mine >= theirs, self.mean + theirs * shift, other.mean - mine * shift)
        second = self._second_of_pair(other, mine, theirs, shift)
        return type(self)(self.weight + other.weight, self.observed + other.observed, mean, *second)

    def merge(self, groups: Array) -> Self:
        """Merge the components that share a group number. No number up to the last is unused."""
        add, mass = group_summer(groups), self.mass
        share = _share(mass, add(mass)[groups])
        mean = add(share * self.mean)
        mean += add(share * (self.mean - mean[groups]))  # so that a constant stays exactly that
        second = map(add, self._second_about(mean[groups], share))
        return type(self)(add(self.weight), add(self.observed), mean, *second)

    def total(self) -> Self:
        """Merge all components into one."""
        return self.merge(np.zeros(len(self.weight), dtype=int))

    def scaled(self, factor: Array | float) -> Self:
        """Multiply each component's weight by `factor`."""
        return replace(self, weight=self.weight * factor, observed=(self.observed.T * factor).T)

    def extrapolate(self, earlier: Self, factor: float) -> Self:
        """Return self + factor * (self - earlier), with no weight under half of its own."""
        moved = _fieldwise(lambda now, then: now + factor * (now - then), self, earlier)
        weight = np.maximum(moved.weight, self.weight / 2)
        return replace(moved, weight=weight, observed=self.observed_share * weight[:, None])

    def reorder(self, columns: Array | slice, move: Callable[[Array], Array]) -> Self:
        """Take these `columns`; `move` rearranges an array of features to match them."""
        weight, observed, *moments = vars(self).values()
        return type(self)(weight, observed[:, columns], *map(move, moments))

    def by_column(self) -> "Moments":
        """Drop what relates one column to another, so that each merges by its observed weight."""
        return self

    def widened(self, variance: Array) -> Self:
        """Return the moments after adding independent noise of this variance to each feature."""
        return self

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays that a model file stores, less the weights."""
        return {"mean": self.mean}

    @classmethod
    def from_arrays(
        cls, weight: Array, observed: Array, n_features: int, read: ArrayReader
    ) -> Self:
        """Undo `to_arrays`."""
        return cls(weight, observed, read("mean", (len(weight), n_features)))

    @staticmethod
    def n_stored(n_features: int) -> int:
        """Count the numbers that `to_arrays` gives for one component."""
        return n_features

    def _second_of_pair(self, other: Self, mine: Array, theirs: Array, shift: Array) -> list[Array]:
        return []

    def _second_about(self, centre: Array, share: Array) -> list[Array]:
        """Return `share` of each component's second moments about `centre`."""
        return []


@dataclass(frozen=True)
class DiagonalMoments(Moments):
    """The mean and variance of each column, over the rows in which it was observed."""

    variance: Array  # (K, n_columns)

    def widened(self, variance: Array) -> Self:
        return replace(self, variance=self.variance + variance)

    def to_arrays(self) -> dict[str, Array]:
        return {"mean": self.mean, "spread": self.variance}

    @classmethod
    def from_arrays(
        cls, weight: Array, observed: Array, n_features: int, read: ArrayReader
    ) -> Self:
        shape = (len(weight), n_features)
        return cls(weight, observed, read("mean", shape), read("spread", shape, least=0))

    @staticmethod
    def n_stored(n_features: int) -> int:
        return 2 * n_features

    def _second_of_pair(self, other: Self, mine: Array, theirs: Array, shift: Array) -> list[Array]:
        between = (shift * np.sqrt(mine * theirs)) ** 2
        return [between + mine * self.variance + theirs * other.variance]

    def _second_about(self, centre: Array, share: Array) -> list[Array]:
        return [share * self.variance + ((self.mean - centre) * np.sqrt(share)) ** 2]


@dataclass(frozen=True)
class FullMoments(Moments):
    """The mean vector and covariance matrix of all rows.

    Missing values enter by their conditional expectations, as in the E-step of EM.
    """

    covariance: Array  # (K, n_columns, n_columns)

    joint = True

    @property
    def mass(self) -> Array:
        return self.weight[:, None]

    @property
    def variance(self) -> Array:
        return self.covariance.diagonal(axis1=1, axis2=2)

    def by_column(self) -> DiagonalMoments:
        return DiagonalMoments(self.weight, self.observed, self.mean, self.variance)

    def widened(self, variance: Array) -> Self:
        return replace(self, covariance=self.covariance + np.diag(variance))

    def to_arrays(self) -> dict[str, Array]:
        lower = np.tril_indices(self.mean.shape[1])
        return {"mean": self.mean, "spread": self.covariance[:, *lower]}

    @classmethod
    def from_arrays(
        cls, weight: Array, observed: Array, n_features: int, read: ArrayReader
    ) -> Self:
        mean = read("mean", (len(weight), n_features))
        lower = read("spread", (len(weight), n_features * (n_features + 1) // 2))
        return cls(weight, observed, mean, lower.take(_triangle_index(n_features), axis=1))

    @staticmethod
    def n_stored(n_features: int) -> int:
        return n_features * (n_features + 3) // 2

    def _second_of_pair(self, other: Self, mine: Array, theirs: Array, shift: Array) -> list[Array]:
        covariance = outer(shift * np.sqrt(mine * theirs))
        covariance += mine[..., None] * self.covariance
        covariance += theirs[..., None] * other.covariance
        return [covariance]

    def _second_about(self, centre: Array, share: Array) -> list[Array]:
        second = outer((self.mean - centre) * np.sqrt(share))
        return [np.add(second, share[..., None] * self.covariance, out=second)]


def stack_moments(parts: Sequence[SomeMoments]) -> SomeMoments:
    """Concatenate the components of all parts."""
    return _fieldwise(lambda *arrays: np.concatenate(arrays), *parts)


def _fieldwise(change: Callable[..., Array], *parts: SomeMoments) -> SomeMoments:
    return type(parts[0])(*map(change, *(vars(part).values() for part in parts)))


@cache
def _triangle_index(size: int) -> Array:
    """Return where each entry of a symmetric matrix is in its lower triangle, row by row."""
    index = np.arange(size)
    row, column = np.maximum.outer(index, index), np.minimum.outer(index, index)
    return row * (row + 1) // 2 + column
