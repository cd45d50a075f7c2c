"""Each component's weighted sums of [1, x][1, x]', for rows with many columns."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from shardfuse.families.gaussian.covariance import diagonal
from shardfuse.families.gaussian.kernels.features import weighty_rows
from shardfuse.families.kernel import SINGLE_RISK
from shardfuse.table import Array

CACHE_NUMBERS = 2**20
REMAINDER_LOSS = 32  # the most by which a difference of sums may amplify their rounding


@dataclass
class Chunk:
    placed: Array  # rows in the frame, under a row of ones
    total: Array | None = None  # what all components' sums add up to, in every pass


def batches(components: int, numbers_each: int) -> list[slice]:
    together = max(1, CACHE_NUMBERS // numbers_each)
    return [slice(first, first + together) for first in range(0, components, together)]


def sums_of_products(chunk: Chunk, shares: Array, edges: Array, risks: Array | None) -> Array:
    """Return (K, width, width), of which only the lower triangles are sure to be filled.

    `edges` cut the columns into bands, and `risks` say how much each one's rounding is amplified.
    """
    placed = chunk.placed
    sums = np.zeros((len(shares), len(placed), len(placed)))
    dense, by_row = [], None
    for k, rows in weighty_rows(shares):
        flat = risks is not None and risks[k] >= SINGLE_RISK
        if rows is None and not flat:
            dense.append(k)
            continue
        if by_row is None:
            by_row = placed.T.copy()  # whole rows are far quicker to pick than columns
        rows = np.arange(len(by_row)) if rows is None else rows
        roots = np.sqrt(shares[k].take(rows), dtype=np.float64 if flat else placed.dtype)
        weighted = by_row.take(rows, axis=0) * roots[:, None]
        sums[k] = weighted.T @ weighted
    last = None if risks is None else _remainder(shares, dense, risks, len(placed))
    _fill_bands(sums, placed, shares, edges, [k for k in dense if k != last])
    if last is not None:
        if chunk.total is None:
            chunk.total = placed @ placed.T
        sums[last] = chunk.total - sums.sum(0)
        if not (REMAINDER_LOSS * diagonal(sums[last]) >= diagonal(chunk.total)).all():
            _fill_bands(sums, placed, shares, edges, [last])
    return sums


def _remainder(shares: Array, dense: list[int], risks: Array, width: int) -> int | None:
    """Choose a component whose sums can be had as the chunk's total less the others'."""
    able = [k for k in dense if risks[k] * REMAINDER_LOSS < SINGLE_RISK]
    long = shares.shape[1] > 8 * width  # so that a kept total is small beside its chunk
    if not (able and long and 1 < len(shares) < REMAINDER_LOSS / 2):
        return None
    unweighted = np.abs(shares.sum(0) - 1).max() < 16 * np.finfo(shares.dtype).eps
    return able[shares.sum(1)[able].argmax()] if unweighted else None


def _fill_bands(sums: Array, placed: Array, shares: Array, edges: Array, chosen: list[int]) -> None:
    width, count = placed.shape
    for some in batches(len(chosen), (edges[1] + 1) * count):
        share = shares[chosen[some]]
        bands = np.zeros((width, len(share), width), placed.dtype)
        for top, bottom in pairwise([0, *edges[1:] + 1]):
            weighted = (placed[top:bottom, None] * share).reshape(-1, count)
            band = bands[top:bottom].reshape(-1, width)[:, :bottom]
            np.matmul(weighted, placed[:bottom].T, out=band)
        sums[chosen[some]] = bands.swapaxes(0, 1)
