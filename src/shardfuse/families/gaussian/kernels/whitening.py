"""The kernel for many correlated columns: whiten each row for each component, then square."""

from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shardfuse.families.gaussian.kernels.features import (
    QuadraticKernel,
    centred_moments,
    standardised_terms,
)
from shardfuse.families.gaussian.kernels.scatter import batches, scatter_matrices
from shardfuse.families.kernel import (
    MAX_SINGLE_ERROR,
    Kernel,
    KernelSpec,
    Parameters,
    Precision,
    Terms,
)
from shardfuse.statistics.moments import FullMoments
from shardfuse.table import Array

NEGLIGIBLE_NATS = 25  # behind a row's best component, where a density's digits no longer matter
# Half the squared distance of a mean from the first, up to which it may be expanded as a square.
MAX_TIED_DISTANCE = {Precision.SINGLE: 250, Precision.DOUBLE: 5e5}
PROBE_ROWS = 64
PICKED_COST = 4  # of scoring a picked row, in rows of a whole chunk


class Whiteners(NamedTuple):
    affine: Array  # (K, columns, 1 + columns)
    bands: list[Array]
    screen: list[Array]  # the leading bands in float32, if they spare scoring most pairs
    tied_means: Array | None  # (K, columns), whitened, if one whitener serves all components
    error_bounds: Array  # (K,): of each component's scatter matrix


class WhiteningKernel(Kernel):
    """Whitens for many components in one product, a band of the triangle at a time."""

    def __init__(self, spec: KernelSpec) -> None:
        self.spec, sample, self.precision = spec, spec.sample, spec.precision
        self.standardiser, self.dtype = spec.standardiser, spec.precision.dtype
        columns, complete = len(sample), sample[:, ~np.isnan(sample).any(0)]
        self.probe = complete[:, :: max(1, complete.shape[1] // PROBE_ROWS)]
        self.width = columns + 1
        # With the row of ones, every band but the last spans whole vector registers.
        self.height = 8 * (1 + columns // 128)
        inner = range(self.height - 1, columns - self.height // 4, self.height)
        self.edges = np.array([0, *inner, columns])

    def suited_to(self, n_components: int) -> Kernel:
        """Building a feature for every pair of columns pays once enough components share it."""
        widest = 14 + 0.6 * n_components if self.spec.scores_only else 16 + 1.2 * n_components
        return self._quadratic if self.width <= min(49, widest) else self

    @cached_property
    def _quadratic(self) -> Kernel:
        return QuadraticKernel(self.spec)

    def chunk_rows(self, n_components: int) -> int:
        return int(np.clip(2**21 // (self.width * np.dtype(self.dtype).itemsize), 512, 8192))

    def encode(self, x: Array) -> Array:
        standardised = self.spec.empty_chunk(self.width, x)
        standardised[0] = 1
        self.standardiser.apply(x, standardised[1:])
        return standardised

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        mean, white, normaliser, error_bounds = standardised_terms(parameters, self.standardiser)
        affine = np.concatenate([-white @ mean[:, :, None], white], axis=2) * np.sqrt(0.5)
        peak, spans = offset - normaliser, list(pairwise(self.edges))
        bands = [affine[:, a:b, : b + 1].astype(self.dtype, order="C") for a, b in spans]
        # Rows are whitened before anything is squared, so densities feel only the bound's root.
        # Sums of squares feel all of it, and are taken in float64 where it is high.
        error_bound = float(np.sqrt(error_bounds.max()))
        tied_means, costs = self._tied_means(affine), [1.0]
        if (
            tied_means is None
            and self.spec.only_factor
            and error_bound < MAX_SINGLE_ERROR
            and self.probe.size
        ):
            costs += self._screening_costs(peak, affine)
        depth = int(np.argmin(costs))
        screen = [band.astype(np.float32, copy=False) for band in bands[:depth]]
        affine = affine.astype(self.dtype, copy=False)
        return Terms(error_bound, Whiteners(affine, bands, screen, tied_means, error_bounds), peak)

    def _tied_means(self, affine: Array) -> Array | None:
        """Return the means as the first whitener sees them, if it is the same as all others."""
        means = affine[0, :, 0] - affine[:, :, 0]
        if len(affine) > 1 and np.vecdot(means, means).max() < MAX_TIED_DISTANCE[self.precision]:
            return (
                means.astype(self.dtype) if (affine[:, :, 1:] == affine[0, :, 1:]).all() else None
            )
        return None

    def _screening_costs(self, peak: Array, affine: Array) -> list[float]:
        """Try screening by each number of bands on a few rows. Scoring all bands costs 1."""
        white = affine.astype(np.float32) @ self.encode(self.probe).astype(np.float32)
        members = np.arange(self.width - 1) < self.edges[1:, None]
        bounds = (peak[:, None, None] - members.astype(np.float32) @ white**2).swapaxes(0, 1)
        reached = np.take_along_axis(bounds[-1:], bounds.argmax(1, keepdims=True), axis=1)
        depths = np.arange(1, len(self.edges))
        picked = self._contending(bounds, reached, depths[:, None, None]).mean((1, 2))
        work = np.cumsum(np.diff(self.edges) * (self.edges[1:] + 16))
        speed = 1 if self.precision is Precision.SINGLE else 2
        return list(0.1 + (work / work[-1] + PICKED_COST * picked) / speed)

    def _contending(self, bounds: Array, reached: Array, depth: int | Array) -> Array:
        # A mere bound must also stay behind when a row is left out of its own component.
        margin = NEGLIGIBLE_NATS + self.width * (depth < len(self.edges) - 1)
        least = reached - margin - 1e-5 * np.abs(reached)  # float32 has few digits for a far row
        return ~(bounds < least)  # so that an overflow contends too

    def log_density(self, terms: Terms, chunk: Array) -> tuple[Array, Array]:
        assert terms.log_peak is not None
        affine, bands, screen, tied_means, error_bounds = terms.arrays
        if tied_means is not None:
            white = affine[0] @ chunk
            densities = 2 * tied_means @ white - np.einsum("jn,jn->n", white, white)
            densities += (terms.log_peak - np.vecdot(tied_means, tied_means))[:, None]
            return densities, error_bounds
        if screen:
            return self._screened(terms.log_peak, affine, screen, chunk), error_bounds
        return self._densities(terms.log_peak, bands, chunk), error_bounds

    def _densities(self, peak: Array, bands: list[Array], chunk: Array) -> Array:
        densities = np.repeat(peak.astype(chunk.dtype)[:, None], chunk.shape[1], axis=1)
        for some in batches(len(peak), self.height * chunk.shape[1]):
            for band in bands:
                densities[some] -= _distances(band[some], chunk)
        return densities

    def _screened(self, peak: Array, affine: Array, screen: list[Array], chunk: Array) -> Array:
        """Bound every density by its leading columns, and finish only the pairs that count."""
        rough = chunk[: screen[-1].shape[2]].astype(np.float32, copy=False)
        densities = self._densities(peak, screen, rough).astype(self.dtype, copy=False)
        by_row = np.ascontiguousarray(chunk.T)

        def finish(pairs: Array) -> None:
            places = np.flatnonzero(pairs)
            for some in np.array_split(places, 1 + len(places) * self.width // 2**17):
                owner, rows = np.divmod(some, len(by_row))
                picked = by_row.take(rows, axis=0)
                white = np.empty((len(rows), self.width - 1), self.dtype)
                for a, b in pairwise(np.flatnonzero(np.diff(owner, prepend=-1, append=-1))):
                    np.matmul(picked[a:b], affine[owner[a]].T, out=white[a:b])
                densities[owner, rows] = peak[owner] - np.einsum("nj,nj->n", white, white)

        finish(leading := ~(densities < densities.max(0)))
        reached = densities.max(0, where=leading, initial=-np.inf)
        finish(self._contending(densities, reached, len(screen)) & ~leading)
        return densities

    def accumulate(self, chunk: Array, resp: Array, reused: Any) -> Array:
        return scatter_matrices(chunk, resp, self.edges, reused)

    def moments(self, sums: Array) -> FullMoments:
        lower = np.tril(sums)  # all that the bands are sure to fill
        return centred_moments(lower + np.tril(lower, -1).mT, self.standardiser)

    def error_bound(self, moments: FullMoments, resolution: Array) -> float:
        return self.standardiser.error_bound(moments, resolution)


def _distances(band: Array, chunk: Array) -> Array:
    n_components, height, reach = band.shape
    white = (band.reshape(-1, reach) @ chunk[:reach]).reshape(n_components, height, -1)
    return np.einsum("kjn,kjn->kn", white, white)
