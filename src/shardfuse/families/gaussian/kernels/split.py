"""A kernel that sends only the incomplete rows down the slower path."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfuse.families.kernel import Kernel, Parameters, Terms
from shardfuse.statistics.moments import Moments
from shardfuse.table import Array


@dataclass(frozen=True)
class Sums:
    """Each kernel's own sums, or None if it has had no rows."""

    parts: tuple[Any, ...]

    def __add__(self, other: "Sums") -> "Sums":
        pairs = zip(self.parts, other.parts, strict=True)
        return Sums(tuple(a if b is None else b if a is None else a + b for a, b in pairs))


class SplitKernel(Kernel):
    def __init__(self, complete: Kernel, incomplete: Kernel, share: float) -> None:
        """`share` of the rows are expected to be incomplete."""
        self.kernels, self.share = (complete, incomplete), share
        self.width = int(complete.stored * (1 - share) + incomplete.stored * share) + 4
        self._suited: dict[Kernel, Kernel] = {complete: self}

    def suited_to(self, n_components: int) -> Kernel:
        complete = self.kernels[0].suited_to(n_components)
        return self._suited.setdefault(complete, SplitKernel(complete, self.kernels[1], self.share))

    def chunk_rows(self, n_components: int) -> int:
        complete, incomplete = (kernel.chunk_rows(n_components) for kernel in self.kernels)
        return min(complete, int(incomplete / max(self.share, 0.1)))

    def encode(self, x: Array) -> tuple[list[Array], list[Any], Array]:
        incomplete = np.isnan(x.sum(0))
        rows = [np.flatnonzero(~incomplete), np.flatnonzero(incomplete)]
        parts = zip(self.kernels, rows, strict=True)
        chunks = [k.encode(x.T.take(some, axis=0).T) if len(some) else None for k, some in parts]
        back = np.empty(len(incomplete), dtype=np.intp)
        back[np.concatenate(rows)] = np.arange(len(incomplete))
        return rows, chunks, back

    def expand(self, encoded: Any) -> tuple[list[Array], list[Any], Array]:
        rows, chunks, back = encoded
        parts = zip(self.kernels, chunks, strict=True)
        return rows, [None if chunk is None else k.expand(chunk) for k, chunk in parts], back

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        both = tuple(kernel.prepare(parameters, offset) for kernel in self.kernels)
        return Terms(max(terms.error_bound for terms in both), both)

    def log_density(self, terms: Terms, chunk: Any) -> tuple[Array, Any]:
        parts = zip(self.kernels, terms.arrays, chunk[1], strict=True)
        results = [(None, None) if x is None else k.log_density(own, x) for k, own, x in parts]
        densities, reused = zip(*results, strict=True)
        joined = np.concatenate([part for part in densities if part is not None], axis=1)
        return joined.take(chunk[2], axis=1), reused

    def accumulate(self, chunk: Any, resp: Array, reused: Any) -> Sums:
        parts = zip(self.kernels, *chunk[:2], reused or (None, None), strict=True)
        return Sums(
            tuple(
                None if part is None else k.accumulate(part, resp.take(some, axis=1), more)
                for k, some, part, more in parts
            )
        )

    def moments(self, sums: Sums) -> Moments:
        parts = zip(self.kernels, sums.parts, strict=True)
        first, *rest = (kernel.moments(own) for kernel, own in parts if own is not None)
        return sum(rest, first)

    def error_bound(self, moments: Any, resolution: Array) -> float:
        return max(kernel.error_bound(moments, resolution) for kernel in self.kernels)

    def rounding_error(self, terms: Terms, sums: Sums) -> float:
        own = sums.parts[0]
        return 0.0 if own is None else self.kernels[0].rounding_error(terms.arrays[0], own)
