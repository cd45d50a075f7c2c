"""Small interfaces for what only some families can do, or do in their own way.

Code outside `families` asks `isinstance(factor, Capability)`, and never which family it has.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np

from shardfuse.families.base import Family, OwnMoments
from shardfuse.families.kernel import Parameters
from shardfuse.statistics.groups import ratio
from shardfuse.table import Array


class Labelled(ABC):
    """A family whose parameters are indexed by the labels that a shard happened to hold."""

    @abstractmethod
    def union(self, others: Sequence[Self]) -> Self:
        """Return the family over the labels of this one and of all the others."""


class MixedColumns(ABC):
    """A family over columns of different kinds, which it chooses to suit the rows."""

    @property
    @abstractmethod
    def labels(self) -> dict[str, tuple[str, ...]]:
        """The labels of each column that holds some."""

    @property
    @abstractmethod
    def whole_ranges(self) -> dict[str, tuple[float, float]]:
        """The least and the greatest value of each column of whole numbers."""

    @abstractmethod
    def label_weights(self, moments: OwnMoments) -> dict[str, Array]:
        """Return the weight of each of `labels` in all components together."""


class Periodic(ABC):
    """A family of values that wrap around."""

    period: float

    @abstractmethod
    def wrap(self, x: Array) -> Array:
        """Bring values into the one turn that the family reports them in."""


class Embedded(ABC):
    """A family for which Euclidean distance between raw values is a poor guide to clusters."""

    @abstractmethod
    def embed(self, x: Array) -> Array:
        """Return (n_coordinates, n_rows), in which nearby rows are likely to share a component."""


class MomentMatching(ABC):
    """A family that can draw rows whose weighted moments are those of given components."""

    @property
    @abstractmethod
    def min_draws(self) -> int:
        """The fewest rows with which the moments can be matched."""

    @abstractmethod
    def matched_draws(
        self, moments: OwnMoments, weights: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return (K, n, n_columns) rows, and their weights.

        `weights` is (K, n), and sums to 1 for each component. A family may tilt it.
        """


class OwnAverage(ABC):
    """A family whose parameters cannot simply be averaged entry by entry."""

    @abstractmethod
    def average(self, stacked: Parameters, shares: Array) -> Parameters:
        """Average (n_models, K, ...) parameters over the models, with (n_models, K) shares."""


class ProfileLikelihood(ABC):
    """A family that can find its maximised likelihood without finding the parameters."""

    @abstractmethod
    def max_loglik(self, moments: OwnMoments, resolution: Array) -> Array:
        """Return each component's mean log-density under a fit to that component alone."""


class Shrinkable(ABC):
    """A family with so many parameters that few rows overfit it."""

    @abstractmethod
    def shrink(self, moments: OwnMoments, effective_n: Array) -> OwnMoments:
        """Return moments whose maximum-likelihood estimate predicts new rows better."""

    @abstractmethod
    def independent(self) -> Family:
        """Return the family in which the same columns are independent."""

    @abstractmethod
    def has_mle(self, observed_share: Array, n_samples: float) -> bool:
        """Say whether so many rows, with this share of each column, bound the likelihood."""


class LeaveOneOut(ABC):
    """A family in which a small component fits its own rows so well that EM never moves it."""

    @property
    @abstractmethod
    def min_samples(self) -> int:
        """The number of rows that one component can fit exactly."""

    @abstractmethod
    def smooth(self, moments: OwnMoments, effective_n: Array) -> tuple[OwnMoments, Array]:
        """Add pseudo-rows that keep each component from being singular, and count them."""

    @abstractmethod
    def leave_out(self, log_densities: Array, log_peak: Array, share: Array) -> Array:
        """Return the (K, n_rows) log-densities under components fitted without each row.

        `share` is the part of each component that each row was, and `log_peak` is (K,).
        """


def embed(family: Family, x: Array) -> Array:
    """Return the coordinates in which to cluster rows of `family`."""
    x = family.transform(x)
    return family.embed(x) if isinstance(family, Embedded) else x


def weighted_average(stacked: Parameters, shares: Array) -> Parameters:
    """Average (n_models, K, ...) parameters entry by entry, with (n_models, K) shares."""
    shares = ratio(shares, shares.sum(0))
    return {name: np.einsum("mk,mk...->k...", shares, values) for name, values in stacked.items()}
