"""k-means on standardised rows, which gives EM its starts."""

from functools import partial

import numpy as np

from shardfuse.families.capabilities import embed
from shardfuse.families.kernel import Standardiser
from shardfuse.families.product import Product
from shardfuse.parallel.threads import in_threads
from shardfuse.statistics.groups import ratio, renumber
from shardfuse.table import Array

LLOYD_ROUNDS = 8
HORIZON = 5.0  # standard deviations within which the sphere is about flat


def coordinates(family: Product, rows: Array) -> Array:
    """Return (coordinates, rows): standardised, and then projected on a sphere.

    The projection keeps outliers from claiming centres, and with many columns compares rows by
    direction, as their lengths are mostly noise. A missing value sits at the centre.
    """
    parts = ((f, embed(f, x).astype(float, order="C")) for f, x in family.parts(rows))
    # Indicators are left as they are: standardised, one column of labels would drown all others.
    points = np.concatenate(
        [2 * np.nan_to_num(p) if f.labelled else _standard(p) for f, p in parts]
    )
    points -= np.clip(points, -HORIZON, HORIZON).mean(1, keepdims=True)
    if 1 < len(points) <= min(200, len(rows) / 4):
        points = _stretch_thin_directions(points)
    return _on_sphere(points)


def _standard(points: Array) -> Array:
    """Centre on the median, and divide by a deviation that a few outliers do not sway."""
    points -= Standardiser.of(points[:, :: 1 + points.shape[1] // 2048]).centre[:, None]
    sizes = np.abs(np.nan_to_num(points, copy=False))
    sizes.sort(axis=1)
    usual = sizes[:, [int(0.98 * (sizes.shape[1] - 1))]]
    cap = 3 * np.where(usual > 0, usual, sizes[:, -1:])
    deviation = np.minimum(sizes, cap, out=sizes).mean(1, keepdims=True) * np.sqrt(np.pi / 2)
    np.clip(points, -1e6 * deviation, 1e6 * deviation, out=points)
    return np.divide(points, np.where(deviation > 0, deviation, np.inf), out=points)


def _stretch_thin_directions(points: Array) -> Array:
    """Whiten only the principal directions whose variance is under a standardised column's.

    Thin, tilted clusters differ along those, where k-means would otherwise not see them.
    """
    some = np.clip(points[:, :: max(1, points.shape[1] // 1000)], -HORIZON, HORIZON)
    values, vectors = np.linalg.eigh(np.cov(some))
    real = values > 1e-12 * values[-1]
    return (vectors[:, real] / np.sqrt(np.minimum(values[real], 1))).T @ points


def _on_sphere(points: Array) -> Array:
    points = np.vstack([points, np.full(points.shape[1], HORIZON)])
    return np.divide(points, np.sqrt(np.einsum("jn,jn->n", points, points)), out=points)


def kmeans(points: Array, size: int, rng: np.random.Generator, weights: Array | None) -> Array:
    """Return a group number for each point. There are fewer groups if points run out."""
    weights = np.ones(points.shape[1]) if weights is None else weights
    lifted = np.vstack([points, np.ones(points.shape[1])])
    lifted[:-1] -= points.mean(1, keepdims=True)
    centres = _seed(lifted[:-1], size, rng, weights)
    block = max(256, 2**18 // size)
    spans = [slice(start, start + block) for start in range(0, len(weights), block)]

    def assign(planes: Array, span: slice) -> tuple[Array, Array]:
        nearest = (lifted[:, span].T @ planes).argmax(1)
        members = np.zeros((len(nearest), planes.shape[1]))
        members[np.arange(len(nearest)), nearest] = weights[span]
        return nearest, lifted[:, span] @ members

    groups = np.zeros(0, dtype=np.intp)
    for _ in range(LLOYD_ROUNDS):
        planes = np.vstack([centres, -0.5 * (centres**2).sum(0)])
        found, parts = zip(*in_threads(partial(assign, planes), spans), strict=True)
        before, groups = groups, np.concatenate(found)
        if np.array_equal(before, groups):
            break
        sums = np.sum(parts, axis=0)
        centres = np.where(sums[-1] > 0, ratio(sums[:-1], sums[-1]), centres)
    return renumber(groups)


def _seed(points: Array, size: int, rng: np.random.Generator, weights: Array) -> Array:
    """Greedy k-means++: of a few far points, take the one that helps most."""
    norms = np.einsum("jn,jn->n", points, points)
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
