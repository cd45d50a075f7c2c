"""The E-step for correlated Gaussian columns, with rows grouped by the values that they lack.

Rows with a common pattern are complete rows of the marginal Gaussians, so they take the fast
kernels, and their missing moments are imputed once for each pass. Only the other rows take the
slower path that conditions row by row.
"""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from shardfuse.families.gaussian.kernels.missing import MissingKernel
from shardfuse.families.gaussian.kernels.two_pass import TwoPassFullKernel
from shardfuse.families.gaussian.kernels.whitening import WhiteningKernel
from shardfuse.families.kernel import Kernel, KernelSpec, Parameters, Precision, Terms
from shardfuse.statistics.imputation import blend_with_total, completed
from shardfuse.statistics.linalg import outer
from shardfuse.statistics.moments import FullMoments
from shardfuse.table import Array, missing_patterns

# A pattern's own kernel must repay its calls, in rows x components, in each pass and each chunk.
MIN_PAIRS = 6000
MIN_SHARE = 0.02
ROWS_PER_COLUMN = 3  # of a pattern, to repay factorising its covariances


def complete_kernel(spec: KernelSpec) -> Kernel:
    two_pass = spec.precision is Precision.TWO_PASS
    return TwoPassFullKernel(len(spec.sample)) if two_pass else WhiteningKernel(spec)


@dataclass(frozen=True)
class Sums:
    """Each kernel's own sums, or None if it has had no rows; and what imputes missing values."""

    parts: tuple[Any, ...]
    parameters: Parameters | None

    def __add__(self, other: "Sums") -> "Sums":
        pairs = zip(self.parts, other.parts, strict=True)
        parts = tuple(a if b is None else b if a is None else a + b for a, b in pairs)
        return Sums(parts, self.parameters)


class PatternKernel(Kernel):
    """A kernel for each of some (n_patterns, n_columns) masks of missing values, and the rest."""

    def __init__(self, masks: Array, kernels: list[Kernel], shares: Array) -> None:
        """The last of `kernels`, and of the `shares` of the rows, is for all other patterns."""
        self.masks, self.kernels, self.shares = masks, kernels, shares
        self.width = int(shares @ [kernel.stored for kernel in kernels]) + 4

    def chunk_rows(self, n_components: int) -> int:
        lengths = [kernel.chunk_rows(n_components) for kernel in self.kernels]
        return int(min(2 * max(lengths), *(lengths / np.maximum(self.shares, 0.1))))

    def encode(self, x: Array) -> tuple[list[Array], list[Any], Array]:
        missing = np.isnan(x)
        signs = np.where(self.masks, np.float32(1), np.float32(-1))
        matches = signs @ missing == self.masks.sum(1, keepdims=True)
        rows = [*map(np.flatnonzero, matches), np.flatnonzero(~matches.any(0))]
        parts = zip(self.kernels, rows, [*~self.masks, slice(None)], strict=True)
        chunks = [
            kernel.encode(x.T.take(some, axis=0).T[columns]) if len(some) else None
            for kernel, some, columns in parts
        ]
        back = np.empty(x.shape[1], dtype=np.intp)
        back[np.concatenate(rows)] = np.arange(len(back))
        return rows, chunks, back

    def expand(self, encoded: Any) -> tuple[list[Array], list[Any], Array]:
        rows, chunks, back = encoded
        parts = zip(self.kernels, chunks, strict=True)
        return rows, [None if chunk is None else k.expand(chunk) for k, chunk in parts], back

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        mean, covariance = parameters["mean"], parameters["covariance"]
        marginals = [
            {"mean": mean[:, seen], "covariance": covariance[:, seen][:, :, seen]}
            for seen in ~self.masks
        ]
        pairs = zip(self.kernels, [*marginals, parameters], strict=True)
        each = [kernel.prepare(own, offset) for kernel, own in pairs]
        return Terms(max(terms.error_bound for terms in each), (each, parameters))

    def log_density(self, terms: Terms, chunk: Any) -> tuple[Array, Any]:
        parts = zip(self.kernels, terms.arrays[0], chunk[1], strict=True)
        results = [(None, None) if x is None else k.log_density(own, x) for k, own, x in parts]
        densities, reused = zip(*results, strict=True)
        joined = np.concatenate([part for part in densities if part is not None], axis=1)
        return joined.take(chunk[2], axis=1), (reused, terms.arrays[1])

    def accumulate(self, chunk: Any, resp: Array, reused: Any) -> Sums:
        each, parameters = reused or ([None] * len(self.kernels), None)
        sums = (
            None if part is None else kernel.accumulate(part, resp.take(some, axis=1), more)
            for kernel, some, part, more in zip(self.kernels, *chunk[:2], each, strict=True)
        )
        return Sums(tuple(sums), parameters)

    def moments(self, sums: Sums) -> FullMoments:
        masks = [*self.masks, np.zeros(self.masks.shape[1], dtype=bool)]
        parts = [
            (_with_columns(kernel.moments(own), mask), mask)
            for kernel, own, mask in zip(self.kernels, sums.parts, masks, strict=True)
            if own is not None
        ]
        gaussians = sums.parameters or _independent([moments for moments, _ in parts])
        filler = gaussians["mean"], gaussians["covariance"], np.zeros(len(masks[0]))
        return reduce(add, (completed(moments, mask, *filler) for moments, mask in parts))

    def error_bound(self, moments: FullMoments, resolution: Array) -> float:
        return max(
            kernel.error_bound(_marginal(moments, seen), resolution[seen])
            for kernel, seen in zip(self.kernels, [*~self.masks, slice(None)], strict=True)
        )

    def rounding_error(self, terms: Terms, sums: Sums) -> float:
        parts = zip(self.kernels, terms.arrays[0], sums.parts, strict=True)
        return sum(k.rounding_error(own, total) for k, own, total in parts if total is not None)


class IncompleteKernel(MissingKernel):
    """Gives a kernel of their own to the patterns that are common enough to repay one."""

    def __init__(self, spec: KernelSpec) -> None:
        super().__init__(spec)
        missing = np.isnan(spec.sample).T
        _, pattern = missing_patterns(missing)
        _, first, counts = np.unique(pattern, return_index=True, return_counts=True)
        shares = counts / len(missing)
        common = (shares >= MIN_SHARE) & ~missing[first].all(1)
        common &= shares * spec.n_rows >= ROWS_PER_COLUMN * len(spec.sample)
        self._masks, self._shares = missing[first[common]], shares[common]
        self._pairs = self._shares * spec.n_rows
        self._complete = [
            complete_kernel(replace(spec, sample=spec.sample[seen][:, ~missing[:, seen].any(1)]))
            for seen in ~self._masks
        ]
        self._suited: dict[tuple[Kernel, ...], Kernel] = {(): self}

    def suited_to(self, n_components: int) -> Kernel:
        chosen = np.flatnonzero(self._pairs * n_components >= MIN_PAIRS)
        kernels = tuple(self._complete[index].suited_to(n_components) for index in chosen)
        if kernels not in self._suited:
            shares = np.append(self._shares[chosen], 1 - self._shares[chosen].sum())
            self._suited[kernels] = PatternKernel(self._masks[chosen], [*kernels, self], shares)
        return self._suited[kernels]


def _with_columns(moments: Any, missing: Array) -> FullMoments:
    """Insert the `missing` columns, unobserved and with moments of zero."""
    observed, mean = np.zeros((2, len(moments.weight), len(missing)))
    covariance = np.zeros((*mean.shape, len(missing)))
    observed[:, ~missing], mean[:, ~missing] = moments.observed, moments.mean
    covariance[:, outer(~missing)] = moments.covariance.reshape(len(mean), -1)
    return FullMoments(moments.weight, observed, mean, covariance)


def _marginal(moments: FullMoments, columns: Array | slice) -> Any:
    return moments.by_column().reorder(columns, lambda features: features[:, columns])


def _independent(parts: list[FullMoments]) -> Parameters:
    """With no parameters yet, a missing value gets its column's own mean and variance."""
    columns = reduce(add, (moments.by_column() for moments in parts))
    columns = blend_with_total(columns, columns.observed > 0)
    variances = columns.variance[:, :, None] * np.eye(columns.mean.shape[1])
    return {"mean": columns.mean, "covariance": variances}
