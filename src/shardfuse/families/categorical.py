"""A column of labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.base import PROBABILITY, Domain
from shardfuse.families.capabilities import Embedded, Labelled
from shardfuse.families.counts import check_shares, to_shares
from shardfuse.families.kernel import Kernel, KernelSpec, Parameters, rows_in_cache
from shardfuse.families.natural import NaturalFamily, NaturalKernel, safe_log
from shardfuse.limits import MAX_CATEGORIES
from shardfuse.table import Array, label_codes

DENSE_LABELS = 48  # with more, a row of indicators costs more than an index


@dataclass(frozen=True)
class Categorical(NaturalFamily, Labelled, Embedded):
    """p(label i) = probability[i].

    The empty label, if listed, stands for all that are not. Rows hold the index into `labels`, or
    -1 for a label that is not listed and has no such pool.
    """

    labels: tuple[str, ...] = field(default=(), kw_only=True)

    name = "categorical"
    support = Domain("the labels that the model has seen", 0)
    domains: ClassVar = {"probability": PROBABILITY}
    labelled = True
    typical = 0.0

    def bind(self, columns: Sequence[str], labels: Mapping[str, Sequence[str]]) -> list[Self]:
        # An empty column still needs an entry to be a distribution, so it gets a pool.
        return [
            replace(self, columns=(column,), labels=tuple(labels.get(column) or [""]))
            for column in columns
        ]

    @property
    def axis(self) -> tuple[str, ...]:
        return self.labels

    def union(self, others: Sequence[Self]) -> Self:
        labels = set(self.labels).union(*(other.labels for other in others))
        if len(labels) > MAX_CATEGORIES:
            raise ShardfuseError(
                f"column {self.columns[0]!r} has {len(labels):,} labels in all, past the limit of "
                f"{MAX_CATEGORIES:,}; fit again with --exclude"
            )
        return self.bind(self.columns, {self.columns[0]: sorted(labels, key=lambda s: (not s, s))})[
            0
        ]

    def features(self, x: Array) -> tuple[Array, ...]:
        return (x == np.arange(len(self.labels))[:, None],)

    def feature_sums(self, x: Array) -> tuple[Array, ...]:
        return (np.bincount(x[0].astype(np.intp), minlength=len(self.labels)),)

    def kernel(self, spec: KernelSpec) -> Kernel:
        dense = len(self.labels) <= DENSE_LABELS
        return (LabelKernel if dense else SparseKernel)(self, spec.precision, spec.has_missing)

    def natural(self, parameters: Parameters) -> tuple[Array, Array]:
        chance = parameters["probability"]
        return safe_log(chance), np.zeros((len(chance), 1))

    def mean_features(self, parameters: Parameters) -> Array:
        return parameters["probability"]

    def solve(self, mean: Array, resolution: Array | None) -> Parameters:
        return {"probability": to_shares(np.maximum(mean, 0), resolution)}

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        chance = one["probability"]
        return rng.choice(len(chance), (count, 1), p=chance / chance.sum())

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        """Return the likeliest label's index, and the chance of any other."""
        chance = parameters["probability"]
        return chance.argmax(1)[:, None].astype(float), 1 - chance.max(1, keepdims=True)

    def free_parameters(self, n_components: int) -> int:
        return n_components * (len(self.labels) - 1)

    def validate(self, parameters: Parameters) -> None:
        super().validate(parameters)
        check_shares(parameters)

    def embed(self, x: Array) -> Array:
        counts = np.bincount(x[~np.isnan(x)].astype(np.intp), minlength=1)
        common = np.argsort(-counts, kind="stable")[:DENSE_LABELS, None]
        return np.where(np.isnan(x), np.nan, x == common)


class LabelKernel(NaturalKernel):
    """Keeps a row's label as one small number, from 1, with 0 for a missing value."""

    @property
    def stored(self) -> int:
        return 1

    def encode(self, x: Array) -> Array:
        return (label_codes(x) + 1).astype(np.int16)

    def expand(self, encoded: Array) -> tuple[Any, Array | None]:
        observed = (encoded > 0).astype(self.dtype) if self.has_missing else None
        return self.indicators(encoded), observed

    def indicators(self, codes: Array) -> Any:
        features = (codes == np.arange(self.width, dtype=np.int16)[:, None]).astype(self.dtype)
        features[0] = 1
        return features


class SparseKernel(LabelKernel):
    """Holds the indicators of many labels as a sparse matrix."""

    def chunk_rows(self, n_components: int) -> int:
        return rows_in_cache(8 + 2 * n_components)

    def indicators(self, codes: Array) -> Any:
        from scipy.sparse import csc_array

        count = codes.shape[1]
        index = np.column_stack([np.zeros(count, np.int32), codes[0]])
        values = np.column_stack([np.ones(count, self.dtype), codes[0] > 0])
        entries = (values.ravel(), index.ravel(), np.arange(0, 2 * count + 1, 2, dtype=np.int32))
        return csc_array(entries, (self.width, count))

    def log_density(self, terms: Any, chunk: Any) -> tuple[Array, None]:
        return np.ascontiguousarray(super().log_density(terms, chunk)[0]), None
