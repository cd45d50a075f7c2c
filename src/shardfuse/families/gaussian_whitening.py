"""Fast arithmetic for Gaussians with many correlated columns."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from shardfuse.families.gaussian_kernels import (
    QuadraticKernel,
    centred_moments,
    weighty_rows,
    whiten_in_frame,
)
from shardfuse.families.kernel import SINGLE_RISK, Frame, Kernel, Parameters, Precision, Terms
from shardfuse.statistics import Moments
from shardfuse.table import Array

CACHE_NUMBERS = 2**20
OUTCLASSED = 25  # nats behind a row's best component, where a density's digits no longer matter
PROBE_ROWS = 64


class WhiteningKernel(Kernel):
    """Whitens for many components in one product, a band of the triangle at a time."""

    def __init__(self, frame: Frame, precision: Precision) -> None:
        self.frame, self.precision, self.dtype = frame, precision, precision.dtype
        columns = len(frame.centre)
        self.width = columns + 1
        # With the row of ones, every band but the last spans whole vector registers.
        self.height = 8 * (1 + columns // 128)
        inner = range(self.height - 1, columns - self.height // 4, self.height)
        self.edges = np.array([0, *inner, columns])

    def suited_to(self, components: int) -> Kernel:
        """Building a feature for every pair of columns pays once enough components share it."""
        return self._quadratic if self.width <= min(49, 19 + 0.9 * components) else self

    @cached_property
    def _quadratic(self) -> Kernel:
        return QuadraticKernel(self.frame, self.precision)

    def chunk_rows(self, components: int) -> int:
        return int(np.clip(2**19 // self.width, 512, 8192))

    def encode(self, x: Array) -> Array:
        placed = np.empty((self.width, x.shape[1]), self.dtype)
        placed[0] = 1
        self.frame.place(x, placed[1:])
        return placed

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        mean, white, normaliser, risks = whiten_in_frame(parameters, self.frame)
        affine = np.concatenate([-white @ mean[:, :, None], white], axis=2) * np.sqrt(0.5)
        bands = [affine[:, a:b, : b + 1].copy() for a, b in pairwise(self.edges)]
        # Rows are whitened before anything is squared, so densities feel only the risk's root.
        # Sums of squares feel all of it, and are taken in float64 where it is high.
        arrays = (affine, bands, [band.astype(np.float32) for band in bands], risks >= SINGLE_RISK)
        return Terms(float(np.sqrt(risks.max())), arrays, offset - normaliser)

    def log_density(self, terms: Terms, chunk: Array) -> tuple[Array, Array]:
        assert terms.peak is not None
        affine, exact, rough, flat = terms.arrays
        if self.precision is Precision.SINGLE:
            return self._densities(terms.peak, rough, chunk), flat
        if self.alone and terms.risk < SINGLE_RISK and len(flat) > 3:
            probe = self._densities(terms.peak, rough, chunk[:, :PROBE_ROWS].astype(np.float32))
            if _contending(probe).mean() < 0.3:
                return self._screened(terms.peak, affine, rough, chunk), flat
        return self._densities(terms.peak, exact, chunk), flat

    def _densities(self, peak: Array, bands: list[Array], chunk: Array) -> Array:
        densities = np.repeat(peak.astype(chunk.dtype)[:, None], chunk.shape[1], axis=1)
        for some in self._batches(len(peak), chunk):
            for band in bands:
                _, height, reach = band.shape
                white = band[some].reshape(-1, reach) @ chunk[:reach]
                white = white.reshape(-1, height, chunk.shape[1])
                densities[some] -= np.einsum("kjn,kjn->kn", white, white)
        return densities

    def _screened(self, peak: Array, affine: Array, rough: list[Array], chunk: Array) -> Array:
        """Score every pair in float32, and again in float64 only where the result counts."""
        densities = self._densities(peak, rough, chunk.astype(np.float32)).astype(np.float64)
        for k, mask in enumerate(_contending(densities)):
            if len(rows := np.flatnonzero(mask)):
                white = affine[k] @ chunk.take(rows, axis=1)
                densities[k, rows] = peak[k] - np.einsum("jn,jn->n", white, white)
        return densities

    def accumulate(self, chunk: Array, shares: Array, reused: Any) -> Array:
        flat = np.zeros(len(shares), dtype=bool) if reused is None else reused
        raw = np.zeros((len(shares), self.width, self.width))
        stacked, by_row = [], None
        for k, rows in weighty_rows(shares):
            if rows is None and not flat[k]:
                stacked.append(k)
                continue
            if by_row is None:
                by_row = chunk.T.copy()  # whole rows are far quicker to pick than columns
            rows = np.arange(len(by_row)) if rows is None else rows
            roots = np.sqrt(shares[k].take(rows), dtype=np.float64 if flat[k] else self.dtype)
            weighted = by_row.take(rows, axis=0) * roots[:, None]
            raw[k] = weighted.T @ weighted
        for some in self._batches(len(stacked), chunk):
            share = shares[stacked[some], None]
            for top, bottom in pairwise([0, *self.edges[1:] + 1]):
                sums = (share * chunk[top:bottom]).reshape(-1, chunk.shape[1]) @ chunk[:bottom].T
                raw[stacked[some], top:bottom, :bottom] = sums.reshape(len(share), -1, bottom)
        return raw

    def _batches(self, components: int, chunk: Array) -> list[slice]:
        together = max(1, CACHE_NUMBERS // (self.height * chunk.shape[1]))
        return [slice(first, first + together) for first in range(0, components, together)]

    def moments(self, sums: Array) -> Moments:
        lower = np.tril(sums)  # all that the bands are sure to fill
        return centred_moments(lower + np.tril(lower, -1).mT, self.frame)

    def risk(self, moments: Moments, step: Array) -> float:
        return self.frame.risk(moments, step)


def _contending(densities: Array) -> Array:
    return ~(densities < densities.max(0) - OUTCLASSED)  # so that an overflow contends too
