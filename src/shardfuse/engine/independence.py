"""Summarising rows as if their columns were independent, which takes no imputation."""

from dataclasses import replace

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import summarise
from shardfuse.families.capabilities import Shrinkable
from shardfuse.families.product import Product
from shardfuse.statistics.moments import FullMoments
from shardfuse.statistics.statistics import Statistics


def independent(family: Product) -> Product:
    """Return the family in which no Gaussian columns are correlated."""
    factors = (f.independent() if isinstance(f, Shrinkable) else f for f in family.factors)
    return replace(family, factors=tuple(factors))


def observed_moments(data: Dataset) -> Statistics:
    """Return one component in the `independent` family: each column over its observed values."""
    return summarise(replace(data, family=independent(data.family)))


def without_correlations(family: Product, observed: Statistics) -> Statistics:
    """Express `observed_moments` in `family`, with zero for every covariance."""
    return observed.with_blocks(
        FullMoments(m.weight, m.observed, m.mean, np.diag(m.variance[0])[None])
        if isinstance(factor, Shrinkable)
        else m
        for factor, m, _ in family.blocks(observed)
    )
