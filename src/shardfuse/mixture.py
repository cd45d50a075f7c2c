"""A mixture, and a mixture together with what is known about the rows behind it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import xxhash

from shardfuse.families.kernel import Parameters
from shardfuse.families.product import Product
from shardfuse.statistics import Statistics
from shardfuse.table import BLOCK_CELLS, Array

Size = int | Literal["auto"]


@dataclass(frozen=True, eq=False)
class Mixture:
    """A plain distribution is a mixture of one component."""

    family: Product
    weights: Array  # (K,)
    parameters: Parameters  # each (K, ...)

    @staticmethod
    def estimate(family: Product, statistics: Statistics) -> "Mixture":
        weights = statistics.weight / statistics.weight.sum()
        return Mixture(family, weights, family.estimate(statistics))

    @property
    def columns(self) -> tuple[str, ...]:
        return self.family.columns

    @property
    def components(self) -> int:
        return len(self.weights)

    def digest(self) -> str:
        """Identify the distribution, to tell whether two fits began from the same one."""
        hasher = xxhash.xxh3_128(repr([factor.spec for factor in self.family.factors]).encode())
        for array in (self.weights, *(self.parameters[key] for key in sorted(self.parameters))):
            hasher.update(np.ascontiguousarray(array).data)
        return hasher.hexdigest()

    def draw(self, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """Yield `count` independent rows, a block at a time. Labels are their indices."""
        size = max(4 * BLOCK_CELLS // len(self.columns), 16 * self.components)
        for start in range(0, count, size):
            counts = rng.multinomial(min(size, count - start), self.weights / self.weights.sum())
            drawn = (self.family.sample(self.parameters, k, n, rng) for k, n in enumerate(counts))
            yield np.concatenate(list(drawn)).take(rng.permutation(counts.sum()), axis=0)


@dataclass(frozen=True, order=True)
class Shard:
    name: str
    fingerprint: str

    @classmethod
    def of(cls, name: str | None, fingerprint: str) -> "Shard":
        """Shards without a name must not share one, or one would pass for another's old version."""
        return cls(name or f"unnamed-{fingerprint[:8]}", fingerprint)


@dataclass(frozen=True)
class Record:
    """How a model came about."""

    method: str = "written"  # or fit, refine, sklearn, or a method of combine
    asked: Size | None = None  # the number of components that was asked for
    loglik: float | None = None  # mean nats per training row
    iterations: int | None = None
    converged: bool | None = None
    updated: bool = False  # built by --update, so its history may exist nowhere else
    start: str | None = None  # digest of the model that this is exactly one EM step from
    slots: tuple[int, ...] | None = None  # which of that model's components these are
    unnamed_width: int | None = None  # columns in the shard, if it had no names; 0 if unclear


@dataclass(frozen=True, eq=False)
class Fitted(Mixture):
    """All that a model file holds."""

    rows: float = 1.0  # total weight
    shards: tuple[Shard, ...] = ()
    statistics: Statistics | None = None  # of each component, with no floor or shrinkage
    detail: Statistics | None = None  # the same rows in more, smaller groups
    record: Record = field(default_factory=Record)

    def own_statistics(self) -> Statistics:
        """The stored statistics or, for a model without, what its parameters imply."""
        if self.statistics is not None:
            return self.statistics
        return self.family.expect(self.parameters, np.maximum(self.weights, 1e-30) * self.rows)

    def finest_statistics(self) -> Statistics:
        return self.own_statistics() if self.detail is None else self.detail

    def unseen(self) -> Array:
        """Mark the columns that were empty in every shard: the model knows nothing of them."""
        if self.statistics is None:
            return np.zeros(len(self.columns), dtype=bool)
        return self.family.observed(self.statistics).sum(0) == 0
