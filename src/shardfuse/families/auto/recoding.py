"""Reconciling the codings that sites chose for one column, and moving components between them."""

from collections.abc import Sequence

import numpy as np

from shardfuse.families.auto.coding import MISSING, OTHER, Coding, LabelCoding, NumberCoding
from shardfuse.families.auto.histogram import Histogram, best_bins, common_spacing, round_to
from shardfuse.families.auto.layout import Layout
from shardfuse.statistics.groups import ratio
from shardfuse.statistics.linalg import correlations, diagonal, outer
from shardfuse.statistics.moments import FullMoments, Moments
from shardfuse.table import Array

MAX_PILES = 64
MAX_LISTED = 2048
MAX_EDGES = 512  # among which the pooled bins are chosen
MAX_LABELS = 1024  # in one column; the rarest of any more join the pool

# A rule for expectations over a standard normal. Its points are even, as the maps are not smooth.
NODES = np.linspace(-4.5, 4.5, 181)
NODE_WEIGHTS = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()


def pooled_labels(codings: Sequence[LabelCoding], counts: Sequence[Array]) -> LabelCoding:
    """Return the union of the labels. `counts` has the rows in each state of each coding."""
    totals: dict[str, float] = {}
    for coding, own in zip(codings, counts, strict=True):
        for label, count in zip(coding.named, own.tolist(), strict=False):
            totals[label] = totals.get(label, 0) + count
    commonest = sorted(totals, key=lambda label: (-totals[label], label))[:MAX_LABELS]
    return LabelCoding(tuple(sorted(commonest)))


def pooled_numbers(codings: Sequence[NumberCoding], counts: Sequence[Array]) -> NumberCoding:
    """Return the coding of all the sites' values together, at the finest resolution.

    A value is a pile if it was one for most of the rows that are known to have it.
    """
    decimals = max(coding.others.decimals for coding in codings)
    largest = max(max(map(abs, coding.range)) for coding in codings)
    decimals = min(decimals, 14 - int(np.floor(np.log10(largest or 1))))
    scales = [
        ratio(n[OTHER], np.array(c.others.total)) for c, n in zip(codings, counts, strict=True)
    ]
    known = [
        part
        for coding, own, scale in zip(codings, counts, scales, strict=True)
        for part in (
            (coding.piles, own[:OTHER], own[:OTHER]),
            (coding.others.values, scale * coding.others.value_counts, 0 * coding.others.values),
        )
    ]
    values, rows, piled = map(np.concatenate, zip(*known, strict=True))
    _, first, which = np.unique(round_to(values, decimals), return_index=True, return_inverse=True)
    values = values[first]
    rows, piled = (np.bincount(which, own, len(values)) for own in (rows, piled))
    is_pile = _largest(np.where(2 * piled >= rows, rows + 1e-300, 0), MAX_PILES)
    listed = _largest(rows * ~is_pile, MAX_LISTED)
    rest = ~is_pile & ~listed & (rows > 0)
    parts = [(c.others, scale) for c, scale in zip(codings, scales, strict=True) if scale > 0]
    edges, bin_counts = _pooled_bins(parts, round_to(values[rest], decimals), rows[rest], decimals)
    others = Histogram(
        decimals,
        values[listed],
        rows[listed],
        edges,
        bin_counts,
        _pooled_spacing(codings, decimals),
    )
    piles = values[is_pile]
    return NumberCoding(piles, others) if others.total else NumberCoding.of_piles(piles, decimals)


def _pooled_spacing(codings: Sequence[NumberCoding], decimals: int) -> int:
    step = 10.0**-decimals
    grids = [[c.others.spacing * c.others.step] if c.has_scores else c.piles for c in codings]
    return common_spacing(np.concatenate(grids) / step)


def _largest(amounts: Array, most: int) -> Array:
    """Mark at most so many of the largest amounts that are above 0."""
    chosen = np.zeros(len(amounts), dtype=bool)
    chosen[np.argsort(-amounts, kind="stable")[:most]] = True
    return chosen & (amounts > 0)


def _pooled_bins(
    parts: list[tuple[Histogram, Array]], values: Array, rows: Array, decimals: int
) -> tuple[Array, Array]:
    """Return the edges and counts of the scaled histograms' sum, and of these further values."""
    step, bins = 10.0**-decimals, []
    for own, scale in parts:
        if len(own.edges):  # the last edge is one step past the greatest value
            edges = np.append(own.edges[:-1], own.edges[-1] - own.step + step)
            bins.append((edges, scale * np.cumsum([0, *own.bin_counts])))
    edges = np.concatenate([values, values + step, *(own for own, _ in bins)])
    if len(edges := np.unique(round_to(edges, decimals))) < 2:
        return np.zeros(0), np.zeros(0)
    below = np.cumsum([0, *rows])[values.searchsorted(edges)].astype(float)
    for ends, cumulative in bins:
        below += np.interp(edges, ends, cumulative)
    some = np.unique(np.linspace(0, len(edges) - 1, MAX_EDGES).round().astype(int))
    kept = some[best_bins(edges[some], below[some] * 4, 1e-9)]
    return edges[kept], np.diff(below[kept])


def recoded(
    moments: Moments, source: Layout, target: Layout, origins: Sequence[int | None]
) -> Moments:
    """Express components in other codings. Column j of `target` is `origins[j]` of `source`.

    A column with no origin is missing. Each score keeps its mean and variance in the target's
    scale, found by quadrature, and the scores keep their correlations, as a copula would.
    """
    shares, *normal = source.unpack(moments)
    count, size = len(moments.weight), len(target.scored)
    chances, mean, std = [], np.zeros((count, size)), np.ones((count, size))
    linked, link = np.zeros(size, dtype=int), np.zeros((count, size))
    sources, targets = ({j: i for i, j in enumerate(own.scored)} for own in (source, target))
    for j, (new, origin) in enumerate(zip(target.codings, origins, strict=True)):
        own = None if origin is None else shares.mean[:, source.states.spans[origin]]
        if origin is None or own is None or type(old := source.codings[origin]) is not type(new):
            chances.append(
                np.eye(new.n_states)[[MISSING] * count]
            )  # the column is absent, or empty
            continue
        centre, spread = np.zeros(count), np.ones(count)
        if origin in sources and isinstance(scores := normal[0], FullMoments):
            centre = scores.mean[:, sources[origin]]
            spread = np.sqrt(np.maximum(scores.variance[:, sources[origin]], 0))
        moved, *summary = _moved(old, new, own, centre, spread)
        chances.append(moved)
        if j in targets:
            mean[:, targets[j]], std[:, targets[j]], link[:, targets[j]] = summary
            linked[targets[j]] = sources.get(origin, 0)
    if not size:
        return target.pack(moments.weight, np.hstack(chances))
    covariance = outer(link)
    if normal and isinstance(scores := normal[0], FullMoments):
        covariance *= correlations(scores.covariance)[:, linked[:, None], linked]
    diagonal(covariance)[...] = std**2
    return target.pack(moments.weight, np.hstack(chances), mean, covariance)


def _moved(old: Coding, new: Coding, shares: Array, centre: Array, spread: Array) -> list[Array]:
    """Return one column's new shares, and its score's mean and standard deviation.

    The last result is the part of that deviation which the old score's correlations apply to.
    """
    if old is new:
        return [shares, centre, spread, spread * old.has_scores]
    if isinstance(old, LabelCoding) and isinstance(new, LabelCoding):
        position = {label: index for index, label in enumerate(new.named)}
        return [_gathered(shares, [position.get(label, OTHER) for label in old.named], new)]
    assert isinstance(old, NumberCoding) and isinstance(new, NumberCoding)
    states = new.states(old.piles)
    moved = _gathered(shares, states.tolist(), new)
    # Sums of 1, z and z^2 over the new OTHER: from the old piles, and then from the old OTHER.
    places = (np.arange(16) + 0.5) / 16
    spread_out = new.scores(old.piles[:, None] + 0 * places, states[:, None].repeat(16, 1), places)
    from_piles = _power_sums(spread_out, np.full(16, 1 / 16)) @ shares[:, :OTHER].T
    from_other = np.array([[1.0], [0.0], [1.0]]) + 0 * centre
    if old.has_scores:
        values, place = old.others.invert(centre[:, None] + spread[:, None] * NODES)
        states = new.states(values)
        from_other = _power_sums(new.scores(values, states, place), NODE_WEIGHTS)
        cells = np.arange(len(moved))[:, None] * new.n_states + states
        amounts, moved[:, OTHER] = (
            shares[:, [OTHER]] * NODE_WEIGHTS,
            moved[:, OTHER] - shares[:, OTHER],
        )
        moved += np.bincount(cells.ravel(), amounts.ravel(), moved.size).reshape(moved.shape)
    # Never quite zero, so that a component with no such values still has a distribution for them.
    from_other = from_other * (shares[:, OTHER] + 1e-12)
    total = from_piles + from_other
    mean, std = _mean_and_std(total)
    link = ratio(from_other[0], total[0]) * _mean_and_std(from_other)[1] * old.has_scores
    return [np.maximum(moved, 0), mean, np.where(total[0] > 0, std, 1), link]


def _gathered(shares: Array, states: list[int], new: Coding) -> Array:
    moved = np.zeros((len(shares), new.n_states))
    np.add.at(moved.T, [*states, OTHER, MISSING], shares.T)
    return moved


def _power_sums(scores: Array, weights: Array) -> Array:
    """Return the weighted sums of 1, z and z^2 along the last axis, leaving out NaN."""
    filled = np.nan_to_num(scores)
    return np.array([~np.isnan(scores), filled, filled**2]) @ weights


def _mean_and_std(sums: Array) -> tuple[Array, Array]:
    mean, second = ratio(sums[1:], sums[0])
    return mean, np.sqrt(np.maximum(second - mean**2, 0))
