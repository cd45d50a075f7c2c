"""Fitting one table, from the first look at it to the finished model."""

from dataclasses import dataclass, replace

import numpy as np

from shardfuse.engine.dataset import Sweep
from shardfuse.engine.em import WORTH_SINGLE, Run, Schedule, default_tol, em
from shardfuse.engine.resolution import measure_steps
from shardfuse.engine.validation import conform, inspect
from shardfuse.errors import ShardfuseError, UsageError, check_least, warn
from shardfuse.families.product import Product
from shardfuse.fitting.initialise import Start, find_start
from shardfuse.fitting.search import Search, large_sample
from shardfuse.fitting.split_merge import drawn_together
from shardfuse.fitting.summary import summarize_finely
from shardfuse.limits import MAX_COMPONENTS, MAX_PARAMETERS
from shardfuse.mixture.fitted import Fitted, Record
from shardfuse.mixture.mixture import Mixture, Size
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Table

MAX_ITER = 1000


@dataclass(frozen=True)
class FitOptions:
    components: Size = 1
    init: Mixture | None = None
    max_iter: int | None = None
    tol: float | None = None
    restarts: int | None = None
    seed: int = 0
    min_rows: int = 3
    detail: bool = True

    def __post_init__(self) -> None:
        check_size(self.components)
        check_least(self, max_iter=1, tol=0, restarts=1, seed=0, min_rows=0)


def check_size(components: Size, family: Product | None = None) -> None:
    if components == "auto":
        return
    if not isinstance(components, int | np.integer) or components < 1:
        raise UsageError(f"-k must be a whole number from 1, or auto, not {components!r}")
    if components > MAX_COMPONENTS:
        raise ShardfuseError(f"{components:,} components are past the limit of {MAX_COMPONENTS:,}")
    if family is not None and (numbers := components * family.stored_numbers()) > MAX_PARAMETERS:
        raise ShardfuseError(
            f"the model would hold {numbers:,} numbers, past the limit of {MAX_PARAMETERS:,}; use "
            "fewer components or columns, or --covariance diag"
        )


def open_rows(table: Table, family: Product, min_rows: int) -> Sweep:
    """Check a shard against the family, and get it ready for passes."""
    if len(table) < min_rows:
        raise ShardfuseError(
            f"{table.name}: {len(table)} row(s) are fewer than --min-rows {min_rows}, so a model "
            "would give them away; gather more rows, or lower --min-rows"
        )
    table = conform(table, family)
    seen = len(table) - inspect(table, family)
    if (seen < max(min_rows, 1)).all():
        raise ShardfuseError(
            f"{table.name}: no column has {max(min_rows, 1)} or more values; check the columns, "
            "or lower --min-rows"
        )
    if (rare := (seen > 0) & (seen < min_rows)).any():
        names = ", ".join(repr(name) for name in np.array(family.columns)[rare].tolist())
        warn(
            f"{table.name}: {names} treated as empty, with fewer values than --min-rows {min_rows}"
        )
        table = conform(table, family, rare)
    return Sweep(table, measure_steps(table, family), seen < len(table))


def fit_table(table: Table, family: Product, options: FitOptions) -> Fitted:
    asked = options.components if options.init is None else options.init.components
    check_size(asked, family)
    if options.init is None and asked != "auto" and len(table) < asked:
        raise ShardfuseError(
            f"{table.name}: {len(table)} row(s) cannot be split among {asked} components; "
            "lower -k, or use -k auto"
        )
    rows = open_rows(table, family, options.min_rows)
    rows.family = family = rows.family.with_step(family.step)
    start = None
    if options.init is not None:
        start = Start(replace(options.init, family=family))
    elif asked != 1:
        start = find_start(rows, asked, options.restarts, options.min_rows, options.seed)
    run = _converge(rows, None if start is None else start.mixture, options)
    free = options.init is None and options.max_iter is None
    if free and asked != "auto" and run.mixture.components < asked:
        run = _refilled(rows, run, asked, options)
    steady = statistics = family.conceal(run.statistics, options.min_rows)
    if options.init is None and len(statistics) > 1:
        steady = drawn_together(rows, run, family.shrink(statistics))
    mixture = Mixture.estimate(family, steady)
    _warn_about(table.name, run, asked, options)

    stepped = options.init is not None and options.max_iter == 1
    record = Record(
        method="fit",
        asked=asked,
        loglik=_training_loglik(rows, mixture, statistics),
        iterations=run.iterations,
        converged=run.converged,
        slots=tuple(run.slots.tolist()) if stepped else None,
        unnamed_width=table.unnamed_width,
    )
    detail = None
    if options.detail and start is not None and start.fine is not None:
        detail = summarize_finely(rows, start.fine, run, options.min_rows)
    return Fitted(
        family, mixture.weights, mixture.parameters, rows.weight, (), statistics, detail, record
    )


def _converge(rows: Sweep, start: Mixture | None, options: FitOptions) -> Run:
    family = rows.family
    alone = start is None or start.components == 1
    if start is None or (alone and not rows.gaps.any()):
        statistics = rows.summarize()
        start = Mixture.estimate(family, statistics)
        pairs = zip(statistics.blocks, family.places, strict=True)
        if not any(block.joint and rows.gaps[place].any() for block, place in pairs):
            return Run(start, statistics, np.nan, 1, True, np.zeros(1, dtype=int))
    work = rows.work(start.components)
    tol = 1e-12 if alone else default_tol(rows, start.components)
    tol = tol if options.tol is None else options.tol
    # From a given start, a user may well compare each step with another program's.
    single = not alone and not 0 < tol < 1e-6 and work > (1e6 if options.init is None else 2.5e7)
    schedule = Schedule(options.max_iter or MAX_ITER, tol, options.min_rows, single)
    exact_finish = work < WORTH_SINGLE or schedule.max_iter == 1
    return em(rows, start, replace(schedule, exact_finish=exact_finish))


def _refilled(rows: Sweep, run: Run, size: int, options: FitOptions) -> Run:
    """Replace components that dwindled on the way, if the rows can bear others."""
    rng = np.random.default_rng(options.seed)
    search = Search(large_sample(rows, rng), rng, options.min_rows)
    for _ in range(3):
        if (grown := search.restore(run, size)) is run:
            break
        run = max(run, _converge(rows, grown.mixture, options), key=Run.rank)
    return run


def _training_loglik(rows: Sweep, mixture: Mixture, statistics: Statistics) -> float:
    correlated = any(block.joint and block.mean.size > 1 for block in statistics.blocks)
    if mixture.components > 1 or correlated or rows.gaps.any():
        return rows.loglik(mixture)
    own = mixture.family.expected_loglik(mixture.parameters, statistics, paired=True)
    return float(own[0]) + rows.base


def _warn_about(name: str, run: Run, asked: Size, options: FitOptions) -> None:
    family, size = run.mixture.family, run.mixture.components
    if asked != "auto" and size < asked and options.max_iter != 1:
        warn(
            f"{name}: fitted {size} component(s), not {asked}: the others found no distinct rows, "
            f"or fewer than --min-rows {options.min_rows}"
        )
    if not run.converged and options.max_iter is None and options.tol is None:
        warn(f"{name}: EM had not settled after {MAX_ITER} iterations; raise --max-iter")
    total = run.statistics.total()
    if (flat := family.without_spread(total) & (family.observed(total)[0] > 0)).any():
        names = ", ".join(map(repr, np.array(family.columns)[flat].tolist()))
        warn(f"{name}: no spread in {names}, so the model's spread there is only a floor")
