"""What is measured in each shard, on what scale, and with what sampling error."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr

from shardfuse.diagnostics.drift.panel import Listed, Panel
from shardfuse.diagnostics.drift.variation import Observed, largest_of_most, median
from shardfuse.statistics.groups import ratio
from shardfuse.table import Array

ONE_SIDED = ("coded", "below", "above", "new", "repeated", "link")  # odd only when high
ROWS_SD = 0.1  # of the log of a shard's rows, at the least: a fifth more or fewer is never a fault
REACH_SD = 0.3  # of the log of the fifth largest value, in a Pareto tail of index 1.5
MIN_JOINT_ROWS = 5  # expected to be off the mode of both columns, as in a chi-square test
FEW_TIES = 0.1  # with more, a column has too few values for its tails to have a shape
MANY_TIES = 0.65  # with more, about four rows in five have one value, and `ties` follows its share
TIED_LEVEL_SD = 0.1  # of such a column, in steps: its level only shows that the value is another
MIN_LINK = 6  # standard errors, for a link that is more than the luck of picking the strongest
OWN_VARIANCE = 0.5  # of a shard's own estimate, which counts only where it is plainly the larger


class Measure(NamedTuple):
    name: str
    columns: tuple[str, ...] = ()
    label: str = ""


@dataclass(frozen=True)
class Measured:
    """Some measures of every shard in a panel."""

    measures: list[Measure]
    shown: Array  # (n_shards, M), in the units of the data
    observed: Observed


def measure(panel: Panel) -> Measured:
    with np.errstate(all="ignore"):  # NaN stands for whatever is unknown
        parts = [
            *_of_table(panel),
            *_of_shares(panel),
            *_of_numbers(panel),
            *_of_labels(panel),
            _of_pairs(panel),
        ]
    arrays = [np.broadcast_arrays(p.shown, *vars(p.observed).values()) for p in parts]
    shown, values, variances, sizes = map(np.hstack, zip(*arrays, strict=True))
    known = np.isfinite(values) & np.isfinite(variances) & (sizes >= 1)
    used = known[: panel.n_past].any(0)
    values, variances, sizes = (
        np.where(known, a, np.nan)[:, used] for a in (values, variances, sizes)
    )
    every = [one for part in parts for one in part.measures]
    return Measured(
        [every[index] for index in np.flatnonzero(used)],
        shown[:, used],
        Observed(values, np.maximum(variances, 1e-12), sizes),
    )


def _of_table(panel: Panel) -> Iterator[Measured]:
    rows, compared = panel.each("rows"), panel.each("compared")
    variances = ROWS_SD**2 + 1 / panel.sampled
    yield Measured([Measure("rows")], rows, Observed(np.log(rows), variances, np.ones(1)))
    # Chance alone repeats more rows in a larger shard, but at most in proportion.
    shares, growth = panel.each("repeated") / compared, _growth(panel, compared)
    observed = _binomial(panel, shares / growth, compared / growth)
    yield Measured([Measure("repeated")], shares, observed)


def _each_column(
    panel: Panel, name: str, observed: Observed, shown: Array | None = None
) -> Measured:
    measures = [Measure(name, (column,)) for column in panel.columns]
    return Measured(measures, panel.statistics[name] if shown is None else shown, observed)


def _of_shares(panel: Panel) -> Iterator[Measured]:
    statistics, n, past = panel.statistics, panel.n_values, slice(panel.n_past)
    each = partial(_each_column, panel)
    for name in ("missing", "coded"):
        yield each(name, _binomial(panel, statistics[name], panel.sampled))
    yield each("whole", _binomial(panel, statistics["whole"], n))
    # The root is the share of a value that dominates, and has at most that share's variance.
    yield each("ties", _binomial(panel, np.sqrt(statistics["ties"]), n))

    # Chance makes the strongest correlations stronger in a small shard, so a larger one than usual
    # gains no precision. It is a fall that is a fault.
    capped = n / _growth(panel, n) * np.minimum(1 - np.sqrt(statistics["ties"]), 0.25) * 4
    strong = median(statistics["link"][past] * np.sqrt(capped[past])) >= MIN_LINK
    yield each("link", Observed(np.where(strong, -statistics["link"], np.nan), 1 / capped, capped))


def _of_numbers(panel: Panel) -> Iterator[Measured]:
    """Changes are taken as differences up to a column's usual spread, and as ratios beyond it."""
    statistics, n, past = panel.statistics, panel.n_values, slice(panel.n_past)
    each = partial(_each_column, panel)
    level, ties = statistics["level"], median(statistics["ties"][past])
    # Where most rows have one value, the percentiles say little. The others' distance is the scale.
    spreads = np.where(ties < MANY_TIES, statistics["spread"], np.nan)
    reach = np.fmax(statistics["above"], statistics["below"])
    unit = np.ones(len(panel.columns))
    for width in (median(values[past]) for values in (1e-6 * np.abs(level), reach, spreads)):
        unit = np.where(width > 0, width, unit)

    def variance(name: str) -> tuple[Array, Array]:
        """Return a statistic's variance in each shard: by the history, and by its own rows."""
        own = np.minimum(statistics[f"{name}_sd"] / unit, 1e50) ** 2
        return _mean_of_middle(own[past]) / n, OWN_VARIANCE * own / n

    def logged(distance: Array, *names: str) -> tuple[Array, Array]:
        # Where values are mostly tied, a distance is 0 or a step, and its log would leap.
        distance = distance / unit + 0.25 + 4 * ties
        usual, (typical, own) = median(distance[past]), np.sum(list(map(variance, names)), axis=0)
        return np.log(distance), np.fmax(typical / usual**2, own / np.fmax(distance, usual) ** 2)

    # A skewed statistic strays furthest in the shards where its own variance is large too.
    shifts, (typical, own) = (level - median(level[past])) / unit, variance("level")
    typical = np.fmax(typical, (ties >= MANY_TIES) * TIED_LEVEL_SD**2)
    yield each("level", Observed(np.arcsinh(shifts), np.fmax(typical, own / (1 + shifts**2)), n))
    spread, spread_variance = logged(spreads, "spread")
    yield each("spread", Observed(spread, spread_variance, n))
    for name in ("low", "high"):  # the shape of the tails, whatever the level and spread
        tail, tail_variance = logged(distance := np.abs(statistics[name] - level), name, "level")
        shape = np.where(ties < FEW_TIES, tail - spread, np.nan)
        lengths = distance / np.where(statistics["spread"] > 0, statistics["spread"], unit)
        yield each(name, Observed(shape, tail_variance + spread_variance, n), lengths)
    for name, sign in (("below", -1), ("above", 1)):
        values = np.log((statistics[name] / unit + 1) / _growth(panel, n))
        observed = Observed(values, np.array(REACH_SD**2), n / n)
        yield each(name, observed, level + sign * statistics[name])


def _mean_of_middle(values: Array) -> Array:
    """Return each column's mean, with values of over four times its median cut down to that."""
    cut = np.minimum(values, 4 * median(values))
    return ratio(np.nansum(cut, axis=0), np.count_nonzero(~np.isnan(cut), axis=0))


def _of_labels(panel: Panel) -> Iterator[Measured]:
    listed = panel.labels()
    measures = [Measure("label", (panel.columns[at],), str(label)) for at, label in listed.keys]
    n = panel.n_values[:, [at for at, _ in listed.keys]]
    shares = _filled(panel, listed)
    yield Measured(measures, shares, _binomial(panel, shares, n))

    # Labels that no other shard of the history lists, beyond the share that it could have hidden.
    times = Counter(key for counts in panel.label_counts[: panel.n_past] for key in counts)
    hidden = largest_of_most(panel.label_bounds[: panel.n_past])
    shares, excess = panel.label_bounds * 0, panel.label_bounds * 0
    for row, counts in enumerate(panel.label_counts):
        for (at, label), count in counts.items():
            if times[at, label] == (row < panel.n_past):
                shares[row, at] += (share := count / panel.n_values[row, at])
                excess[row, at] += max(share - hidden[at], 0)
    yield _each_column(panel, "new", _binomial(panel, excess, panel.n_values), shares)


def _of_pairs(panel: Panel) -> Measured:
    listed = panel.correlations()
    pairs = np.array(listed.keys, dtype=np.intp).reshape(-1, 2).T
    n = panel.n_values[:, pairs].prod(1) / panel.sampled
    varied = 1 - np.sqrt(panel.statistics["ties"])
    enough = n * varied[:, pairs].prod(1) >= MIN_JOINT_ROWS
    values = np.where(enough, _filled(panel, listed), np.nan)
    # Fisher's z, kept from magnifying what one stray row does to columns that agree closely.
    damping = np.clip(1 - 12 / median(n[: panel.n_past]), 0.8, 0.98)
    observed = Observed(np.arctanh(damping * values), 1.06 / np.maximum(n - 3, 1), n)
    names = np.array(panel.columns, dtype=object)[pairs.T]
    return Measured([Measure("relation", tuple(pair)) for pair in names], values, observed)


def _filled(panel: Panel, listed: Listed) -> Array:
    """Give each value that is not listed the most ordinary value that it can have."""
    nearest = np.clip(median(listed.values[: panel.n_past]), -listed.bounds, listed.bounds)
    return np.where(np.isnan(listed.values), nearest, listed.values)


def _growth(panel: Panel, sizes: Array) -> Array:
    """Return how many times the history's usual size each shard has, and at least 1."""
    return np.fmax(sizes / median(sizes[: panel.n_past]), 1)


def _binomial(panel: Panel, shares: Array, n: Array) -> Observed:
    """Return shares as the signed root of their deviance from the history's, per row.

    Unlike the share itself, that is close to normal even when the history has no such row.
    """
    shares, n = np.broadcast_arrays(np.clip(shares, 0, 1), n)
    past = slice(panel.n_past)
    total = np.nansum((n + 0 * shares)[past], axis=0)
    usual = np.nansum((n * shares)[past], axis=0) / total
    gap = shares - usual
    shares = shares - np.sign(gap) * np.minimum(np.abs(gap), 0.25 / n)  # for continuity
    pooled = (n * shares + total * usual) / (n + total)
    deviance = _divergence(shares, pooled) + total / n * _divergence(usual, pooled)
    values = np.sign(gap) * np.sqrt(2 * np.maximum(deviance, 0) * (1 + n / total))
    return Observed(values, 1 / n, n)


def _divergence(share: Array, other: Array) -> Array:
    other = np.clip(other, 1e-15, 1 - 1e-15)
    return rel_entr(share, other) + rel_entr(1 - share, 1 - other)
