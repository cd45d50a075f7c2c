"""A table in statistics that each rest on enough rows: L-statistics, shares and ranks."""

from collections.abc import Collection, Mapping

import numpy as np

from shardfuse.limits import MAX_MAGNITUDE
from shardfuse.mixture.profile import DISTANCES, LOCATIONS, Outline, name_hash, room_for_pairs
from shardfuse.privacy.sample import Sample
from shardfuse.statistics.groups import ratio
from shardfuse.table import Array, Table, column_key, label_codes

MAX_LABELS = 24  # in one column
MAX_RELATED_COLUMNS = 500  # with more, the correlations would cost more than a fit
MIN_MODE_SHARE = 0.1
MIN_PAIRED_ROWS = 20  # for a correlation whose error is anything like normal
# Percentile ranges. All leave out the extremes, which a mean of the rest would give away.
WINDOWS = {
    "level": (0.1, 0.9),
    "low": (0.02, 0.1),
    "high": (0.9, 0.98),
    "lower": (0.1, 0.3),
    "upper": (0.7, 0.9),
}


def outline_of(
    table: Table, sample: Sample, min_rows: int, listed: Mapping[str, Collection[str]] | None = None
) -> Outline:
    """Describe a table. Of the labels in a column of `listed`, only those there may be named."""
    x = np.ascontiguousarray(sample.table.rows().T).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    statistics, ranks = _describe_columns(x, min_rows)
    labels = {}
    for name, names in sample.table.labels.items():
        index = table.columns.index(name)
        allowed = (listed or {}).get(name, names)
        labels[name] = _commonest(x[index], names, set(allowed), min_rows)
        for key in ("whole", *LOCATIONS, *DISTANCES):
            statistics[key][index] = np.nan
    statistics["coded"] = statistics["missing"] * [name in table.coded for name in table.columns]
    correlations = _correlations(ranks, min_rows)
    statistics["link"] = _links(correlations, len(x))
    modelled = set(map(column_key, table.columns))
    others = {name_hash(name) for name in table.header if column_key(name) not in modelled}
    return Outline(
        table.columns,
        float(len(table) if table.weights is None else np.sum(table.weights, dtype=np.float64)),
        x.shape[1],
        statistics,
        labels,
        *_strongest(correlations, room_for_pairs(*x.shape)),
        compared=sample.compared,
        repeated=sample.repeated,
        unmodelled=tuple(sorted(others)),
    )


def _describe_columns(x: Array, min_rows: int) -> tuple[dict[str, Array], Array]:
    """Return the statistics of (n_columns, n_rows) values, and their centred ranks or NaN."""
    order = np.argsort(np.where(np.isnan(x), np.inf, x), axis=1)  # NaN would slow the sort
    ordered = np.take_along_axis(x, order, axis=1)
    observed = ~np.isnan(ordered)
    n = observed.sum(1)
    starts = np.ones(x.shape, dtype=bool)
    starts[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    firsts = np.flatnonzero(starts)
    lengths = np.diff(firsts, append=x.size)
    equals = np.repeat(lengths, lengths).reshape(x.shape) * observed  # itself included
    middles = np.repeat(firsts % x.shape[1] + lengths / 2, lengths).reshape(x.shape)
    most = equals.max(1)
    # A column that only a few rows make vary has correlations proportional to those rows.
    varied = observed & (n - most >= max(min_rows, 1))[:, None]
    ranks = np.empty(x.shape)
    np.put_along_axis(ranks, order, np.where(varied, middles - n[:, None] / 2, np.nan), axis=1)

    known = np.where(n >= max(min_rows, 2), 1, np.nan)
    common = most >= np.maximum(MIN_MODE_SHARE * n, max(min_rows, 2))
    shares = {
        "missing": 1 - n / x.shape[1],
        "ties": known * ratio(equals.sum(1) - n, n * (n - 1.0)),
        "whole": known * ratio((ordered == np.rint(ordered)).sum(1), n),
    }
    statistics = {key: values.round(6) for key, values in shares.items()}
    statistics["mode"] = np.where(common, _at(ordered, equals.argmax(1)), np.nan)
    return statistics | _l_statistics(ordered, n, min_rows), ranks


def _at(ordered: Array, positions: Array) -> Array:
    positions = np.clip(positions, 0, ordered.shape[1] - 1).astype(np.intp)
    return ordered[np.arange(len(ordered)), positions]


def _l_statistics(ordered: Array, n: Array, min_rows: int) -> dict[str, Array]:
    """Return means between percentiles of sorted columns, and their standard deviations.

    Such a mean is a linear function of the values winsorised at those percentiles, and so is its
    influence function, which gives the standard error (Stigler 1973).
    """
    median = _at(ordered, n // 2)
    observed = np.arange(ordered.shape[1]) < n[:, None]
    centred = np.where(observed, ordered - median[:, None], 0)
    means, influences = {}, {}
    for name, (start, end) in WINDOWS.items():
        least, most = _at(centred, start * n), _at(centred, end * n)
        winsorised = np.clip(centred, least[:, None], most[:, None])
        mean = ratio(np.einsum("ij,ij->i", winsorised, observed), n)
        # The rows on either side of the window count together, as the model has their sum.
        enough = n * min(end - start, 2 * start, 2 - 2 * end) >= min_rows - 1e-9
        window = (mean - start * least - (1 - end) * most) / (end - start)
        means[name] = np.where(enough & (n > 1), window, np.nan)
        influences[name] = (winsorised - mean[:, None]) * observed / (end - start)
    means["spread"] = np.maximum(means["upper"] - means["lower"], 0)
    influences["spread"] = influences["upper"] - influences["lower"]

    found = {}
    for name in ("level", "low", "high", "spread"):
        sd = np.sqrt(ratio(np.einsum("ij,ij->i", influences[name], influences[name]), n))
        found[name] = _rounded(means[name] + (name != "spread") * median, sd / 1000)
        found[f"{name}_sd"] = np.where(np.isnan(means[name]), np.nan, _rounded(sd, sd / 10))
    several = max(min_rows, 5)
    for name, sign, place in (("below", -1, np.array(several - 1)), ("above", 1, n - several)):
        distance = np.maximum(sign * (_at(centred, place) - means["level"]), 0)
        with np.errstate(divide="ignore"):  # only a bound is given, on a coarse scale
            bound = 2 ** (np.floor(2 * np.log2(distance)) / 2)
        found[name] = np.where(n >= 5 * several, _rounded(bound, bound / 100), np.nan)
    return found


def _rounded(values: Array, unit: Array) -> Array:
    """Round to the power of ten below each unit, where it is one that a float can hold."""
    with np.errstate(all="ignore"):
        scale = 10 ** np.ceil(-np.log10(unit))
        rounded = np.rint(values * scale) / scale
    return np.where(np.isfinite(rounded), rounded, values)


def _commonest(
    column: Array, names: tuple[str, ...], allowed: set[str], min_rows: int
) -> dict[str, int]:
    counts = np.bincount(label_codes(column) + 1, minlength=len(names) + 1)[1:]
    counts[[name not in allowed for name in names]] = 0
    order = np.argsort(-counts, kind="stable")[:MAX_LABELS]
    return {names[i]: int(counts[i]) for i in order if counts[i] >= max(min_rows, 1)}


def _correlations(ranks: Array, min_rows: int) -> Array:
    """Return Spearman's correlations, with NaN on the diagonal and where too few rows have both."""
    if len(ranks) > MAX_RELATED_COLUMNS:
        return np.zeros((0, 0))
    observed = (~np.isnan(ranks)).astype(float)
    ranks = np.nan_to_num(ranks)
    paired, sums, squares = observed @ observed.T, ranks @ observed.T, ranks**2 @ observed.T
    variances = squares - ratio(sums**2, paired)
    covariances = ranks @ ranks.T - ratio(sums * sums.T, paired)
    usable = (paired >= max(MIN_PAIRED_ROWS, 2 * min_rows)) & (variances > 1e-9 * squares)
    np.fill_diagonal(usable, False)
    scales = np.sqrt(np.where(usable & usable.T, variances * variances.T, np.nan))
    return np.clip(covariances / scales, -1, 1).round(3)


def _links(correlations: Array, n_columns: int) -> Array:
    """Return how strongly each column is related to the others."""
    if not correlations.size:
        return np.full(n_columns, np.nan)
    squares = -np.sort(-(correlations**2), axis=1)[:, :3]
    links = np.sqrt(1 - np.nanprod(1 - squares, axis=1)).round(3)
    return np.where(np.isnan(squares[:, 0]), np.nan, links)


def _strongest(correlations: Array, count: int) -> tuple[Array, Array]:
    """Return the flat positions of the strongest correlations, and their values."""
    pairs = np.flatnonzero(np.triu(~np.isnan(correlations), 1))
    strengths = np.abs(correlations.flat[pairs])
    pairs = np.sort(pairs[np.argsort(-strengths, kind="stable")[:count]])
    return pairs, correlations.flat[pairs]
