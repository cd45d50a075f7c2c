"""One pass over a table, with the E-step and the M-step fused chunk by chunk."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, reduce
from operator import add
from typing import Any

import numpy as np

from shardfuse.families.kernel import (
    IMPOSSIBLE,
    Job,
    Kernel,
    Precision,
    Terms,
    even_slices,
    shared_chunk_rows,
)
from shardfuse.families.product import Product
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.reduction import SCARCE
from shardfuse.parallel.threads import in_threads
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array, Table

CACHE_BYTES = 50 * 2**20  # encoded chunks kept from one pass to the next
FRAME_ROWS = 512
TASKS = 32  # fixed, so that sums are added in the same order on any number of cores
WORTH_THREADS = 3e6


@dataclass(frozen=True)
class Step:
    """What one pass yields."""

    statistics: Statistics
    loglik: float  # mean per unit of weight, less the base measure


@dataclass
class Layout:
    """A table cut into chunks for one precision."""

    precision: Precision
    components: int
    kernels: list[Kernel]
    spans: list[slice]
    kept: dict[int, list[Any]] = field(default_factory=dict)
    room: int = 0  # chunks that start before this row are kept


_ones = lru_cache(np.ones)  # shared between chunks and threads, so never written to


def normalise(densities: Array) -> Array:
    """Turn joint log-densities into posteriors, in place, and return each row's log-density."""
    if len(densities) == 1:
        totals = densities[0].copy()
        densities[...] = 1
        return totals
    peak = np.maximum.reduce(densities)
    densities -= peak
    # Denormal numbers would slow the matrix products that follow many times over.
    least = -60 if densities.dtype == np.float32 else -600
    if not np.minimum.reduce(densities, None) > least:
        np.maximum(densities, np.full_like(peak, least), out=densities)
    np.exp(densities, out=densities)
    totals = _ones(len(densities), densities.dtype) @ densities
    densities *= np.reciprocal(totals)
    return np.log(totals, out=totals) + peak


class Sweep:
    """Runs passes over one table, in the cheapest precision that is safe for each."""

    def __init__(self, table: Table, family: Product, gaps: Array) -> None:
        """`gaps` marks the columns that have any."""
        self.table, self.family, self.gaps = table, family, gaps
        self.cache_bytes = CACHE_BYTES
        self._kernels: dict[tuple[Precision, bool], list[Kernel]] = {}
        self._layouts: dict[Precision, Layout] = {}
        self._usual = Precision.SINGLE

    def __len__(self) -> int:
        return len(self.table)

    def of(self, table: Table) -> "Sweep":
        """Return a sweep over other rows of the same kind."""
        other = Sweep(table, self.family, self.gaps)
        other.cache_bytes = self.cache_bytes // 3  # several samples are alive at once
        return other

    def work(self, components: int) -> float:
        """Roughly the multiplications in one pass."""
        return len(self) * components * (self.family.stored_numbers() / 2 + 30)

    def scarce(self, components: int) -> bool:
        return len(self) < SCARCE * components * self.family.scarcity()

    @cached_property
    def weight(self) -> float:
        weights = self.table.weights
        return float(len(self) if weights is None else np.sum(weights, dtype=np.float64))

    @cached_property
    def base(self) -> float:
        """The mean log base measure, which `Step.loglik` leaves out."""

        def total(span: slice) -> float:
            return self._weighted(self._log_base(span), span)

        if self._log_base(slice(1)) is None:
            return 0.0
        return sum(in_threads(total, list(self.table.spans()))) / self.weight

    def step(
        self,
        mixture: Mixture,
        single: bool = False,
        again: bool = True,
        groups: Array | None = None,
    ) -> Step:
        """Take the E-step and gather statistics.

        `again` says that more passes will follow. With `groups`, each row goes to the component
        named there, and the mixture only fills its gaps.
        """
        least = self._quickest if single else Precision.DOUBLE
        while True:
            layout, terms = self._prepare(mixture, least, again)

            def visit(span: slice, layout: Layout = layout, terms: Any = terms) -> list[Any]:
                chunks = self._chunks(layout, span)
                shares, reused = self._log_densities(layout, terms, chunks)
                loglik = self._weighted(normalise(shares), span)
                if groups is not None:
                    shares[...] = groups[span] == np.arange(len(shares))[:, None]
                return [loglik, *self._accumulate(layout, chunks, shares, reused, span)]

            loglik, lines, *sums = self._add_up(layout, visit)
            statistics, needed = self._statistics(layout, lines, sums)
            if needed <= layout.precision:
                loglik += sum(map(lambda k, t, s: k.rounding(t, s), layout.kernels, terms, sums))
                return Step(statistics, loglik / self.weight)
            least = Precision(layout.precision + 1)

    def summarize(self, groups: Array | None = None, single: bool = False) -> Statistics:
        """Gather statistics for all rows as one, or by group numbers, or by (K, rows) shares."""
        plain = groups is None and self.table.weights is None
        groups = np.broadcast_to(1.0, (1, len(self))) if groups is None else groups
        size = len(groups) if groups.ndim == 2 else int(groups.max()) + 1
        precision = self._quickest if single else Precision.CAREFUL
        while True:
            layout = self._lay_out(precision, size, keep=single)

            def visit(span: slice, layout: Layout = layout) -> list[Any]:
                if plain:
                    parts = zip(layout.kernels, self._parts(span), strict=True)
                    return [0, *(kernel.accumulate_all(x) for kernel, (_, x) in parts)]
                chunks = self._chunks(layout, span)
                members = groups[..., span]
                shares = members if members.ndim == 2 else members == np.arange(size)[:, None]
                shares = shares.astype(layout.precision.dtype)
                return self._accumulate(layout, chunks, shares, [None] * len(chunks), span)

            lines, *sums = self._add_up(layout, visit)
            statistics, needed = self._statistics(layout, lines, sums)
            if needed <= precision:
                return statistics
            precision = Precision(precision + 1)

    def posteriors(
        self, mixture: Mixture, use: Callable[[Array, Array, slice], Any], single: bool = False
    ) -> Iterator[Any]:
        """Yield `use(log-densities, posteriors (K, rows), span)` for each chunk, in order."""
        least = self._quickest if single else Precision.DOUBLE
        layout, terms = self._prepare(mixture, least, again=False, scores_only=not single)

        @np.errstate(all="ignore")
        def visit(span: slice) -> Any:
            shares, _ = self._log_densities(layout, terms, self._chunks(layout, span))
            densities = normalise(shares)
            if not single and (base := self._log_base(span)) is not None:
                densities += base
            densities[~(densities > IMPOSSIBLE)] = -np.inf
            return use(densities, shares, span)

        return in_threads(visit, layout.spans)

    def joint(self, mixture: Mixture, own: Array | None) -> Array:
        """Return all (K, rows) joint log-densities, each row left out of the share it `own`s."""
        layout, terms = self._prepare(mixture, self._quickest, again=True)

        @np.errstate(all="ignore")
        def visit(span: slice) -> Array:
            part = None if own is None else own[:, span]
            return self._log_densities(layout, terms, self._chunks(layout, span), part)[0]

        return np.concatenate(list(in_threads(visit, layout.spans)), axis=1)

    def loglik(self, mixture: Mixture) -> float:
        """The mean log-density of the rows, in full and in double precision."""
        totals = self.posteriors(mixture, lambda rows, _, span: self._weighted(rows, span))
        return sum(totals) / self.weight

    def rough_densities(self, mixture: Mixture) -> Array:
        """Each row's log-density, less the base measure, well enough to rank the rows."""
        return np.concatenate(list(self.posteriors(mixture, lambda rows, *_: rows, single=True)))

    def assign(self, mixture: Mixture) -> Array:
        """Return each row's likeliest component."""
        parts = self.posteriors(mixture, lambda _, shares, __: shares.argmax(0), single=True)
        return np.concatenate(list(parts))

    @cached_property
    def _quickest(self) -> Precision:
        weights = self.table.weights
        in_range = weights is None or (weights.min() > 1e-9 and weights.max() < 1e12)
        return Precision.SINGLE if in_range else Precision.DOUBLE

    @cached_property
    def _samples(self) -> list[tuple[Any, Array]]:
        return list(self._parts(slice(None, None, max(1, len(self) // FRAME_ROWS))))

    def _parts(self, index: slice) -> Iterator[tuple[Any, Array]]:
        return ((f, f.transform(x)) for f, x in self.family.parts(self.table.rows(index)))

    def _log_base(self, span: slice) -> Any:
        parts = [base for f, x in self._parts(span) if (base := f.log_base(x)) is not None]
        return reduce(add, parts) if parts else None

    def _weighted(self, values: Array, span: slice) -> float:
        if self.table.weights is None:
            return float(np.add.reduce(values, dtype=np.float64))
        return float(values @ self.table.row_weights(span))

    def _kernels_for(self, precision: Precision, scores_only: bool) -> list[Kernel]:
        if (precision, scores_only) not in self._kernels:
            gappy = (bool(self.gaps[place].any()) for place in self.family.places)
            alone = len(self.family.factors) == 1
            self._kernels[precision, scores_only] = [
                factor.kernel(Job(sample, precision, gaps, len(self), alone, scores_only))
                for (factor, sample), gaps in zip(self._samples, gappy, strict=True)
            ]
        return self._kernels[precision, scores_only]

    def _lay_out(
        self, precision: Precision, components: int, keep: bool, scores_only: bool = False
    ) -> Layout:
        kernels = [k.suited_to(components) for k in self._kernels_for(precision, scores_only)]
        last = self._layouts.get(precision)
        if last and (last.kernels, last.components) == (kernels, components):
            return last  # as in every EM step but the first, which spares sizing the chunks
        count = -(-len(self) // shared_chunk_rows(kernels, components))
        if self.work(components) > WORTH_THREADS:
            count += count % 2
        if last and last.kernels == kernels and count / 2 < len(last.spans) <= 2 * count:
            return last
        spans = even_slices(len(self), count)
        layout = Layout(precision, components, kernels, spans)
        if keep:
            row_bytes = sum(k.stored for k in kernels) * np.dtype(precision.dtype).itemsize
            # Passes that need more precision are mostly a few among many that do not.
            share = 1 if self._layouts.keys() <= {precision} else 4
            layout.room, self._layouts[precision] = self.cache_bytes // share // row_bytes, layout
        return layout

    @np.errstate(all="ignore")
    def _prepare(
        self, mixture: Mixture, least: Precision, again: bool, scores_only: bool = False
    ) -> tuple[Layout, list[Terms]]:
        precision = max(least, min(self._usual, Precision.DOUBLE))
        log_weights = np.maximum(np.log(mixture.weights), -1e30)
        while True:
            layout = self._lay_out(precision, mixture.components, again, scores_only)
            terms = [
                kernel.prepare(factor.for_kernel(own), log_weights * (index == 0))
                for index, (kernel, (factor, own)) in enumerate(
                    zip(layout.kernels, self.family.each(mixture.parameters), strict=True)
                )
            ]
            needed = max(Precision.safe_for(term.risk) for term in terms)
            if precision is Precision.CAREFUL:
                return layout, terms
            self._usual = needed
            if needed <= precision:
                return layout, terms
            precision = needed

    def _chunks(self, layout: Layout, span: slice) -> list[Any]:
        chunks = layout.kept.get(span.start)
        if chunks is None:
            parts = zip(layout.kernels, self._parts(span), strict=True)
            chunks = [kernel.encode(x) for kernel, (_, x) in parts]
            if span.stop <= layout.room:
                layout.kept[span.start] = chunks
        return [kernel.expand(c) for kernel, c in zip(layout.kernels, chunks, strict=True)]

    def _accumulate(
        self, layout: Layout, chunks: list[Any], shares: Array, reused: list[Any], span: slice
    ) -> list[Any]:
        sums: list[Any] = [0]
        if (weights := self.table.row_weights(span)) is not None:
            sums[0] = shares.sum(1, dtype=np.float64)
            shares *= weights.astype(shares.dtype)
        for index, kernel in enumerate(layout.kernels):
            sums.append(kernel.accumulate(chunks[index], shares, reused[index]))
        return sums

    @np.errstate(all="ignore")  # an overflow shows in the statistics, and the pass is redone
    def _add_up(self, layout: Layout, visit: Callable[[slice], list[Any]]) -> list[Any]:
        def plus(first: list[Any], second: list[Any]) -> list[Any]:
            return list(map(add, first, second))

        def task(spans: list[slice]) -> list[Any]:
            return reduce(plus, map(visit, spans))

        if (size := -(-len(layout.spans) // TASKS)) == 1:  # wrapping each would only add calls
            return reduce(plus, in_threads(visit, layout.spans))
        tasks = [layout.spans[start : start + size] for start in range(0, len(layout.spans), size)]
        return reduce(plus, in_threads(task, tasks))

    @np.errstate(all="ignore")
    def _statistics(
        self, layout: Layout, lines: Any, sums: list[Any]
    ) -> tuple[Statistics, Precision]:
        """Also return the precision that these statistics turn out to have needed."""
        blocks = tuple(kernel.moments(s) for kernel, s in zip(layout.kernels, sums, strict=True))
        statistics = Statistics(blocks[0].weight if self.table.weights is None else lines, blocks)
        parts = zip(layout.kernels, self.family.blocks(statistics), strict=True)
        risks = [
            k.risk(m, step) if np.isfinite(m.mean).all() else np.inf for k, (_, m, step) in parts
        ]
        return statistics, max(map(Precision.safe_for, risks))

    def _log_densities(
        self, layout: Layout, terms: list[Terms], chunks: list[Any], own: Array | None = None
    ) -> tuple[Array, list[Any]]:
        total, reused = None, []
        parts = zip(self.family.factors, layout.kernels, terms, chunks, strict=True)
        for factor, kernel, term, chunk in parts:
            densities, more = kernel.log_density(term, chunk)
            if own is not None and term.peak is not None:
                densities = factor.leave_out(densities, term.peak, own)
            total = densities if total is None else np.add(total, densities, out=total)
            reused.append(more)
        assert total is not None
        return total, reused
