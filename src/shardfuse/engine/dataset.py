"""A table together with the family that models it, ready for passes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from shardfuse.engine.chunks import CACHE_BYTES, Chunker
from shardfuse.engine.precision import PrecisionPolicy
from shardfuse.families.base import Family
from shardfuse.families.product import Product
from shardfuse.parallel.threads import in_threads
from shardfuse.table import Array, Table


@dataclass(frozen=True, eq=False)
class Dataset:
    table: Table  # with labels coded as the family's are
    family: Product
    has_missing: Array  # (n_columns,)
    weights_are_counts: bool = False  # each row stands for that many identical observations
    observed_share: Array | float = 1.0  # of the rows, in each column; known only for a whole shard
    cache_bytes: int = CACHE_BYTES

    def __len__(self) -> int:
        return len(self.table)

    def with_table(self, table: Table) -> "Dataset":
        """Return a dataset of a sample. Several are alive at once, so each caches less."""
        return replace(self, table=table, cache_bytes=self.cache_bytes // 3)

    @cached_property
    def chunker(self) -> Chunker:
        return Chunker(self.table, self.family, self.has_missing, self.cache_bytes)

    @cached_property
    def precision(self) -> PrecisionPolicy:
        return PrecisionPolicy(self.table.weights)

    @cached_property
    def weight(self) -> float:
        """The total weight: the number of rows, unless they have weights."""
        weights = self.table.weights
        return float(len(self) if weights is None else np.sum(weights, dtype=np.float64))

    @cached_property
    def has_effective_n(self) -> bool:
        """Whether sample sizes differ from total weights, and so take Kish's formula."""
        return self.table.weights is not None and not self.weights_are_counts

    @cached_property
    def n_samples(self) -> float:
        """The effective sample size."""
        if not self.has_effective_n:
            return self.weight
        return 1 / sum(float(self.squared_shares(span).sum()) for span in self.table.spans())

    def squared_shares(self, span: slice) -> Array:
        """Return the square of each row's share of the total weight."""
        weights = self.table.row_weights(span)
        assert weights is not None
        return (weights / self.weight) ** 2

    def weighted_sum(self, values: Array, span: slice) -> float:
        """Sum one value for each row in `span`, by the rows' weights."""
        if self.table.weights is None:
            return float(np.add.reduce(values, dtype=np.float64))
        return float(values @ self.table.row_weights(span))

    def parts(self, span: slice) -> Iterator[tuple[Family, Array]]:
        """Yield each factor with its transformed part of these rows."""
        return self.chunker.parts(span)

    def log_base(self, span: slice) -> Array | None:
        """Return each row's log base measure, or None if it is 0 for this family."""
        terms = [base for f, x in self.parts(span) if (base := f.log_base(x)) is not None]
        return reduce(add, terms) if terms else None

    @cached_property
    def mean_log_base(self) -> float:
        """The term of the mean log-likelihood that EM leaves out, as no parameter touches it."""

        def total(span: slice) -> float:
            base = self.log_base(span)
            return 0.0 if base is None else self.weighted_sum(base, span)

        if self.log_base(slice(1)) is None:
            return 0.0
        return sum(in_threads(total, list(self.table.spans()))) / self.weight
