"""Merging full moments so that a component counts in each column by its observed weight."""

import numpy as np

from shardfuse.statistics.groups import group_summer, ratio
from shardfuse.statistics.linalg import outer
from shardfuse.statistics.moments import FullMoments
from shardfuse.table import Array


def merged_by_observed(moments: FullMoments, groups: Array) -> FullMoments:
    """Return each group's available-case means and variances, by the law of total covariance.

    A pair of columns counts by the geometric mean of their weights, which keeps the result
    positive semidefinite.
    """
    add = group_summer(groups)
    observed = add(moments.observed)
    share = ratio(moments.observed, observed[groups])
    mean = add(share * moments.mean)
    second = moments.covariance + outer(moments.mean - mean[groups])
    return FullMoments(add(moments.weight), observed, mean, add(outer(np.sqrt(share)) * second))
