"""Fast arithmetic for Gaussians with many correlated columns."""

from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shardfuse.families.gaussian.covariance import diagonal, outer
from shardfuse.families.gaussian.kernels.axes import SharedAxes, paired_axes, share_axes, tied_axes
from shardfuse.families.gaussian.kernels.features import (
    QuadraticKernel,
    centred_moments,
    whiten_in_frame,
)
from shardfuse.families.gaussian.kernels.scatter import Chunk, batches, sums_of_products
from shardfuse.families.kernel import SINGLE_RISK, Job, Kernel, Parameters, Precision, Terms
from shardfuse.statistics.statistics import Moments
from shardfuse.table import Array

OUTCLASSED = 25  # nats behind a row's best component, where a density's digits no longer matter
PROBE_ROWS = 64
PICKED_COST = 4  # of scoring a picked row, in rows of a whole chunk
PAIRED_COST = 0.8  # of scoring along shared axes, against bands
PAIRED_BYTES = 1600  # times the width: how long a column must be to pay for finding the axes


class Whiteners(NamedTuple):
    affine: Array  # (K, columns, 1 + columns)
    bands: list[Array]
    screen: list[Array]  # the leading bands in float32, if they spare scoring most pairs
    shared: SharedAxes | None  # if they are quicker than bands, and safe
    risks: Array  # (K,): by how much rounding in each one's sums of squares is amplified


class WhiteningKernel(Kernel):
    """Whitens for many components in one product, a band of the triangle at a time."""

    def __init__(self, job: Job) -> None:
        self.job, sample, self.precision = job, job.sample, job.precision
        self.frame, self.dtype = job.frame, job.precision.dtype
        columns, complete = len(sample), sample[:, ~np.isnan(sample).any(0)]
        self.probe = complete[:, :: max(1, complete.shape[1] // PROBE_ROWS)]
        self.width = columns + 1
        # With the row of ones, every band but the last spans whole vector registers.
        self.height = 8 * (1 + columns // 128)
        inner = range(self.height - 1, columns - self.height // 4, self.height)
        self.edges = np.array([0, *inner, columns])

    def suited_to(self, components: int) -> Kernel:
        """Building a feature for every pair of columns pays once enough components share it."""
        widest = 14 + 0.6 * components if self.job.scores_only else 16 + 1.2 * components
        return self._quadratic if self.width <= min(49, widest) else self

    @cached_property
    def _quadratic(self) -> Kernel:
        return QuadraticKernel(self.job)

    def chunk_rows(self, components: int) -> int:
        return int(np.clip(2**21 // (self.width * np.dtype(self.dtype).itemsize), 512, 8192))

    def encode(self, x: Array) -> Chunk:
        placed = self.job.empty_chunk(self.width, x)
        placed[0] = 1
        self.frame.place(x, placed[1:])
        return Chunk(placed)

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        mean, white, normaliser, risks = whiten_in_frame(parameters, self.frame)
        affine = np.concatenate([-white @ mean[:, :, None], white], axis=2) * np.sqrt(0.5)
        peak, spans = offset - normaliser, list(pairwise(self.edges))
        bands = [affine[:, a:b, : b + 1].astype(self.dtype, order="C") for a, b in spans]
        # Rows are whitened before anything is squared, so densities feel only the risk's root.
        # Sums of squares feel all of it, and are taken in float64 where it is high.
        risk = float(np.sqrt(risks.max()))
        costs = [1.0]
        if self.job.alone and risk < SINGLE_RISK and self.probe.size:
            costs += self._screening_costs(peak, affine)
        shared = None
        if Precision.safe_for(risk) <= self.precision:
            covariance = parameters["covariance"] / outer(self.frame.scale)
            shared = self._shared_axes(mean, white, covariance, peak, min(costs))
        depth = 0 if shared else int(np.argmin(costs))
        screen = [band.astype(np.float32, copy=False) for band in bands[:depth]]
        affine = affine.astype(self.dtype, copy=False)
        return Terms(risk, Whiteners(affine, bands, screen, shared, risks), peak)

    def _shared_axes(
        self, mean: Array, white: Array, covariance: Array, peak: Array, rival: float
    ) -> SharedAxes | None:
        """Return None unless they cost less than `rival`, and are safe."""
        size, axes = len(mean), None
        if (covariance == covariance[0]).all():
            axes = tied_axes(mean, white) if 2 / size < rival else None
        elif PAIRED_COST * (size + size % 2) / size < rival:
            worthwhile = self.job.rows * np.dtype(self.dtype).itemsize > PAIRED_BYTES * self.width
            axes = paired_axes(mean, white, covariance, self.precision) if worthwhile else None
        if axes is None:
            return None
        reach = np.sqrt(mean**2 + diagonal(covariance)).max(0)
        return share_axes(axes, peak, reach, self.precision)

    def _screening_costs(self, peak: Array, affine: Array) -> list[float]:
        """Try screening by each number of bands on a few rows. Scoring all bands costs 1."""
        white = affine.astype(np.float32) @ self.encode(self.probe).placed.astype(np.float32)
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
        margin = OUTCLASSED + self.width * (depth < len(self.edges) - 1)
        least = reached - margin - 1e-5 * np.abs(reached)  # float32 has few digits for a far row
        return ~(bounds < least)  # so that an overflow contends too

    def log_density(self, terms: Terms, chunk: Chunk) -> tuple[Array, Array]:
        assert terms.peak is not None
        affine, bands, screen, shared, risks = terms.arrays
        if shared:
            return shared.densities(chunk.placed)[: len(affine)], risks
        if screen:
            return self._screened(terms.peak, affine, screen, chunk.placed), risks
        return self._densities(terms.peak, bands, chunk.placed), risks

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

    def accumulate(self, chunk: Chunk, shares: Array, reused: Any) -> Array:
        return sums_of_products(chunk, shares, self.edges, reused)

    def moments(self, sums: Array) -> Moments:
        lower = np.tril(sums)  # all that the bands are sure to fill
        return centred_moments(lower + np.tril(lower, -1).mT, self.frame)

    def risk(self, moments: Moments, step: Array) -> float:
        return self.frame.risk(moments, step)


def _distances(band: Array, chunk: Array) -> Array:
    components, height, reach = band.shape
    white = (band.reshape(-1, reach) @ chunk[:reach]).reshape(components, height, -1)
    return np.einsum("kjn,kjn->kn", white, white)
