"""Passes over a dataset: the E-step, fused chunk by chunk with the sums that the M-step needs.

`single` allows float32 where its error bounds are safe. `cache` says that more passes will follow.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import add
from typing import Any, TypeVar

import numpy as np

from shardfuse.engine.chunks import ChunkPlan
from shardfuse.engine.dataset import Dataset
from shardfuse.families.capabilities import LeaveOneOut
from shardfuse.families.kernel import IMPOSSIBLE, Precision, Terms
from shardfuse.mixture.mixture import Mixture
from shardfuse.parallel.threads import in_threads
from shardfuse.statistics.groups import ratio
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array

Result = TypeVar("Result")

TASKS = 32  # fixed, so that sums are added in the same order on any number of cores

_ones = lru_cache(np.ones)  # shared between chunks and threads, so never written to


@dataclass(frozen=True)
class Expectation:
    """The result of an E-step."""

    statistics: Statistics
    loglik: float  # mean per unit of weight, less the base measure


def normalise(joint: Array) -> Array:
    """Turn (K, n) joint log-densities into responsibilities in place; return the log-densities."""
    if len(joint) == 1:
        totals = joint[0].copy()
        joint[...] = 1
        return totals
    peak = np.maximum.reduce(joint)
    joint -= peak
    # Denormal numbers would slow the matrix products that follow many times over.
    least = -60 if joint.dtype == np.float32 else -600
    if not np.minimum.reduce(joint, None) > least:
        np.maximum(joint, np.full_like(peak, least), out=joint)
    np.exp(joint, out=joint)
    totals = _ones(len(joint), joint.dtype) @ joint
    joint *= np.reciprocal(totals)
    return np.log(totals, out=totals) + peak


def e_step(
    data: Dataset,
    mixture: Mixture,
    single: bool = False,
    cache: bool = True,
    groups: Array | None = None,
    share_out: Callable[[Array, slice], Array] | None = None,
) -> Expectation:
    """Return the expected statistics of each component, and the mixture's log-likelihood.

    With `groups`, each row goes to the component named there, and the mixture only fills in its
    missing values. `share_out(joint, span)` takes the place of `normalise`.
    """

    def run(plan: ChunkPlan, terms: list[Terms]) -> list[Any]:
        def visit(span: slice) -> list[Any]:
            chunks = data.chunker.chunks(plan, span)
            resp, reused = _joint_densities(data, plan, terms, chunks)
            densities = normalise(resp) if share_out is None else share_out(resp, span)
            loglik = data.weighted_sum(densities, span)
            if groups is not None:
                resp[...] = groups[span] == np.arange(len(resp))[:, None]
            return [loglik, *_accumulate(data, plan, chunks, resp, reused, span)]

        return _add_up(plan, visit)

    lowest = data.precision.lowest(single)
    while True:
        plan, terms = _prepare(data, mixture, lowest, cache)
        loglik, squares, *sums = run(plan, terms)
        statistics, needed = _statistics(data, plan, squares, sums)
        if needed <= plan.precision:
            loglik += sum(map(lambda k, t, s: k.rounding_error(t, s), plan.kernels, terms, sums))
            return Expectation(statistics, loglik / data.weight)
        lowest = Precision(plan.precision + 1)


def summarise(data: Dataset, groups: Array | None = None, single: bool = False) -> Statistics:
    """Return the statistics of all rows, or by (n,) group numbers, or by (K, n) responsibilities.

    In correlated columns, missing values get only a crude imputation, from which EM can start.
    """
    plain = groups is None and data.table.weights is None
    given = np.broadcast_to(1.0, (1, len(data))) if groups is None else groups
    n_groups = len(given) if given.ndim == 2 else int(given.max()) + 1

    def run(plan: ChunkPlan) -> list[Any]:
        def visit(span: slice) -> list[Any]:
            if plain:
                parts = zip(plan.kernels, data.parts(span), strict=True)
                return [0, *(kernel.accumulate_all(x) for kernel, (_, x) in parts)]
            chunks, part = data.chunker.chunks(plan, span), given[..., span]
            resp = part if part.ndim == 2 else part == np.arange(n_groups)[:, None]
            resp = resp.astype(plan.precision.dtype)
            return _accumulate(data, plan, chunks, resp, [None] * len(chunks), span)

        return _add_up(plan, visit)

    precision = data.precision.lowest(True) if single else Precision.TWO_PASS
    while True:
        plan = data.chunker.plan(precision, n_groups, cache=single)
        squares, *sums = run(plan)
        statistics, needed = _statistics(data, plan, squares, sums)
        if needed <= precision:
            return statistics
        precision = Precision(precision + 1)


def map_posteriors(
    data: Dataset,
    mixture: Mixture,
    use: Callable[[Array, Array, slice], Result],
    single: bool = False,
) -> Iterator[Result]:
    """Yield `use(log-densities, responsibilities, span)` for each chunk, in order.

    With `single`, the log-densities leave out the base measure.
    """
    lowest = data.precision.lowest(single)
    plan, terms = _prepare(data, mixture, lowest, cache=False, scores_only=not single)

    @np.errstate(all="ignore")
    def visit(span: slice) -> Result:
        resp, _ = _joint_densities(data, plan, terms, data.chunker.chunks(plan, span))
        densities = normalise(resp)
        if not single and (base := data.log_base(span)) is not None:
            densities += base
        densities[~(densities > IMPOSSIBLE)] = -np.inf
        return use(densities, resp, span)

    return in_threads(visit, plan.spans)


def leave_one_out_densities(data: Dataset, mixture: Mixture, share: Array | None) -> Array:
    """Return the (K, n) joint log-densities, each row under components fitted without it.

    `share` is the part of each component that each row was. With None, no row is left out.
    """
    plan, terms = _prepare(data, mixture, data.precision.lowest(True), cache=True)

    @np.errstate(all="ignore")
    def visit(span: slice) -> Array:
        part = None if share is None else share[:, span]
        return _joint_densities(data, plan, terms, data.chunker.chunks(plan, span), part)[0]

    return np.concatenate(list(in_threads(visit, plan.spans)), axis=1)


def mean_loglik(data: Dataset, mixture: Mixture) -> float:
    """Return the mean log-density of the rows, with its base measure and in float64."""
    totals = map_posteriors(data, mixture, lambda rows, _, span: data.weighted_sum(rows, span))
    return sum(totals) / data.weight


def rough_densities(data: Dataset, mixture: Mixture) -> Array:
    """Return each row's log-density, less the base measure, well enough to rank the rows."""
    return np.concatenate(list(map_posteriors(data, mixture, lambda rows, *_: rows, single=True)))


def assign(data: Dataset, mixture: Mixture) -> Array:
    """Return each row's likeliest component."""
    parts = map_posteriors(data, mixture, lambda _, resp, __: resp.argmax(0), single=True)
    return np.concatenate(list(parts))


@np.errstate(all="ignore")
def _prepare(
    data: Dataset, mixture: Mixture, lowest: Precision, cache: bool, scores_only: bool = False
) -> tuple[ChunkPlan, list[Terms]]:
    """Return a plan that is precise enough for the mixture, and each kernel's terms."""
    precision = data.precision.first_try(lowest)
    log_weights = np.maximum(np.log(mixture.weights), -1e30)
    while True:
        plan = data.chunker.plan(precision, mixture.components, cache, scores_only)
        parts = zip(plan.kernels, data.family.each(mixture.parameters), strict=True)
        terms = [
            kernel.prepare(factor.kernel_parameters(own), log_weights * (index == 0))
            for index, (kernel, (factor, own)) in enumerate(parts)
        ]
        if precision is Precision.TWO_PASS:
            return plan, terms
        needed = data.precision.needed_for(np.max([term.error_bound for term in terms]))
        if needed <= precision:
            return plan, terms
        precision = needed


def _joint_densities(
    data: Dataset,
    plan: ChunkPlan,
    terms: list[Terms],
    chunks: list[Any],
    share: Array | None = None,
) -> tuple[Array, list[Any]]:
    total, reused = None, []
    parts = zip(data.family.factors, plan.kernels, terms, chunks, strict=True)
    for factor, kernel, term, chunk in parts:
        densities, more = kernel.log_density(term, chunk)
        if share is not None and term.log_peak is not None and isinstance(factor, LeaveOneOut):
            densities = factor.leave_out(densities, term.log_peak, share)
        total = densities if total is None else np.add(total, densities, out=total)
        reused.append(more)
    assert total is not None
    return total, reused


def _accumulate(
    data: Dataset, plan: ChunkPlan, chunks: list[Any], resp: Array, reused: list[Any], span: slice
) -> list[Any]:
    """Return the sums of squared weights, and then each kernel's sums."""
    squares = resp @ data.squared_shares(span) if data.has_effective_n else 0
    if (weights := data.table.row_weights(span)) is not None:
        resp *= weights.astype(resp.dtype)
    parts = zip(plan.kernels, chunks, reused, strict=True)
    return [squares, *(kernel.accumulate(chunk, resp, more) for kernel, chunk, more in parts)]


@np.errstate(all="ignore")  # an overflow shows in the statistics, and the pass is repeated
def _add_up(plan: ChunkPlan, visit: Callable[[slice], list[Any]]) -> list[Any]:
    def plus(first: list[Any], second: list[Any]) -> list[Any]:
        return list(map(add, first, second))

    def task(spans: list[slice]) -> list[Any]:
        return reduce(plus, map(visit, spans))

    size = -(-len(plan.spans) // TASKS)
    tasks = [plan.spans[start : start + size] for start in range(0, len(plan.spans), size)]
    return reduce(plus, in_threads(task, tasks))


@np.errstate(all="ignore")
def _statistics(
    data: Dataset, plan: ChunkPlan, squares: Array, sums: list[Any]
) -> tuple[Statistics, Precision]:
    """Also return the precision that these statistics turn out to have needed."""
    blocks = tuple(kernel.moments(own) for kernel, own in zip(plan.kernels, sums, strict=True))
    weight = blocks[0].weight
    effective_n = ratio((weight / data.weight) ** 2, squares) if data.has_effective_n else weight
    statistics = Statistics(effective_n, blocks)
    bounds = [
        kernel.error_bound(moments, resolution) if np.isfinite(moments.mean).all() else np.inf
        for kernel, (_, moments, resolution) in zip(
            plan.kernels, data.family.blocks(statistics), strict=True
        )
    ]
    return statistics, max(map(Precision.safe_for, bounds))
