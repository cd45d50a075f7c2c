"""How far new values of some measures lie outside their variation over a history.

Each measure follows a random-effects model: a shard's value is a common mean, plus a shard effect,
plus sampling error of known variance. The variance of the effect is integrated out, under a prior
that is estimated from all measures together (empirical partially Bayes; Ignatiadis and Sen 2023).
So shards of one distribution get a z-test, and shards that differ honestly get a t-test.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri, softmax

from shardfuse.statistics.groups import ratio
from shardfuse.table import Array

# Of the effect's variance to that of sampling. Below 0, the formula for the latter overstates it.
RATIOS = np.array([-0.6, -0.4, -0.2, 0, *np.logspace(-0.75, 6, 28)])
PRIOR_ITER = 50
FAR = 4  # robust standard deviations, beyond which one of a long history's shards is set aside
GROSS = 15  # of them, beyond which any minority of unvetted shards is
LIVELY = 0.4  # of its sampling variance, which a measure must show to count as one of its kind
CHANGE = 0.2  # the chance that a measure now varies as another of its kind has
MOST_CHANGE = 3  # times its own standard deviation


@dataclass(frozen=True)
class Observed:
    """Measures of some shards, on a scale where errors are symmetric. All are (n_shards, M)."""

    values: Array  # NaN if unknown
    variances: Array  # from sampling alone
    sizes: Array  # the rows behind each

    def __getitem__(self, index: slice | Array) -> "Observed":
        return Observed(self.values[index], self.variances[index], self.sizes[index])


@dataclass(frozen=True)
class Judged:
    """The last axis of each array is that of the measures."""

    usual: Array  # (n_past, M): the history's values that were not set aside
    deviations: Array  # (n_new, M): in standard deviations, signed; NaN if not judged
    log_p: Array  # (n_new, M): adjusted for the number of measures, and so possibly above 0


def median(values: Array) -> Array:
    """Return the median of each column's known values, or NaN. It is quicker than NumPy's."""
    ordered, count = np.sort(values, axis=0), np.count_nonzero(~np.isnan(values), axis=0)
    middle = np.take_along_axis(ordered, np.array([np.maximum(count - 1, 0) // 2, count // 2]), 0)
    return middle.mean(0)


def largest_of_most(values: Array) -> Array:
    """Return each column's largest known value but for a tenth, which may be of bad shards."""
    count = np.count_nonzero(~np.isnan(values), axis=0)
    return -np.take_along_axis(
        np.sort(-values, axis=0), np.maximum(count // 10, count > 2)[None], 0
    )[0]


def judge(past: Observed, new: Observed, upward: Array, kinds: Array, unvetted: Array) -> Judged:
    """Test each new shard in each measure. Those marked `upward` are odd only if they are high."""
    usual = _without_bad_shards(past, unvetted)
    count = usual.sum(0)
    values, variances = np.where(usual, past.values, 0), np.where(usual, past.variances, 1)
    scatter = ratio((usual * (values - ratio(values.sum(0), count)) ** 2).sum(0), count - 1)
    sampling = ratio((usual * variances).sum(0), count)
    kinds = np.where(scatter > LIVELY * sampling, kinds, "")
    base, size = np.maximum(sampling, 1e-4 * scatter), median(np.where(usual, past.sizes, np.nan))
    # What passes for a shard effect may be sampling error that the formula misses, which grows
    # in a smaller shard.
    past_effect, new_effect = (base * np.fmax(size / o.sizes, 1) for o in (past, new))

    fits = [_fit(values, usual / _total(variances, past_effect, g)) for g in RATIOS]
    means, errors, logliks = (np.array(part) for part in zip(*fits, strict=True))
    chances = _ratio_chances(logliks, kinds)

    totals = _total(new.variances, new_effect, RATIOS[:, None, None]) + errors[:, None]
    z = (new.values - means[:, None]) / np.sqrt(totals)
    judged = ~np.isnan(new.values)
    tails = log_ndtr(-np.nan_to_num(np.where(upward, z, np.abs(z)))) + np.log(2) * ~upward
    log_p = logsumexp(tails + np.log(chances)[:, None], axis=0)
    deviations = np.einsum("gm,gnm->nm", chances, z)
    log_p[:, count < 2] = 0  # one shard shows no variation
    return Judged(
        usual,
        np.where(judged, deviations, np.nan),
        np.where(judged, log_p - _log_shares(judged, kinds), np.inf),
    )


def _without_bad_shards(past: Observed, unvetted: Array) -> Array:
    """Mark the values to keep. One bad shard, or a few, must not widen what counts as usual.

    Up to a tenth are set aside, if no others are like them. More are a part of the cycle, as
    Sundays are, unless the measure is `unvetted` and they are grossly far from most.
    """
    count = np.count_nonzero(~np.isnan(past.values), axis=0)
    distances = np.abs(past.values - median(past.values))
    scales = np.sqrt(np.maximum(past.variances, (median(distances) / ndtri(0.75)) ** 2))
    z = distances / scales
    far = np.maximum(FAR * (1 + 5 / np.maximum(count, 1)), 1.5 * largest_of_most(z))
    far = np.where(unvetted, np.minimum(far, GROSS), far)
    return ~np.isnan(past.values) & ((z <= far) | (count <= 2))


def _total(sampling: Array, effect: Array, ratios: Array) -> Array:
    return sampling + ratios * np.where(ratios < 0, sampling, effect)


def _fit(values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return each measure's weighted mean, its variance, and the restricted log-likelihood."""
    total = weights.sum(0)
    total[total == 0] = 1
    mean = (weights * values).sum(0) / total
    logs = np.log(weights, out=np.zeros(weights.shape), where=weights > 0)
    return mean, 1 / total, ((logs - weights * (values - mean) ** 2).sum(0) - np.log(total)) / 2


def _ratio_chances(logliks: Array, kinds: Array) -> Array:
    """Return the chance of each ratio in the next shard, (n_ratios, M).

    A measure that has been calm may stop being so, as in a season that the history lacks. How far
    it then moves is learnt from the others of its kind, up to a limit.
    """
    logs = logliks + np.log(_prior(logliks[:, kinds != ""]))[:, None]
    # A measure that hardly varies may yet jump, as a count of rare rows does.
    logs[np.ix_(RATIOS < 0, kinds == "")] = -np.inf
    chances = softmax(logs, axis=0)
    for kind in np.unique(kinds[kinds != ""]):
        own = chances[:, kinds == kind]
        within = np.minimum(own.mean(1).cumsum(), 1)[:, None]  # the chance of each ratio or less
        limit = MOST_CHANGE**2 * np.exp(np.log1p(RATIOS) @ own)
        changed = np.diff(np.where(1 + RATIOS[:, None] < limit, within, 1), axis=0, prepend=0)
        chances[:, kinds == kind] = (1 - CHANGE) * own + CHANGE * changed
    return np.maximum(chances, 1e-300)


def _prior(logliks: Array) -> Array:
    """Return the chance of each ratio, by EM over the measures and one more that is flat."""
    likelihoods = np.exp(logliks - logliks.max(0))
    prior = np.full(len(RATIOS), 1 / len(RATIOS))
    for _ in range(PRIOR_ITER):
        counts = prior * (likelihoods @ (1 / (prior @ likelihoods))) + 1 / len(RATIOS)
        prior = counts / counts.sum()
    return prior


def _log_shares(judged: Array, kinds: Array) -> Array:
    """Share the alarm rate evenly among the kinds of measure, for a weighted Bonferroni test.

    Those that never vary, such as the missing share of a full column, count as the one kind "".
    """
    groups = np.unique(kinds, return_inverse=True)[1]
    counts = np.array([np.bincount(groups, row) for row in judged])
    shares = ratio(np.ones(1), counts * np.count_nonzero(counts, axis=1, keepdims=True))
    return np.log(np.where(judged, shares[:, groups], 1))
