"""From EM's result to a model: order the components, regularise them, and score the result."""

from dataclasses import replace

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import e_step, mean_loglik
from shardfuse.engine.em import Run
from shardfuse.errors import ShardfuseError, warn
from shardfuse.fitting.budgets import MAX_ITER
from shardfuse.fitting.fit import Fit
from shardfuse.fitting.split_merge import MAYBE_REDUNDANT, redundant_groups
from shardfuse.mixture.estimation import (
    estimate,
    estimate_after_exact_step,
    heaviest_first,
    regularise,
)
from shardfuse.mixture.fitted import Fitted, Record
from shardfuse.mixture.mixture import Mixture
from shardfuse.statistics.statistics import Statistics

CHANCE = 0.7  # nats for each parameter that a redundant component gains once EM has converged
MANY_PARAMETERS = 100  # in one component; with fewer, chance gains vary too much to correct for


def finish(fit: Fit) -> Fitted:
    """Return the model, with its score on the rows that were fitted, and no finer summary.

    The run's statistics must be `storable`.
    """
    data, options, run, family = fit.data, fit.options, fit.run, fit.data.family
    if options.init is None:
        run = replace(run, statistics=heaviest_first(run.statistics))
    statistics = run.statistics
    if options.init is None:
        regularised = regularise(family, statistics, size_was_chosen=options.asked != 1)
        mixture = estimate(family, _shrink_redundant(data, run, regularised))
    else:
        mixture = estimate_after_exact_step(family, statistics)
    loglik = _training_loglik(data, mixture, statistics)
    if not np.isfinite(loglik):
        raise ShardfuseError(
            f"{data.table.name}: the values span too many orders of magnitude for a finite "
            "likelihood; check the table for absurd values, or rescale it"
        )
    _warn_about_em(fit)
    one_step = options.init is not None and options.max_iter == 1
    record = Record(
        method="fit",
        asked=options.asked,
        bic=fit.start.bic,
        loglik=loglik,
        iterations=run.iterations,
        converged=run.converged,
        slots=tuple(run.slots.tolist()) if one_step else None,
        unnamed_width=data.table.unnamed_width,
    )
    return Fitted(
        family, mixture.weights, mixture.parameters, data.weight, (), statistics, None, record
    )


def _shrink_redundant(data: Dataset, run: Run, statistics: Statistics) -> Statistics:
    """Shrink redundant components towards their merge, as James and Stein shrink means."""
    family = data.family
    if family.component_parameters < MANY_PARAMETERS or len(statistics) == 1:
        return statistics
    groups = redundant_groups(data, run, MAYBE_REDUNDANT, overlapping=True)
    merged = statistics.merge(groups)
    if not (n_redundant := len(groups) - len(merged)):
        return statistics
    gain = run.loglik - e_step(data, Mixture.estimate(family, merged), single=True).loglik
    chance = CHANCE * n_redundant * family.component_parameters / data.n_samples
    # The density of a pair that overlaps departs from its merge's by the square of the difference.
    own = np.sqrt(max(1 - chance / max(gain, chance), 0.1))
    common = merged[groups]
    blend = statistics.scaled(own) + common.scaled((1 - own) * statistics.weight / common.weight)
    return statistics.with_blocks(blend.blocks)


def _training_loglik(data: Dataset, mixture: Mixture, statistics: Statistics) -> float:
    """Return the mean log-likelihood, from the statistics alone where they give all its digits."""
    correlated = any(m.joint and m.mean.size > 1 for m in statistics.blocks)
    if mixture.components > 1 or data.has_missing.any() or correlated:
        return mean_loglik(data, mixture)
    own = mixture.family.expected_loglik(mixture.parameters, statistics, paired=True)
    return float(own[0]) + data.mean_log_base


def _warn_about_em(fit: Fit) -> None:
    name, options, size = fit.data.table.name, fit.options, fit.run.mixture.components
    if options.asked != "auto" and size < options.asked and options.max_iter != 1:
        warn(
            f"{name}: fitted {size} component(s), not {options.asked}: the others found no "
            f"distinct rows, or fewer than --min-rows {options.min_rows}"
        )
    if not fit.run.converged and options.max_iter is None and options.tol is None:
        warn(f"{name}: EM had not converged after {MAX_ITER} iterations; raise --max-iter")
