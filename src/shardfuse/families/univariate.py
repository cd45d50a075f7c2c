"""Distributions of one column: n of them at once, each from one component given one row."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shardfuse.table import Array


@dataclass(frozen=True)
class Univariate:
    """n distributions of a number. Each function takes and returns (n,) arrays."""

    mean: Array  # with `std`, it only has to bracket the quantiles
    std: Array
    cdf: Callable[[Array], Array]  # P(X <= x)
    log_tails: Callable[[Array], tuple[Array, Array]]  # log P(X <= x) and log P(X >= x)
    decimals: int | None = None  # if every value is a multiple of 10**-decimals
    spelt: Callable[[Array], Array] = np.asarray  # gives such a multiple any further digits

    @classmethod
    def of(
        cls,
        mean: Array,
        std: Array,
        cdf: Callable[[Array], Array],
        at_least: Callable[[Array], Array],
        decimals: int | None = None,
    ) -> "Univariate":
        """Build it from P(X <= x) and P(X >= x)."""
        return cls(mean, std, cdf, lambda x: (np.log(cdf(x)), np.log(at_least(x))), decimals)

    @classmethod
    def normal(cls, mean: Array, std: Array) -> "Univariate":
        from scipy.special import log_ndtr, ndtr

        return cls(
            mean,
            std,
            lambda x: ndtr((x - mean) / std),
            lambda x: (log_ndtr((x - mean) / std), log_ndtr((mean - x) / std)),
        )
