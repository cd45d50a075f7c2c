"""Binary trees that cut weighted rows into cells of about equal weight.

A node sets apart the rows that lack a column, or else those that share a column's commonest value,
or else is cut across its principal axis. So a Gaussian describes each cell well: real columns have
heaps and piles of zeros, and a cell that mixed those with other values would blur both.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.families.base import Family
from shardfuse.families.capabilities import embed
from shardfuse.statistics.groups import ratio
from shardfuse.table import Array

MIN_SHARE = 0.01  # of its weight; a row with less in a component does not shape that one's tree
MISSING = np.inf  # as a value to compare with


@dataclass(frozen=True)
class Split:
    """A row goes right if its `coordinate` equals `value` or, with an `axis`, lies past `value`."""

    value: float
    coordinate: int = 0
    axis: Array | None = None
    centre: Array | None = None  # stands in for missing coordinates

    def goes_right(self, points: Array) -> Array:
        if self.axis is None or self.centre is None:
            return points[self.coordinate] == self.value
        return self.axis @ _centred(points, self.centre) > self.value


@dataclass(frozen=True)
class Node:
    split: Split
    children: tuple["Node | int", "Node | int"]  # a number is a cell


class Partition:
    """One tree for each component of a mixture. Cells are numbered tree by tree."""

    def __init__(self, sample: Dataset, resp: Array, n_cells: int) -> None:
        """Prepare for about `n_cells` cells, from a sample's (K, n_rows) responsibilities."""
        self._family, rows = sample.family, sample.table.rows()
        weights = sample.table.row_weights(slice(None))
        weights = np.ones(len(rows)) if weights is None else weights / weights.mean()
        self._least = len(rows) / n_cells
        self._labels = [
            _common_labels(f, x, weights, self._least) for f, x in sample.family.parts(rows)
        ]
        self._floor, points = np.concatenate(list(self._floors(rows))), self._points(rows)
        self._members = [
            (points[:, own], (share * weights)[own])
            for share, own in zip(resp, resp > MIN_SHARE, strict=True)
        ]
        self._roots: list[Node | int] = []
        self.parents: list[int] = []  # the component of each cell

    def heap_gain(self) -> float:
        """Return the most nats per row that the mixture could gain from a component on a heap."""
        most = 0.0
        for points, weights in self._members:
            for _, gain, share in self._heaps(points, weights):
                entropy = -share * np.log(share) - (1 - share) * np.log1p(-share)
                most = max(most, gain - weights.sum() * entropy)
        return most / sum(weights.sum() for _, weights in self._members)

    def grow(self) -> None:
        self._roots = [self._grow(*own, parent) for parent, own in enumerate(self._members)]

    def cells(self, rows: Array) -> Array:
        """Return (K, n_rows): the cell that each row falls in, in each component's tree."""
        points, cells = self._points(rows), np.empty((len(self._roots), len(rows)), np.int16)

        def descend(node: Node | int, index: Array, out: Array) -> None:
            if isinstance(node, int):
                out[index] = node
                return
            right = node.split.goes_right(points[:, index])
            descend(node.children[0], index[~right], out)
            descend(node.children[1], index[right], out)

        for root, out in zip(self._roots, cells, strict=True):
            descend(root, np.arange(len(rows)), out)
        return cells

    def _coordinates(self, rows: Array) -> Iterator[Array]:
        for (factor, x), labels in zip(self._family.parts(rows), self._labels, strict=True):
            yield np.where(np.isnan(x), x, x == labels) if factor.labelled else embed(factor, x)

    def _points(self, rows: Array) -> Array:
        points = np.concatenate(list(self._coordinates(rows)), dtype=float)
        return np.where(np.isnan(points), MISSING, points)

    def _floors(self, rows: Array) -> Iterator[Array]:
        """Yield each coordinate's least variance; infinite where a component cannot narrow."""
        family = self._family
        parts = zip(family.factors, family.positions, self._coordinates(rows[:1]), strict=True)
        for factor, at, coordinates in parts:
            if factor.has_own_variances:
                yield np.maximum(family.resolution[at] ** 2 / 12, 1e-300)
            else:
                yield np.full(len(coordinates), np.inf)

    def _grow(self, points: Array, weights: Array, parent: int) -> Node | int:
        if weights.sum() >= 2 * self._least:
            for find in (self._by_missing, self._by_heap, self._by_principal_axis):
                if (split := find(points, weights)) is not None:
                    right = split.goes_right(points)
                    sides = (self._grow(points[:, s], weights[s], parent) for s in (~right, right))
                    return Node(split, (next(sides), next(sides)))
        self.parents.append(parent)
        return len(self.parents) - 1

    def _by_missing(self, points: Array, weights: Array) -> Split | None:
        lacking = (points == MISSING) @ weights
        smaller = np.minimum(lacking, weights.sum() - lacking)
        return Split(MISSING, int(smaller.argmax())) if smaller.max() >= self._least else None

    def _by_heap(self, points: Array, weights: Array) -> Split | None:
        """Set apart the heap that narrows its column most."""
        heaps = [heap for heap in self._heaps(points, weights) if heap[1] > 0]
        return max(heaps, key=itemgetter(1))[0] if heaps else None

    def _heaps(self, points: Array, weights: Array) -> Iterator[tuple[Split, float, float]]:
        """Yield each column's commonest value, if it could have a cell of its own.

        With it come the nats gained by fitting it and the rest apart, and its share of the weight.
        """
        if (total := weights.sum()) < 2 * self._least:
            return
        ordered, run = np.sort(points, axis=1), max(int(self._least / weights.max()) - 1, 1)
        repeated = (ordered[:, run:] == ordered[:, :-run]) & (ordered[:, run:] != MISSING)
        varies = ordered[:, 0] != ordered[:, -1]
        for index in np.flatnonzero(repeated.any(1) & varies & (self._floor < np.inf)):
            seen = points[index] != MISSING
            values, which = np.unique(points[index, seen], return_inverse=True)
            mass, floor = np.bincount(which, weights[seen]), self._floor[index]
            heap = mass[mode := mass.argmax()]
            if self._least <= heap <= total - self._least and len(values) > 1:
                rest = np.arange(len(values)) != mode
                apart = _loglik(values[rest], mass[rest], floor) - heap * np.log(floor) / 2
                gain = apart - _loglik(values, mass, floor)
                yield Split(values[mode], int(index)), gain, heap / total

    def _by_principal_axis(self, points: Array, weights: Array) -> Split | None:
        """Cut so that each side can be divided into whole cells."""
        observed = points != MISSING
        centre = ratio(np.where(observed, points, 0) @ weights, observed @ weights)
        centred = _centred(points, centre)
        std = np.sqrt(centred**2 @ (share := weights / weights.sum()))
        std[std < 1e-13 * np.abs(centre)] = 0  # only rounding
        axis = ratio(_leading_axis(ratio(centred, std[:, None]) * np.sqrt(share)), std)
        order = np.argsort(position := axis @ centred, kind="stable")
        position, below = position[order], np.cumsum(weights[order])
        n_cells = below[-1] // self._least
        smaller = np.minimum(below, below[-1] - below)[:-1]
        allowed = (smaller >= self._least) & (np.diff(position) > 1e-9 * np.ptp(position))
        if not allowed.any():
            return None
        miss = np.abs(below[:-1] - n_cells // 2 / n_cells * below[-1])
        at = np.where(allowed, miss, np.inf).argmin()
        return Split(position[at : at + 2].mean(), axis=axis, centre=centre)


def _common_labels(factor: Family, x: Array, weights: Array, least: float) -> Array:
    """Return the labels that get a coordinate: the commonest, and any that could fill a cell."""
    if not factor.labelled:
        return np.zeros((0, 1))
    seen = ~np.isnan(x[0])
    mass = np.bincount(x[0, seen].astype(np.intp), weights[seen], minlength=1)
    return np.flatnonzero(mass >= min(least, mass.max()))[:, None]


def _centred(points: Array, centre: Array) -> Array:
    return np.where(points == MISSING, 0, points - centre[:, None])


def _loglik(values: Array, mass: Array, floor: float) -> float:
    """Return the maximised Gaussian log-likelihood of weighted values, less a constant for each."""
    share = mass / mass.sum()
    return float(-mass.sum() * np.log(max(share @ (values - share @ values) ** 2, floor)) / 2)


def _leading_axis(centred: Array) -> Array:
    """Return the first principal axis of (n_coordinates, n_rows) points, by power iteration."""
    axis = centred[:, np.einsum("jn,jn->n", centred, centred).argmax()]
    for _ in range(8):
        axis = centred @ (axis @ centred)
        axis = ratio(axis, np.sqrt(axis @ axis))
    return axis
