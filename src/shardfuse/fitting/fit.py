"""Fitting one table: prepare it, find a start, and run EM on all its rows."""

from dataclasses import dataclass, replace

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import summarise
from shardfuse.engine.em import MStep, Run, Schedule, em
from shardfuse.errors import ShardfuseError, UsageError, check_least
from shardfuse.families.product import Product
from shardfuse.fitting import budgets
from shardfuse.fitting.check import checked
from shardfuse.fitting.initialise import Start, find_start, min_auto_rows
from shardfuse.fitting.preparation import prepare, without_wild_rows
from shardfuse.fitting.search import Search, m_step_with_prior, tolerance
from shardfuse.fitting.subsample import large_sample
from shardfuse.limits import MAX_COMPONENTS, MAX_PARAMETERS
from shardfuse.mixture.estimation import has_mle
from shardfuse.mixture.mixture import Mixture, Size
from shardfuse.statistics.missing import with_correlations_shrunk
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Table

EXACT_TOL = 1e-12  # for one component, whose estimate is unique and is expected to all digits


@dataclass(frozen=True)
class FitOptions:
    components: Size = 1
    init: Mixture | None = None
    max_iter: int | None = None
    tol: float | None = None
    restarts: int | None = None
    seed: int = 0
    min_rows: int = 5
    detail: bool = True
    init_was_chosen: bool = False  # `init` has the size that `auto` chose, even if that is 1

    def __post_init__(self) -> None:
        check_size(self.components)
        check_least(self, max_iter=1, tol=0, restarts=1, seed=0, min_rows=0)

    @property
    def asked(self) -> Size:
        return self.components if self.init is None else self.init.components


@dataclass(frozen=True)
class Fit:
    """EM's result on one table, before anything is suppressed or regularised."""

    data: Dataset
    options: FitOptions
    run: Run
    schedule: Schedule  # by which EM ran
    start: Start


def check_size(components: Size, family: Product | None = None) -> None:
    if components == "auto":
        return
    if not isinstance(components, int | np.integer) or components < 1:
        raise UsageError(f"-k must be a whole number from 1, or auto, not {components!r}")
    if components > MAX_COMPONENTS:
        raise ShardfuseError(f"{components:,} components are past the limit of {MAX_COMPONENTS:,}")
    if family is not None and (numbers := components * family.stored_numbers) > MAX_PARAMETERS:
        raise ShardfuseError(
            f"the model would hold {numbers:,} numbers, past the limit of {MAX_PARAMETERS:,}; use "
            "fewer components or columns, or --covariance diag"
        )


def fit_table(table: Table, family: Product, options: FitOptions) -> Fit:
    return fit_dataset(prepare_fit(table, family, options), options)


def prepare_fit(table: Table, family: Product, options: FitOptions) -> Dataset:
    """Return the rows that will be fitted: checked, measured, and without the wild ones."""
    asked, init, min_rows = options.asked, options.init, options.min_rows
    check_size(asked, family)
    if init is None and asked != "auto" and len(table) < asked:
        raise ShardfuseError(
            f"{table.name}: {len(table)} row(s) cannot be split among {asked} components; "
            "lower -k, or use -k auto"
        )
    data = prepare(table, family, min_rows, sort=init is None and asked != 1)
    if asked != 1 or options.init_was_chosen:
        # With many columns even a sizeable cluster gets no component, but it is no outlier.
        by_bic = min(min_auto_rows(data, 0), len(data) // 100) if asked == "auto" else 0
        data = without_wild_rows(data, max(min_rows, by_bic))
    return data


def fit_dataset(data: Dataset, options: FitOptions) -> Fit:
    """Find a start, unless the options give one, and run EM from it."""
    size, init, min_rows = options.asked, options.init, options.min_rows
    if size != "auto":
        size = min(size, max(1, int(max(data.n_samples, len(data)) / max(min_rows, 1))))
    if init is not None:
        start = Start(replace(init, family=data.family))
    elif size == 1:
        start = Start(None)
    else:
        start = find_start(data, size, options.restarts, min_rows, options.seed)
    run, schedule = _run_em(data, start.mixture, options)
    if init is None and options.max_iter is None:
        run = checked(data, run if size == "auto" else _refilled(data, run, size, options))
    return Fit(data, options, run, schedule, start)


def _run_em(data: Dataset, start: Mixture | None, options: FitOptions) -> tuple[Run, Schedule]:
    family, has_missing = data.family, data.has_missing.any()
    if start is None or (start.components == 1 and not has_missing):
        statistics = summarise(data)
        start = Mixture.estimate(family, statistics)
        pairs = zip(statistics.blocks, family.positions, strict=True)
        if not any(m.joint and data.has_missing[at].any() for m, at in pairs):
            return Run(start, statistics, np.nan, 1, True, np.zeros(1, dtype=int)), Schedule(1, 0)
    # With missing values the parameters feed back into the statistics, so it is too late to
    # regularise only after EM.
    m_step: MStep = Mixture.estimate
    if has_missing and options.init is None:
        if not has_mle(family, data.observed_share, data.n_samples / start.components):
            m_step = _regularised_m_step
        elif options.asked != 1:
            m_step = m_step_with_prior
    monotone = m_step is not _regularised_m_step
    exact, work = start.components == 1 and monotone, budgets.work(data, start.components)
    tol = options.tol
    if tol is None:
        tol = EXACT_TOL if exact else tolerance(data, start.components)
    least = budgets.MIN_SINGLE_WORK if options.init is None else budgets.MIN_SINGLE_WORK_FROM_INIT
    max_iter = options.max_iter or budgets.MAX_ITER
    strict_iter = budgets.affordable(budgets.STRICT_WORK, work, 0, budgets.MAX_STRICT_ITER)
    schedule = Schedule(
        max_iter,
        tol,
        options.min_rows,
        single=not exact and not 0 < tol < 1e-6 and work > least,
        momentum=monotone,
        exact_finish=work < budgets.CHEAP_PASS or max_iter == 1,
        m_step=m_step,
        strict_iter=strict_iter if options.tol is None and monotone else 0,
    )
    return em(data, start, schedule), schedule


def _regularised_m_step(family: Product, statistics: Statistics) -> Mixture:
    blocks = (with_correlations_shrunk(m, statistics.effective_n) for m in statistics.blocks)
    return m_step_with_prior(family, statistics.with_blocks(blocks))


def _refilled(data: Dataset, run: Run, size: int, options: FitOptions) -> Run:
    """Replace components that became too small on the way, if the rows can bear others."""
    rng = np.random.default_rng(options.seed)
    for _ in range(3):
        if run.mixture.components == size:
            break
        grown = Search(large_sample(data, rng), rng, options.min_rows).refill(run, size)
        if grown is run:
            break
        run = max(run, _run_em(data, grown.mixture, options)[0], key=Run.rank)
    return run
