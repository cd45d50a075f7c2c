"""What a fit must pass before it becomes a model that may be written."""

from dataclasses import replace

import numpy as np

from shardfuse.engine.e_step import Expectation, e_step
from shardfuse.engine.em import em
from shardfuse.families.product import Product
from shardfuse.fitting.finish import finish
from shardfuse.fitting.fit import Fit
from shardfuse.fitting.summary import finer_summary
from shardfuse.mixture.estimation import erase_cells, estimate, with_prior
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.reduction import merge_small
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array

LAST_ITER = 10  # after a suppression, for the other components to adapt


def release(fit: Fit) -> Fitted:
    """Suppress what rests on too few rows, and return the finished model."""
    fit, family, min_rows = _with_rare_cells_missing(fit), fit.data.family, fit.options.min_rows
    model = finish(fit)
    if not fit.options.detail or fit.fine is None or model.components == 1:
        return model
    detail = finer_summary(fit.data, fit.fine, fit.run, min_rows)
    return replace(model, detail=detail and suppress(family, detail, min_rows))


def rare_cells(family: Product, statistics: Statistics, min_rows: int) -> Array:
    """Mark the (K, n_columns) cells in which a component observed fewer than `min_rows` rows."""
    share = family.by_column([block.observed_share for block in statistics.blocks])
    few = share * statistics.effective_n[:, None] < min_rows * (1 - 1e-6)
    return few & (share < 1 - 1e-6) & (share > 0)


def suppress(family: Product, statistics: Statistics, min_rows: int) -> Statistics:
    """Erase the rare cells, since their moments would disclose the few rows behind them."""
    return erase_cells(family, statistics, rare_cells(family, statistics, min_rows))


def _with_rare_cells_missing(fit: Fit) -> Fit:
    """Repeat the last EM steps with the rare cells counted as missing, until none is left."""
    data, family, run, min_rows = fit.data, fit.data.family, fit.run, fit.options.min_rows
    if fit.options.max_iter is not None:  # the caller counts the steps
        return replace(fit, run=replace(run, statistics=suppress(family, run.statistics, min_rows)))

    def m_step(family: Product, statistics: Statistics) -> Mixture:
        return estimate(family, statistics if fit.options.init else with_prior(statistics))

    schedule = replace(fit.schedule, max_iter=LAST_ITER, min_rows=0, m_step=m_step, momentum=False)
    while (rare := rare_cells(family, run.statistics, min_rows)).any():
        cells = rare | (family.observed(run.statistics) == 0)

        def step(mixture: Mixture, single: bool, cells: Array = cells) -> Expectation:
            result = e_step(data, mixture, single)
            erased = cells if len(cells) == mixture.components else np.zeros_like(cells[:1])
            return replace(result, statistics=erase_cells(family, result.statistics, erased))

        last = em(step, m_step(family, erase_cells(family, run.statistics, cells)), schedule)
        statistics, kept = merge_small(family, last.statistics, min_rows)
        slots = run.slots[last.slots[kept]]
        mixture = m_step(family, statistics)
        run = replace(run, mixture=mixture, statistics=statistics, loglik=last.loglik, slots=slots)
    return replace(fit, run=run)
