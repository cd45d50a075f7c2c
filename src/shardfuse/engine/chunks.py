"""Cutting a table into cache-sized chunks, and keeping their encodings between passes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from shardfuse.families.base import Family
from shardfuse.families.kernel import Kernel, KernelSpec, Precision, even_slices
from shardfuse.families.product import Product
from shardfuse.table import Array, Table

CACHE_BYTES = 50 * 2**20  # of encoded chunks
TYPICAL_ROWS = 512  # from which kernels take their centres and scales
MIN_THREADED_WORK = 3e6  # a shorter pass is not worth cutting in two


def work_per_pass(family: Product, n_rows: int, n_components: int) -> float:
    """Return roughly the number of multiplications in one E-step."""
    return n_rows * n_components * (family.stored_numbers / 2 + 30)


@dataclass(frozen=True)
class ChunkPlan:
    """The kernels and chunks of a pass in one precision."""

    precision: Precision
    n_components: int
    kernels: list[Kernel]  # one for each factor
    spans: list[slice]
    cached_rows: int  # chunks that end by this row stay in `cache`
    cache: dict[int, list[Any]] = field(default_factory=dict)


class Chunker:
    def __init__(self, table: Table, family: Product, has_missing: Array, cache_bytes: int) -> None:
        self._table, self._family, self._has_missing = table, family, has_missing
        self._cache_bytes = cache_bytes
        self._kernels: dict[tuple[Precision, bool], list[Kernel]] = {}
        self._plans: dict[Precision, ChunkPlan] = {}

    def parts(self, span: slice) -> Iterator[tuple[Family, Array]]:
        """Yield each factor with its transformed part of these rows."""
        return ((f, f.transform(x)) for f, x in self._family.parts(self._table.rows(span)))

    def plan(
        self, precision: Precision, n_components: int, cache: bool, scores_only: bool = False
    ) -> ChunkPlan:
        """Return the last plan if it still suits, so that its cache is used, or else a new one."""
        kernels = [k.suited_to(n_components) for k in self._kernels_for(precision, scores_only)]
        last = self._plans.get(precision)
        if last and (last.kernels, last.n_components) == (kernels, n_components):
            return last  # as in every EM step but the first, which spares sizing the chunks
        count = -(-len(self._table) // _shared_chunk_rows(kernels, n_components))
        if work_per_pass(self._family, len(self._table), n_components) > MIN_THREADED_WORK:
            count += count % 2
        if last and last.kernels == kernels and count / 2 < len(last.spans) <= 2 * count:
            return last
        row_bytes = sum(k.stored for k in kernels) * np.dtype(precision.dtype).itemsize
        # Passes that need more precision are mostly a few among many that do not.
        room = self._cache_bytes // (1 if self._plans.keys() <= {precision} else 4)
        spans = even_slices(len(self._table), count)
        plan = ChunkPlan(precision, n_components, kernels, spans, cache * room // row_bytes)
        if cache:
            self._plans[precision] = plan
        return plan

    def chunks(self, plan: ChunkPlan, span: slice) -> list[Any]:
        """Return these rows as each of the plan's kernels takes them."""
        encoded = plan.cache.get(span.start)
        if encoded is None:
            parts = zip(plan.kernels, self.parts(span), strict=True)
            encoded = [kernel.encode(x) for kernel, (_, x) in parts]
            if span.stop <= plan.cached_rows:
                plan.cache[span.start] = encoded
        return [kernel.expand(chunk) for kernel, chunk in zip(plan.kernels, encoded, strict=True)]

    @cached_property
    def _typical(self) -> list[tuple[Family, Array]]:
        return list(self.parts(slice(None, None, max(1, len(self._table) // TYPICAL_ROWS))))

    def _kernels_for(self, precision: Precision, scores_only: bool) -> list[Kernel]:
        if (precision, scores_only) not in self._kernels:
            only_factor = len(self._family.factors) == 1
            self._kernels[precision, scores_only] = [
                factor.kernel(
                    KernelSpec(
                        x,
                        len(self._table),
                        precision,
                        bool(self._has_missing[at].any()),
                        only_factor,
                        scores_only,
                    )
                )
                for (factor, x), at in zip(self._typical, self._family.positions, strict=True)
            ]
        return self._kernels[precision, scores_only]


def _shared_chunk_rows(kernels: list[Kernel], n_components: int) -> int:
    """Return one chunk length for all kernels: the shortest, or less if memory calls for it."""
    sizes = [kernel.chunk_rows(n_components) for kernel in kernels]
    return min(*sizes, max(512, int(8 / sum(1 / size for size in sizes))))
