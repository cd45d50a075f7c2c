"""A finite mixture distribution."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import xxhash

from shardfuse.families.kernel import Parameters, select_components
from shardfuse.families.product import Product
from shardfuse.limits import MAX_MAGNITUDE
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import BLOCK_CELLS, Array

Size = int | Literal["auto"]


@dataclass(frozen=True, eq=False)
class Mixture:
    """Weighted components of one family. A plain distribution is a mixture of one."""

    family: Product
    weights: Array  # (K,)
    parameters: Parameters  # each (K, ...)

    @staticmethod
    def estimate(family: Product, statistics: Statistics) -> "Mixture":
        """Return the maximum-likelihood mixture for these statistics: the M-step."""
        weights = statistics.weight / statistics.weight.sum()
        return Mixture(family, weights, family.estimate(statistics))

    @property
    def columns(self) -> tuple[str, ...]:
        return self.family.columns

    @property
    def components(self) -> int:
        return len(self.weights)

    def copies(self, index: Array) -> "Mixture":
        """Return these components, perhaps repeated. Each keeps its weight, unnormalised."""
        return Mixture(self.family, self.weights[index], select_components(self.parameters, index))

    def digest(self) -> str:
        """Identify the distribution, to tell whether two fits began from the same one."""
        hasher = xxhash.xxh3_128(repr([factor.spec for factor in self.family.factors]).encode())
        for array in (self.weights, *(self.parameters[key] for key in sorted(self.parameters))):
            hasher.update(np.ascontiguousarray(array).data)
        return hasher.hexdigest()

    def draw(
        self, count: int, rng: np.random.Generator, missing: Array | None = None
    ) -> Iterator[Array]:
        """Yield `count` independent rows, a block at a time. Labels are their indices.

        `missing` marks the (K, n_columns) cells that are left as NaN.
        """
        size = max(4 * BLOCK_CELLS // len(self.columns), 16 * self.components)
        for start in range(0, count, size):
            counts = rng.multinomial(min(size, count - start), self.weights / self.weights.sum())
            drawn = [self.family.sample(self.parameters, k, n, rng) for k, n in enumerate(counts)]
            for k in () if missing is None else np.flatnonzero(missing.any(1)):
                drawn[k][:, missing[k]] = np.nan  # type: ignore[index]
            rows = np.concatenate(drawn).take(rng.permutation(counts.sum()), axis=0)
            yield np.clip(rows, -MAX_MAGNITUDE, MAX_MAGNITUDE, out=rows)
