"""Many independent categorical columns as one factor, so that a pass treats them all at once."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from shardfuse.families.base import PROBABILITY, Domain, Family
from shardfuse.families.kernel import Kernel, KernelSpec, Parameters, Terms, rows_in_cache
from shardfuse.families.natural import safe_log
from shardfuse.statistics.groups import ratio
from shardfuse.statistics.imputation import impute_moments
from shardfuse.statistics.moments import Moments
from shardfuse.table import Array

DENSE_STATES = 16  # for each column; with more, lookups are quicker than a product of indicators


@dataclass(frozen=True)
class RowMeans(Moments):
    """Means of features that every row has, since being missing is one of its states."""

    @property
    def mass(self) -> Array:
        return self.weight[:, None]


@impute_moments.register
def _nothing_to_impute(moments: RowMeans, *_: object) -> RowMeans:
    return moments


@dataclass(frozen=True)
class States(Family):
    """Column j is in state i with `probability[starts[j] + i]`. No cell is NaN."""

    sizes: tuple[int, ...] = field(default=(), kw_only=True)

    name = "states"
    support = Domain("whole numbers from 0", 0, whole=True)
    domains: ClassVar = {"probability": PROBABILITY}

    @cached_property
    def starts(self) -> Array:
        return np.cumsum([0, *self.sizes[:-1]])

    @cached_property
    def spans(self) -> list[slice]:
        """Where each column's states are."""
        return [slice(a, a + n) for a, n in zip(self.starts.tolist(), self.sizes, strict=True)]

    @property
    def statistic(self) -> tuple[type[Moments], int]:
        return RowMeans, sum(self.sizes)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"probability": (sum(self.sizes),)}

    def free_parameters(self, n_components: int) -> int:
        return n_components * (sum(self.sizes) - len(self.sizes))

    def totals(self, amounts: Array) -> Array:
        """Sum (K, n_states) amounts within each column."""
        return np.add.reduceat(amounts, self.starts, axis=1)

    def normalised(self, amounts: Array) -> Array:
        return ratio(amounts, self.totals(amounts).repeat(self.sizes, axis=1))

    def kernel(self, spec: KernelSpec) -> Kernel:
        return StateKernel(self, spec.precision.dtype)

    def estimate(self, moments: Moments, resolution: Array | None = None) -> Parameters:
        least = 0 if resolution is None else 1e-30
        return {"probability": self.normalised(np.maximum(moments.mean, least))}

    def expect(self, parameters: Parameters, weight: Array) -> Moments:
        return RowMeans.complete(weight, len(self.columns), parameters["probability"])

    def expected_loglik(
        self, parameters: Parameters, moments: Moments, paired: bool = False
    ) -> Array:
        logs = safe_log(parameters["probability"])
        return np.vecdot(moments.mean, logs) if paired else moments.mean @ logs.T

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        return self.draw(one["probability"][None], np.zeros(count, dtype=int), rng).T

    def draw(self, chances: Array, component: Array, rng: np.random.Generator) -> Array:
        """Draw (n_columns, n) states, row i by `chances[component[i]]`."""
        # One running sum serves all components and columns, as each of them adds exactly 1.
        within = self.normalised(chances)
        blocks = component * len(self.sizes) + np.arange(len(self.sizes))[:, None]
        points = blocks + rng.uniform(1e-9, 1 - 1e-9, blocks.shape)
        return within.cumsum().searchsorted(points) % within.shape[1] - self.starts[:, None]

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        """Return the likeliest state, and the chance of any other."""
        chances = [parameters["probability"][:, span] for span in self.spans]
        likeliest = np.column_stack([own.argmax(1) for own in chances]).astype(float)
        return likeliest, 1 - np.column_stack([own.max(1) for own in chances])


class StateKernel(Kernel):
    """A chunk is each cell's position among all states, and then a matrix of their indicators."""

    def __init__(self, family: States, dtype: Any) -> None:
        self.family, self.dtype, self.width = family, dtype, sum(family.sizes)
        self.dense = self.width <= DENSE_STATES * len(family.sizes)

    @property
    def stored(self) -> int:
        return len(self.family.sizes)

    def chunk_rows(self, n_components: int) -> int:
        return rows_in_cache((self.width if self.dense else 4 * self.stored) + 2 * n_components)

    def encode(self, x: Array) -> Array:
        return np.ascontiguousarray(x.T + self.family.starts, np.int32)

    def expand(self, encoded: Array) -> Any:
        n_rows, n_columns = encoded.shape
        if self.dense:
            indicators = np.zeros(n_rows * self.width, self.dtype)
            indicators[encoded + self.width * np.arange(n_rows)[:, None]] = 1
            return indicators.reshape(n_rows, self.width)
        from scipy.sparse import csr_array

        starts = np.arange(0, encoded.size + 1, n_columns, dtype=np.int32)
        entries = np.ones(encoded.size, self.dtype), encoded.ravel(), starts
        return csr_array(entries, (n_rows, self.width))

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        logs = np.log(np.maximum(parameters["probability"], 1e-300))
        logs[:, self.family.spans[0]] += offset[:, None]
        return Terms(1.0, (np.asfortranarray(logs, self.dtype),))

    def log_density(self, terms: Terms, chunk: Any) -> tuple[Array, None]:
        return np.ascontiguousarray(terms.arrays[0] @ chunk.T), None

    def accumulate(self, chunk: Any, resp: Array, reused: None) -> Array:
        return (resp @ chunk).astype(np.float64)

    def moments(self, sums: Array) -> Moments:
        weight = sums[:, self.family.spans[0]].sum(1)
        return RowMeans.complete(weight, self.stored, self.family.normalised(sums))
