"""From statistics to a mixture: the plain M-step, and the regularised estimates."""

import numpy as np

from shardfuse.families.capabilities import LeaveOneOut, Shrinkable
from shardfuse.families.product import Product
from shardfuse.mixture.mixture import Mixture
from shardfuse.statistics.missing import erase, widen_unknown, with_ridge_prior, without_floor
from shardfuse.statistics.statistics import Statistics, stack
from shardfuse.table import Array

SPARE_ROWS = 5  # beyond the number of columns; with fewer, a covariance is all but singular
UNDERSAMPLED = 15  # rows per component and column below which plain EM stays where it starts


def min_samples(family: Product) -> int:
    """Return the number of rows that one component can fit exactly; 0 if that is no danger."""
    return max((f.min_samples for f in family.factors if isinstance(f, LeaveOneOut)), default=0)


def smooth(family: Product, statistics: Statistics) -> tuple[Statistics, Array]:
    """Add pseudo-rows that keep small components from being singular, and count them (K,)."""
    blocks, added = list(statistics.blocks), np.zeros(len(statistics))
    for index, factor in enumerate(family.factors):
        if isinstance(factor, LeaveOneOut):
            blocks[index], more = factor.smooth(blocks[index], statistics.effective_n)
            added = np.maximum(added, more)
    return statistics.with_blocks(blocks), added


def smooth_if_undersampled(family: Product, statistics: Statistics) -> Statistics:
    """Smooth components that are flat only for want of rows, so that divergences are finite."""
    if np.median(statistics.effective_n) > UNDERSAMPLED * min_samples(family):
        return statistics
    return smooth(family, statistics)[0]


def with_prior(statistics: Statistics) -> Statistics:
    """Add the ridge prior to columns that a component observed in few rows."""
    return statistics.with_blocks(
        with_ridge_prior(block, statistics.effective_n) for block in statistics.blocks
    )


def has_mle(family: Product, observed_share: Array | float, n_samples: float) -> bool:
    """Say whether one component has enough complete rows for its MLE to exist.

    `observed_share` is the share of the rows in which each column has a value.
    """
    shares = np.broadcast_to(observed_share, len(family.columns))
    return all(
        factor.has_mle(shares[at], n_samples)
        for factor, at in zip(family.factors, family.positions, strict=True)
        if isinstance(factor, Shrinkable)
    )


def regularise(
    family: Product, statistics: Statistics, size_was_chosen: bool = False
) -> Statistics:
    """Shrink the covariances of components that have few rows for their columns.

    One component keeps its maximum-likelihood estimate if that exists and the user asked for one.
    """
    if len(statistics) == 1 and not size_was_chosen:
        share = family.observed(statistics)[0] / statistics.weight[0]
        if has_mle(family, share, statistics.n_samples):
            return statistics
    return statistics.with_blocks(
        factor.shrink(moments, statistics.effective_n)
        if isinstance(factor, Shrinkable)
        else moments
        for factor, moments, _ in family.blocks(with_prior(statistics))
    )


def estimate_after_exact_step(family: Product, statistics: Statistics) -> Mixture:
    """Return the plain M-step, but regularise each component whose MLE hardly exists.

    Its covariance would be singular, or nearly so, and no new row would have a sane score.
    """
    shares = family.by_column([block.observed_share for block in statistics.blocks])
    pairs = zip(shares, statistics.effective_n - SPARE_ROWS, strict=True)
    singular = np.array([not has_mle(family, share, n) for share, n in pairs])
    if singular.any():
        both = stack([statistics, regularise(family, statistics, size_was_chosen=True)])
        statistics = both[np.arange(len(singular)) + singular * len(singular)]
    return estimate(family, statistics)


def heaviest_first(statistics: Statistics) -> Statistics:
    return statistics[np.argsort(-statistics.weight, kind="stable")]


def erase_cells(family: Product, statistics: Statistics, cells: Array) -> Statistics:
    """Make these (K, n_columns) cells unknown: the component never observed that column."""
    pairs = zip(statistics.blocks, family.positions, strict=True)
    return statistics.with_blocks(erase(block, cells[:, at]) for block, at in pairs)


def with_unknown_erased(family: Product, statistics: Statistics) -> Statistics:
    """Erase the cells in which a component observed less than one row.

    What EM made of such a cell comes from other components' rows.
    """
    share = family.by_column([block.observed_share for block in statistics.blocks])
    unknown = (share * statistics.effective_n[:, None] < 0.5) & (share < 0.05)
    return erase_cells(family, statistics, unknown)


def without_floors(family: Product, statistics: Statistics) -> Statistics:
    """Remove the variance that came of imputing from a component at its floor."""
    blocks = (without_floor(m, resolution) for _, m, resolution in family.blocks(statistics))
    return statistics.with_blocks(blocks)


def storable(family: Product, statistics: Statistics) -> Statistics:
    """Take from an E-step's statistics all that came of the model, and not of the rows."""
    return with_unknown_erased(family, without_floors(family, statistics))


def estimate(family: Product, statistics: Statistics) -> Mixture:
    """Return the maximum-likelihood mixture, with a diffuse distribution for unknown cells."""
    blocks = (
        widen_unknown(moments) if factor.has_own_variances else moments
        for factor, moments, _ in family.blocks(statistics)
    )
    return Mixture.estimate(family, statistics.with_blocks(blocks))
