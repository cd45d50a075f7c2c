"""The finer summary that a model file may carry, and how large it may be."""

import numpy as np

from shardfuse.engine.dataset import Sweep
from shardfuse.engine.em import WORTH_SINGLE, Run, Schedule, em
from shardfuse.families.product import Product
from shardfuse.mixture.mixture import Mixture
from shardfuse.statistics.statistics import Statistics

FILE_FACTOR = 4  # a file holds at most this many times the numbers of the plain model
SHARD_SHARE = 0.25  # and the summary less than this share of the shard's numbers
BOOKKEEPING = 6  # numbers in a file that belong to no component
ALL_WORK = 1e9  # shared among the passes that the summary gets
MOST_PASSES = 30
TOL = 2e-3  # nats per row per pass


def summarize_finely(rows: Sweep, fine: Mixture, run: Run, min_rows: int) -> Statistics | None:
    """Summarise every row by the fine mixture, if that describes them better than the model.

    Draws from a group that still mixes unlike rows mislead `combine`, so cheap passes go on.
    Scarce groups get one, as more would only bend them towards their own rows.
    """
    size, work = run.mixture.components, rows.work(fine.components)
    if not size < fine.components <= detail_size_for(rows, size):
        return None
    passes = 1 if rows.scarce(fine.components) else int(np.clip(ALL_WORK / work, 1, MOST_PASSES))
    finer = em(rows, fine, Schedule(passes, TOL, min_rows, exact_finish=work < WORTH_SINGLE))
    if len(finer.statistics) <= size or finer.loglik <= run.loglik:
        return None
    return rows.family.conceal(finer.statistics, min_rows)


def detail_size(family: Product, components: int, lines: float, gaps: bool, weighted: bool) -> int:
    """Return how many components the summary may have, or 0 if that is too few to help."""
    each = 1 + weighted + gaps * len(family.columns) + sum(f.moment_count() for f in family.factors)
    spare = (FILE_FACTOR - 1) * family.stored_numbers() * components - each * components
    spare -= BOOKKEEPING + len(family.columns)
    size = int(min(spare, SHARD_SHARE * lines * len(family.columns) - 1) // each)
    size = min(size, oversize(components, 4))
    return size if size >= 1.3 * components else 0


def detail_size_for(rows: Sweep, components: int) -> int:
    weighted = rows.table.weights is not None
    return detail_size(rows.family, components, len(rows), bool(rows.gaps.any()), weighted)


def oversize(components: int, factor: int) -> int:
    return min(factor * components, components + max(30, components // 4))
