"""What rows must pass before a model of them may be written. docs/disclosure.md has the rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import Expectation, e_step
from shardfuse.engine.em import Run, em
from shardfuse.engine.scoring import pool_log_shares
from shardfuse.errors import ShardfuseError, warn
from shardfuse.families.product import Product
from shardfuse.fitting.finish import finish
from shardfuse.fitting.fit import Fit, FitOptions, fit_dataset, prepare_fit
from shardfuse.fitting.summary import finer_summary
from shardfuse.mixture.alignment import as_start
from shardfuse.mixture.estimation import (
    estimate,
    estimate_after_exact_step,
    regularise,
    storable,
    with_prior,
)
from shardfuse.mixture.fitted import Disclosure, Fitted
from shardfuse.mixture.labels import POOL
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.reduction import merge_small
from shardfuse.privacy.counting import (
    EVERY_ROW,
    Headcount,
    Shards,
    all_together,
    one_shard,
    too_few,
)
from shardfuse.privacy.covariances import (
    decorrelate,
    dominated_cells,
    interpolated_cells,
    rows_needed,
    truncate,
)
from shardfuse.privacy.labels import with_family, with_rare_labels_pooled
from shardfuse.privacy.profile import with_profile
from shardfuse.privacy.small_groups import (
    CellSuppression,
    Settled,
    suppress_small,
    with_counts_gathered,
)
from shardfuse.privacy.summary import release_summary
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array, Table

LAST_ITER = 10  # after a suppression, for the other components to adapt


def fit_and_release(table: Table, family: Product, options: FitOptions) -> Fitted:
    """Fit one table, and return a model that may be sent."""
    if family.mixed:
        from shardfuse.privacy.auto import fit_and_release_auto

        return fit_and_release_auto(table, family, options)
    data, min_rows = prepare_fit(table, family, options), options.min_rows
    refuse_small_shard(data, min_rows)
    data = with_family(data, with_rare_labels_pooled(one_shard(data), data.family, min_rows))
    if options.init is not None:
        options = replace(options, init=as_start(options.init, data.family))
    fit = fit_dataset(data, options)
    # With `max_iter`, the caller counts the steps.
    adapt = partial(_further_steps, fit) if options.max_iter is None else None
    settled = suppress_small(one_shard(data), fit.run, min_rows, adapt)
    released = _Released.of(one_shard(data), settled, min_rows, had_prior=options.init is None)
    run = replace(settled.run, statistics=released.statistics)
    data = _without_lost_columns(fit, run.statistics)
    model = _recorded(finish(replace(fit, data=data, run=run)), released, min_rows)
    model = _with_pools_scored(_with_detail(model, fit, released), data)
    return with_profile(model, table, fit)


def release_run(shards: Shards, run: Run, rows: float, min_rows: int) -> Fitted:
    """Return a model that may be sent, from exact EM steps over several shards."""
    family, settled = run.mixture.family, suppress_small(shards, run, min_rows, None)
    released = _Released.of(shards, settled, min_rows, had_prior=False)
    statistics = released.statistics
    mixture = estimate_after_exact_step(family, statistics)
    model = Fitted(family, mixture.weights, mixture.parameters, rows, (), statistics)
    return _recorded(model, released, min_rows)


def release_statistics(shards: Shards, run: Run, min_rows: int) -> tuple[Statistics, Disclosure]:
    """Return the statistics that may be sent of a regularised run, and what was suppressed."""
    settled = suppress_small(shards, run, min_rows, None)
    released = _Released.of(shards, settled, min_rows, had_prior=True)
    return released.statistics, _disclosure(run.mixture.family, released, min_rows)


def release_combined(model: Fitted, inputs: Sequence[Fitted]) -> Fitted:
    """Give a combined model its inputs' record, and no component under their threshold.

    It is computed from their files alone, so it can reveal nothing that they do not.
    """
    if (disclosure := Disclosure.of_all(inputs)) is None:
        return model
    model = replace(model, disclosure=disclosure)
    if model.statistics is None or disclosure.unchecked_shards or model.record.slots:
        return model
    statistics, kept = merge_small(model.family, model.statistics, disclosure.min_rows)
    if len(kept) == model.components:
        return model
    mixture = estimate(model.family, regularise(model.family, statistics, size_was_chosen=True))
    return replace(
        model, weights=mixture.weights, parameters=mixture.parameters, statistics=statistics
    )


def refuse_small_shard(data: Dataset, min_rows: int) -> None:
    """Refuse a shard that has enough rows, but too few by their weights or by their people."""
    limit = f"fewer than --min-rows {min_rows}"
    if too_few(data.n_samples, min_rows):
        problem = f"by their weights the rows count as {data.n_samples:.3g}, {limit}"
    elif data.table.subjects is None:
        return
    else:
        counted = Headcount.of(data, all_together(data, EVERY_ROW), 1, EVERY_ROW)
        if not too_few(counted.size_for_means[0], min_rows):
            return
        problem = "one person has most of the rows"
        if too_few(people := counted.people[0], min_rows):
            problem = f"{people:g} person(s) are {limit}"
    raise ShardfuseError(
        f"{data.table.name}: {problem}, so a model would give them away; gather more rows, or "
        "lower --min-rows"
    )


@dataclass(frozen=True)
class _Released:
    """The components' statistics after every suppression, and what was changed in them."""

    statistics: Statistics
    settled: Settled
    truncated: Array  # (K,)
    decorrelated: Array  # (K, n_columns)

    @classmethod
    def of(cls, shards: Shards, settled: Settled, min_rows: int, had_prior: bool) -> "_Released":
        """`had_prior` says that EM was regularised, and so fitted no sparse column exactly."""
        family = settled.run.mixture.family
        statistics = settled.cells.apply(family, storable(family, settled.run.statistics))
        cells, _ = dominated_cells(shards, family, statistics, settled.grouping, min_rows)
        if not had_prior:
            sizes = settled.sizes, settled.cell_sizes
            cells |= interpolated_cells(family, statistics, *sizes, min_rows)
        cells &= ~settled.cells.pooled
        truncated = too_few(settled.sizes, rows_needed(statistics, min_rows))
        statistics = truncate(decorrelate(family, statistics, cells), settled.sizes, min_rows)
        return cls(statistics, settled, truncated, cells)


def _further_steps(fit: Fit, run: Run, cells: CellSuppression) -> Run:
    """Go on with EM, with the suppressed cells counted as missing."""
    family = fit.data.family

    def m_step(family: Product, statistics: Statistics) -> Mixture:
        return estimate(family, statistics if fit.options.init else with_prior(statistics))

    def step(mixture: Mixture, single: bool) -> Expectation:
        result = e_step(fit.data, mixture, single)
        return replace(result, statistics=cells.apply(family, result.statistics))

    schedule = replace(fit.schedule, max_iter=LAST_ITER, min_rows=0, m_step=m_step, momentum=False)
    last = em(step, m_step(family, run.statistics), schedule)
    slots = run.slots[last.slots]
    return replace(last, iterations=run.iterations, converged=run.converged, slots=slots)


def _with_detail(model: Fitted, fit: Fit, released: _Released) -> Fitted:
    """Add the finer summary, if there is one to add."""
    data, min_rows, cells = fit.data, fit.options.min_rows, released.settled.cells
    if not fit.options.detail:
        return model
    run, whole = replace(released.settled.run, statistics=released.statistics), released.truncated
    merged_into = released.settled.grouping.merged_into
    nested = None if whole.all() else finer_summary(fit, run, merged_into)
    if nested is None:
        return model
    hidden = released.decorrelated | cells.erased | cells.pooled
    components = with_counts_gathered(
        data.family, run.statistics, run.statistics, cells.pooled, min_rows
    )
    detail, least = release_summary(data, nested, components, whole, hidden, min_rows)
    if len(detail) == model.components or model.disclosure is None:
        return model
    disclosure = replace(
        model.disclosure, smallest_group=min(least, float(released.settled.sizes.min()))
    )
    return replace(model, detail=detail, disclosure=disclosure)


def _disclosure(family: Product, released: _Released, min_rows: int) -> Disclosure:
    return Disclosure(
        min_rows,
        smallest_group=float(released.settled.sizes.min()),
        pooled_columns=tuple(compress(family.columns, released.settled.cells.pooled)),
        decorrelated_columns=tuple(
            compress(family.columns, np.any(released.decorrelated, axis=0).tolist())
        ),
        truncated_components=int(released.truncated.sum()),
    )


def _recorded(model: Fitted, released: _Released, min_rows: int) -> Fitted:
    """Note in the model what was suppressed."""
    family, pooled = model.family, released.settled.cells.pooled
    assert model.statistics is not None
    disclosure = _disclosure(family, released, min_rows)
    statistics = with_counts_gathered(
        family, model.statistics, released.statistics, pooled, min_rows
    )
    return replace(model, statistics=statistics, disclosure=disclosure)


def _without_lost_columns(fit: Fit, statistics: Statistics) -> Dataset:
    """Empty the columns that suppression took from every component, so that no score uses them."""
    data = fit.data
    before, after = (data.family.observed(s).any(0) for s in (fit.run.statistics, statistics))
    if not (lost := before & ~after).any():
        return data
    names = ", ".join(repr(data.family.columns[index]) for index in np.flatnonzero(lost))
    warn(
        f"{data.table.name}: {names} treated as empty, as the values count as fewer than "
        f"--min-rows {fit.options.min_rows}"
    )
    table = data.table.through(lambda rows: np.where(lost, np.nan, rows))
    return replace(data, table=table, has_missing=data.has_missing | lost)


def _with_pools_scored(model: Fitted, data: Dataset) -> Fitted:
    """Make the stored score that of `eval`, which gives a pooled label only a share of its pool."""
    if model.record.loglik is None or all(POOL not in own for own in model.family.labels.values()):
        return model
    shares = (
        data.weighted_sum(pool_log_shares(model, data.table.rows(span)), span)
        for span in data.table.spans()
    )
    loglik = model.record.loglik + sum(shares) / data.weight
    return replace(model, record=replace(model.record, loglik=loglik))
