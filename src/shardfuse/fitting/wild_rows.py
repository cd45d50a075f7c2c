"""Gross outliers: rows that are too far out to share a component, and too few to have their own.

Maximum likelihood would widen some component to reach them, and so spoil it for all its rows.
"""

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.families.capabilities import Periodic, embed
from shardfuse.families.kernel import Standardiser
from shardfuse.families.product import Product
from shardfuse.fitting.resolution import random_rows
from shardfuse.mixture.mixture import Mixture
from shardfuse.parallel.threads import in_threads
from shardfuse.table import Array

# A wild value lies this many times as far from the median as any ordinary one. The two largest of
# a sample from a tail as heavy as Student's t with 2 degrees of freedom differ so once in 25.
MIN_GAP = 5
# Times their share of the rows. The larger that is, the more it would cost to leave out values
# that are real and so recur: one row of 50 must lie 20 times as far out.
GAP_PER_SHARE = 1000
MAX_SHARE = 0.1  # of a column's values; more are a part of its distribution
MAX_WILD = 64  # in one column
CONSTANT_REACH = 1e4  # resolutions that are ordinary in a nearly constant column, such as claims
COVERED = 10  # standard deviations from a component's centre within which it accounts for a value


def find_wild_rows(data: Dataset, too_few: int, model: Mixture | None = None) -> Array:
    """Return the rows with a cell beyond a wide gap that fewer than `too_few` rows cross.

    If there is a `model` already, the values that it accounts for are not wild.
    """
    family = data.family
    if too_few < 2 or all(f.labelled or isinstance(f, Periodic) for f in family.factors):
        return np.zeros(0, dtype=np.intp)
    sample = _coordinates(family, random_rows(data.table, 1024))
    centre = Standardiser.of(sample).centre[:, None]
    # No value is wild unless it lies beyond this fence, which spares sorting whole columns.
    ordered = np.sort(np.abs(sample - centre), axis=1)
    bulk = (
        (np.isfinite(ordered).sum(1, keepdims=True) * (1 - 2 * MAX_SHARE) - 2).clip(0).astype(int)
    )
    fence = MIN_GAP * np.nan_to_num(np.take_along_axis(ordered, bulk, axis=1)[:, 0])

    def farthest(span: slice) -> Array:
        return np.fmax.reduce(np.abs(_coordinates(family, data.table.rows(span)) - centre), axis=1)

    spans = list(data.table.spans())
    suspects = np.flatnonzero(np.fmax.reduce(list(in_threads(farthest, spans))) > fence)
    wild = [np.zeros(0, dtype=np.intp)]
    for column, (rows, distances, n_values) in zip(
        suspects, _extremes(data, centre, suspects), strict=True
    ):
        counts = data.table.row_weights(rows) if data.weights_are_counts else None
        if (subjects := data.table.subjects) is not None:  # each person counts once
            counts = np.isin(np.arange(len(rows)), np.unique(subjects[rows], return_index=True)[1])
        reach = CONSTANT_REACH * (family.resolution[column] or 1)
        rows = rows[: _count_wild(distances, counts, n_values, too_few, reach)]
        if model is not None and len(rows):
            centres, spreads = (part[:, column] for part in family.describe(model.parameters))
            apart = np.abs(data.table.rows(rows)[:, [column]] - centres)
            rows = rows[(apart > COVERED * spreads).all(1)]
        wild.append(rows)
    return np.unique(np.concatenate(wild))


def _coordinates(family: Product, rows: Array) -> Array:
    """Return (n_columns, n_rows) on the scale that suits each family, with 0 where none does."""
    if len(family.factors) == 1:
        return np.ascontiguousarray(embed(family.factors[0], rows.T))
    pieces = [
        np.zeros(x.shape) if f.labelled or isinstance(f, Periodic) else embed(f, x)
        for f, x in family.parts(rows)
    ]
    return np.ascontiguousarray(family.by_column([piece.T for piece in pieces]).T)


def _extremes(data: Dataset, centre: Array, columns: Array) -> list[tuple[Array, Array, int]]:
    """Return each column's farthest rows and their distances, in falling order, and its count."""
    keep, n_values = MAX_WILD + 1, np.zeros(len(columns), dtype=int)
    rows: Array = np.zeros((len(columns), 0), dtype=np.intp)
    distances: Array = np.zeros((len(columns), 0))
    for span in data.table.spans() if len(columns) else ():
        more = np.abs(_coordinates(data.family, data.table.rows(span))[columns] - centre[columns])
        n_values += np.count_nonzero(more >= 0, axis=1)
        index = np.broadcast_to(np.arange(span.start, span.stop), more.shape)
        rows, distances = np.hstack([rows, index]), np.hstack([distances, np.fmax(more, 0)])
        top = np.argpartition(-distances, min(keep, distances.shape[1] - 1))[:, :keep]
        rows, distances = (np.take_along_axis(a, top, axis=1) for a in (rows, distances))
    order = np.argsort(-distances, axis=1, kind="stable")
    rows, distances = (np.take_along_axis(a, order, axis=1) for a in (rows, distances))
    return list(zip(rows, distances, n_values.tolist(), strict=True))


def _count_wild(
    distances: Array, counts: Array | None, n_values: int, too_few: int, constant_reach: float
) -> int:
    """Walk inwards over the gaps in these falling distances, until enough rows lie beyond one."""
    nearly_constant = np.count_nonzero(distances) < min(len(distances), n_values / 2)
    ordinary = np.maximum(distances[1:], constant_reach * nearly_constant)
    gap = np.maximum(MIN_GAP, GAP_PER_SHARE * np.arange(1, len(distances)) / max(n_values, 1))
    beyond = np.cumsum([0, *(np.ones(len(distances)) if counts is None else counts)])
    n_wild = 0
    for end in np.flatnonzero(distances[:-1] > gap * ordinary) + 1:
        if beyond[end] - beyond[n_wild] >= too_few or end > max(MAX_SHARE * n_values, 2):
            break
        n_wild = int(end)
    return n_wild if 2 * n_wild < n_values - 3 else 0
