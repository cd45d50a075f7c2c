"""Unit-free k-means, which gives EM its starts."""

import numpy as np

from shardfuse.families.kernel import Frame
from shardfuse.families.product import Product
from shardfuse.statistics import ratio
from shardfuse.table import Array

LLOYD_ROUNDS = 8
HORIZON = 5.0  # standard deviations within which the sphere is about flat


def embed(family: Product, rows: Array) -> Array:
    """Return (coordinates, rows): standardised, and then projected on a sphere.

    The projection keeps outliers from claiming centres, and with many columns compares rows by
    direction, as their lengths are mostly noise. A gap sits at the centre.
    """
    points = np.concatenate([f.embed(f.transform(x)) for f, x in family.parts(rows)], dtype=float)
    points = np.ascontiguousarray(points)
    points = np.nan_to_num(points - Frame.around(points[:, :2048]).centre[:, None], copy=False)
    sizes = np.sort(np.abs(points), axis=1)
    usual = sizes[:, [int(0.98 * (len(rows) - 1))]]
    cap = 3 * np.where(usual > 0, usual, sizes[:, -1:])
    points = ratio(points, np.minimum(sizes, cap).mean(1, keepdims=True) * np.sqrt(np.pi / 2))
    points = np.clip(points, -1e6, 1e6)
    points -= np.clip(points, -5, 5).mean(1, keepdims=True)
    points = np.vstack([points, np.full(len(rows), HORIZON)])
    return points / np.linalg.norm(points, axis=0)


def kmeans(points: Array, size: int, rng: np.random.Generator, weights: Array | None) -> Array:
    """Return a group number for each point. There are fewer groups if points run out."""
    weights = np.ones(points.shape[1]) if weights is None else weights
    points = points - points.mean(1, keepdims=True)
    centres = _seed(points, size, rng, weights)
    lifted = np.vstack([points, np.ones(points.shape[1])])
    groups = np.zeros(0, dtype=np.intp)
    for _ in range(LLOYD_ROUNDS):
        planes = np.vstack([centres, -0.5 * (centres**2).sum(0)])
        before, groups = groups, (lifted.T @ planes).argmax(1)
        if np.array_equal(before, groups):
            break
        members = (groups == np.arange(centres.shape[1])[:, None]) * weights
        sums = lifted @ members.T
        centres = np.where(sums[-1] > 0, ratio(sums[:-1], sums[-1]), centres)
    return (np.cumsum(np.bincount(groups) > 0) - 1)[groups]


def _seed(points: Array, size: int, rng: np.random.Generator, weights: Array) -> Array:
    """Greedy k-means++: of a few far points, take the one that helps most."""
    norms = (points**2).sum(0)
    nearest = np.full(len(norms), np.inf)
    chosen: list[int] = []
    while len(chosen) < size:
        odds = np.cumsum(weights * nearest if chosen else weights)
        if odds[-1] <= 0:
            break
        tries = 2 + int(np.log(size)) if chosen else 1
        picks = np.minimum(odds.searchsorted(rng.random(tries) * odds[-1]), len(norms) - 1)
        scale = norms + norms[picks, None]
        distances = scale - 2 * (points[:, picks].T @ points)
        distances[distances < 1e-14 * scale] = 0  # only rounding tells these points apart
        np.minimum(distances, nearest, out=distances)
        best = (distances @ weights).argmin()
        chosen.append(picks[best])
        nearest = distances[best]
    return points[:, chosen]
