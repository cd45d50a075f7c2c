"""Choosing each column's coding for `auto`, so that every part of it stands for enough rows."""

from dataclasses import replace

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.families.auto.coding import NumberCoding
from shardfuse.families.auto.histogram import Histogram, best_bins, common_spacing, round_to
from shardfuse.privacy import MIN_ROWS
from shardfuse.privacy.counting import Headcount, too_few
from shardfuse.table import Array

FEW_VALUES = 12  # if they are nearly all that a column holds, each is a state
NEARLY_ALL = 0.95
DOMINANT = 0.2  # the share from which a value is a state in any column
MAX_LISTED = 512
MIN_SPACED_VALUES = 10  # fewer may share a divisor by chance
CANDIDATE_EDGES = 128  # by rank, and half as many again by width
WILD_EXCESS = 10  # times the median excess in an outer bin, past which a value cannot widen it


def number_coding(data: Dataset, x: Array, min_rows: int) -> NumberCoding:
    """Return the coding of one column of the dataset's rows, `x`."""
    if not len(rows := np.flatnonzero(~np.isnan(x))):
        return NumberCoding()
    decimals = _decimals(data, x, rows, min_rows)
    codes = np.zeros(len(x), dtype=np.intp)
    values, codes[rows] = np.unique(x[rows], return_inverse=True)
    counted = Headcount.of(data, codes, len(values), rows)
    counts = counted.weight * (data.n_samples / data.weight)
    listed = ~too_few(counted.size, max(min_rows, 2 if len(values) > FEW_VALUES else 1))
    listed[np.argsort(-counts * listed, kind="stable")[MAX_LISTED:]] = False
    twins = np.diff(round_to(values[listed], decimals), prepend=-np.inf) == 0
    listed[np.flatnonzero(listed)[twins]] = False  # one interval can list only one value
    few = listed.sum() <= FEW_VALUES and counts[listed].sum() >= NEARLY_ALL * counts.sum()
    piled = listed & (few | (counts >= DOMINANT * counts.sum()))
    piled |= listed & (np.abs(values) > 2.0**50 * 10.0**-decimals)  # too far out for an interval
    others = Histogram(decimals, values[listed & ~piled], counts[listed & ~piled])
    others = _with_bins(others, data, x, rows[~listed[codes[rows]]], min_rows)
    if not others.total:
        return NumberCoding.of_piles(values[piled], decimals)
    if len(values) >= MIN_SPACED_VALUES:
        others = replace(others, spacing=common_spacing(values / others.step))
    return NumberCoding(values[piled], others)


def _size(data: Dataset, rows: Array) -> float:
    return float(Headcount.of(data, np.zeros(len(data), dtype=np.intp), 1, rows).size[0])


@np.errstate(over="ignore")
def _decimals(data: Dataset, x: Array, rows: Array, min_rows: int) -> int:
    """Return the decimals that all but too few of the values are written with.

    Computed values get 8, or a multiple of 6 more or fewer for their scale. So coarse a rule makes
    shards of one table agree, and their densities of a piled-up value comparable.
    """
    distinct = np.unique(x[rows])
    low, high = distinct[[len(distinct) // 10, -1 - len(distinct) // 10]]
    magnitude = max(abs(low), abs(high)) or 1.0
    most = max(0, 8 - 6 * int((np.log10(high - low or magnitude) + 2.5) // 6))
    most = min(most, 13 - int(np.floor(np.log10(magnitude))), 150)
    for decimals in range(max(0, most - 20), most):
        values, rounded = x[rows], round_to(x[rows], decimals)
        exact = np.abs(rounded - values) <= 1e-14 * np.abs(values)
        exact |= rounded.astype(np.float32) == values  # stored in single precision
        few = 10 * np.count_nonzero(~exact) < np.count_nonzero(~np.isnan(x))
        if not len(rows := rows[~exact]) or (few and too_few(_size(data, rows), min_rows)):
            return decimals
    return most


def _with_bins(listed: Histogram, data: Dataset, x: Array, rows: Array, min_rows: int) -> Histogram:
    """Add bins for these unlisted rows, if there are enough of them for one."""
    if not len(rows) or too_few(_size(data, rows), min_rows):
        return listed
    step, least = listed.step, max(min_rows, MIN_ROWS)
    units, codes = np.rint(x / step), np.zeros(len(x), dtype=np.intp)
    ordered = np.sort(units[rows])
    edges = _round_edges(ordered, least)
    below = np.concatenate([[0], ordered.searchsorted(edges[1:-1]), [len(rows)]])
    # The outer bins are as small as they may be, so that their means show where the rows end.
    usable = (below >= least) & (below <= len(rows) - least)
    inner = edges[usable]
    inner = inner[best_bins(inner, below[usable], least)] if len(inner) else inner
    while True:
        codes[rows] = inner.searchsorted(units[rows], side="right")
        counted = Headcount.of(data, codes, len(inner) + 1, rows)
        if not len(inner) or not (small := too_few(counted.size_for_means, min_rows)).any():
            break
        inner = np.delete(inner, min(small.argmax(), len(inner) - 1))
    if len(inner):
        low, high = -_outer_edge(-ordered, 1 - inner[0]), _outer_edge(ordered, inner[-1])
    else:
        low, high = _only_bin(ordered)
    edges = round_to(np.concatenate([[low], inner, [high + 1]]) * step, listed.decimals)
    return replace(listed, edges=edges, bin_counts=counted.weight * (data.n_samples / data.weight))


def _only_bin(units: Array) -> tuple[float, float]:
    """Return the ends of one bin. Neither side has enough rows, so both reach equally far."""
    deviations = units - np.median(units)
    most = WILD_EXCESS * (np.median(np.abs(deviations)) + 1)
    middle = np.rint(np.median(units) + deviations.clip(-most, most).mean())
    room = max(min(middle - units.min(), units.max() - middle), 0)
    reach = _outer_edge(np.minimum(np.abs(units - middle), room), 0)
    return middle - reach, middle + reach


def _round_edges(ordered: Array, least: int) -> Array:
    """Return candidate edges: round numbers near quantiles, closer in the tails, and a grid."""
    count = len(ordered)
    levels = (1 - np.cos(np.linspace(0, np.pi, min(CANDIDATE_EDGES, 2 + count // least)))) / 2
    ranks = np.clip(
        np.rint(levels * count).astype(int), min(least, count - 1), max(count - least, 0)
    )
    # Each is only as exact as the spread of the rows around it, so that it is no row's value.
    spread = ordered[np.minimum(ranks + least, count - 1)] - ordered[np.maximum(ranks - least, 0)]
    near = _coarse(ordered[ranks], spread / 2)
    width = np.ptp(near) / (CANDIDATE_EDGES / 2)
    grid = _coarse(np.linspace(near.min(), near.max(), CANDIDATE_EDGES // 2), np.array(2 * width))
    inner = np.union1d(near, grid)
    return np.concatenate(
        [ordered[:1], inner[(inner > ordered[0]) & (inner <= ordered[-1])], ordered[-1:] + 1]
    )


def _coarse(units: Array, width: Array) -> Array:
    """Round to the largest power of two that is no more than `width`."""
    unit = np.exp2(np.floor(np.log2(np.maximum(width, 1))))
    return np.rint(units / unit) * unit


def _outer_edge(units: Array, inner: float) -> float:
    """Return the greatest value of an outer bin: a round number within the range of these rows.

    Twice their mean excess keeps their mean. A smaller multiple serves if no row is so far out.
    """
    excess = units[units >= inner] - inner
    mean = np.minimum(excess, WILD_EXCESS * (np.median(excess) + 1)).mean()
    unit = np.exp2(np.floor(np.log2(max(mean / 8, 1))))
    reaches = np.floor(mean * np.array([1, 1.5, 2]) / unit) * unit
    return inner + reaches[reaches <= excess.max()].max()
