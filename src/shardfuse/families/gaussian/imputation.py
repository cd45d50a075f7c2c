"""Lets Gaussians that hardly saw a column borrow it from the ones that did."""

from dataclasses import replace

import numpy as np

from shardfuse.families.gaussian.covariance import floored, outer
from shardfuse.families.gaussian.kernels.two_pass import completed
from shardfuse.statistics.statistics import Moments, members, stack_moments
from shardfuse.table import Array


def mend_columns(moments: Moments, share: Array) -> Moments:
    """Blend each component's view of a sparse column with the regression that all of them give.

    A component that saw a column in a share s of its rows counts as s complete rows and 1 - s
    with a gap there. EM on those groups gives the one Gaussian that fills the gaps.
    """
    if (share == 1).all():
        return moments
    levels = np.sort(np.column_stack([np.zeros(len(share)), share, np.ones(len(share))]), axis=1)
    owner, level = np.nonzero(np.diff(levels, axis=1))
    amount = np.diff(levels, axis=1)[owner, level]
    patterns, which = np.unique(
        share[owner] <= levels[owner, level, None], axis=0, return_inverse=True
    )
    groups = members(which)
    totals = [moments[owner[some]].scaled(amount[some]).total() for some in groups]

    if patterns[0].any():  # nobody saw every column, so begin with independent ones
        weight = moments.weight
        overall = Moments(weight, share * weight[:, None], moments.mean, moments.variance).total()
        overall = replace(overall, spread=np.diag(overall.variance[0])[None])
    else:
        overall = totals[0]
    assert overall.spread is not None
    covariance = floored(overall.spread, None)
    reference = {"mean": overall.mean, "covariance": covariance}
    for _ in range(max(10, 400 // len(patterns))):
        filled = [completed(t, gaps, reference) for t, gaps in zip(totals, patterns, strict=True)]
        overall = stack_moments(filled).total()
        assert overall.spread is not None
        before, covariance = covariance, floored(overall.spread, None)
        reference = {"mean": overall.mean, "covariance": covariance}
        if (np.abs(covariance - before) <= 1e-7 * outer(np.sqrt(overall.variance))).all():
            break

    mended = moments[np.arange(len(share))].scaled(0.0)
    assert mended.spread is not None
    for some, gaps in zip(groups, patterns, strict=True):
        index = owner[some]
        both = mended[index] + completed(moments[index].scaled(amount[some]), gaps, reference)
        mended.weight[index], mended.mean[index] = both.weight, both.mean
        mended.spread[index] = both.spread
    return replace(moments, mean=mended.mean, spread=mended.spread)
