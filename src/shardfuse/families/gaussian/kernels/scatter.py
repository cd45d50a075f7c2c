"""Each component's weighted scatter matrix, the sum of [1, x][1, x]', for wide rows."""

from itertools import pairwise

import numpy as np

from shardfuse.families.gaussian.kernels.features import significant_rows
from shardfuse.families.kernel import MAX_SINGLE_ERROR
from shardfuse.table import Array

CACHE_NUMBERS = 2**20


def batches(n_components: int, numbers_each: int) -> list[slice]:
    """Cut the components into runs whose temporary arrays fit the cache."""
    together = max(1, CACHE_NUMBERS // numbers_each)
    return [slice(first, first + together) for first in range(0, n_components, together)]


def scatter_matrices(chunk: Array, resp: Array, edges: Array, error_bounds: Array | None) -> Array:
    """Return (K, width, width), of which only the lower triangles are sure to be filled.

    `chunk` is (width, n_rows), with a row of ones on top. `edges` cut its columns into bands. A
    component whose error bound is too high for float32 is summed in float64.
    """
    width, n_rows = chunk.shape
    sums = np.zeros((len(resp), width, width))
    dense, by_row = [], None
    for k, rows in significant_rows(resp):
        ill_conditioned = error_bounds is not None and error_bounds[k] >= MAX_SINGLE_ERROR
        if rows is None and not ill_conditioned:
            dense.append(k)
            continue
        if by_row is None:
            by_row = chunk.T.copy()  # whole rows are far quicker to pick than columns
        rows = np.arange(n_rows) if rows is None else rows
        roots = np.sqrt(resp[k].take(rows), dtype=np.float64 if ill_conditioned else chunk.dtype)
        weighted = by_row.take(rows, axis=0) * roots[:, None]
        sums[k] = weighted.T @ weighted
    for some in batches(len(dense), (edges[1] + 1) * n_rows):
        weights = resp[dense[some]]
        bands = np.zeros((width, len(weights), width), chunk.dtype)
        for top, bottom in pairwise([0, *edges[1:] + 1]):
            weighted = (chunk[top:bottom, None] * weights).reshape(-1, n_rows)
            band = bands[top:bottom].reshape(-1, width)[:, :bottom]
            np.matmul(weighted, chunk[:bottom].T, out=band)
        sums[dense[some]] = bands.swapaxes(0, 1)
    return sums
