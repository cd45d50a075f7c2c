"""The finer summary that a model file may carry, and how large it may be."""

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.em import Run, Schedule, em
from shardfuse.families.product import Product
from shardfuse.fitting import budgets
from shardfuse.fitting.search import is_undersampled, m_step_with_prior
from shardfuse.mixture.estimation import storable
from shardfuse.mixture.mixture import Mixture
from shardfuse.statistics.statistics import Statistics

FILE_FACTOR = 4  # a file holds at most this many times the numbers of the plain model
SHARD_SHARE = 0.25  # and the summary less than this share of the shard's numbers
BOOKKEEPING = 6  # numbers in a file that belong to no component
TOL = 2e-3  # nats per row per iteration


def finer_summary(data: Dataset, fine: Mixture, run: Run, min_rows: int) -> Statistics | None:
    """Summarise every row by the `fine` mixture, if that describes them better than `run` does.

    Draws from a group that still mixes unlike rows mislead `combine`, so EM goes on while it is
    cheap. Undersampled groups get one iteration, as more would only overfit them.
    """
    size, work = run.mixture.components, budgets.work(data, fine.components)
    if not size < fine.components <= summary_size_for(data, size):
        return None
    most = 1 if is_undersampled(data, fine.components) else budgets.MAX_SUMMARY_ITER
    schedule = Schedule(
        budgets.affordable(budgets.SUMMARY_WORK, work, 1, most),
        TOL,
        min_rows,
        exact_finish=work < budgets.CHEAP_PASS,
        m_step=m_step_with_prior,
    )
    finer = em(data, fine, schedule)
    if len(finer.statistics) <= size or finer.loglik <= run.loglik:
        return None
    return storable(data.family, finer.statistics)


def summary_size(
    family: Product, n_components: int, n_rows: float, has_missing: bool, weighted: bool
) -> int:
    """Return how many groups the summary may have, or 0 if that is too few to help."""
    moments = sum(
        kind.n_stored(features) for kind, features in (f.statistic for f in family.factors)
    )
    each = 1 + weighted + has_missing * len(family.columns) + moments
    room = ((FILE_FACTOR - 1) * family.stored_numbers - each) * n_components
    room -= BOOKKEEPING + len(family.columns)
    size = int(min(room, SHARD_SHARE * n_rows * len(family.columns) - 1) // each)
    size = min(size, oversize(n_components, 4))
    return size if size >= 1.3 * n_components else 0


def summary_size_for(data: Dataset, n_components: int) -> int:
    has_missing = bool(data.has_missing.any())
    return summary_size(data.family, n_components, len(data), has_missing, data.has_effective_n)


def oversize(n_components: int, factor: int) -> int:
    """Return `factor` times as many components, or fewer if the mixture is large already."""
    return min(factor * n_components, n_components + max(30, n_components // 4))
