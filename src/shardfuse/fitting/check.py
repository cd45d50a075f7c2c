"""Checking EM's result against the rows that it was fitted to."""

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.em import Run
from shardfuse.engine.independence import independent, observed_moments, without_correlations
from shardfuse.errors import warn
from shardfuse.families.capabilities import Shrinkable
from shardfuse.mixture.checks import moved_columns
from shardfuse.mixture.mixture import Mixture

MARGIN = 0.1  # nats per row by which a run may trail one component, beside what its priors cost


def checked(data: Dataset, run: Run) -> Run:
    """Return the run if it is sound, and otherwise one component, with a warning.

    One component of independent columns takes no search and no imputation, so any run should
    score as well and keep its moments.
    """
    if np.isnan(run.loglik) and len(run.statistics) == 1:  # a closed form, with no E-step
        return run
    family, plain = data.family, independent(data.family)
    if data.has_missing.any() or not np.isfinite(run.loglik):
        total = observed_moments(data)
    else:
        pairs = zip(family.factors, run.statistics.total().blocks, strict=True)
        blocks = (m.by_column() if isinstance(f, Shrinkable) else m for f, m in pairs)
        total = run.statistics.total().with_blocks(blocks)
    baseline = float(plain.expected_loglik(plain.estimate(total), total, paired=True)[0])
    margin = MARGIN + family.free_parameters(len(run.statistics)) / data.n_samples
    if run.loglik > baseline - margin and not moved_columns(family, total, run.statistics).any():
        return run
    warn(
        f"{data.table.name}: EM broke down, so the model is one component of independent columns; "
        "look for absurd values, and for columns that are nearly empty"
    )
    total = without_correlations(family, total)
    single = Mixture.estimate(family, total)
    return Run(single, total, baseline, run.iterations, True, np.zeros(1, dtype=int))
