"""Exact EM for correlated Gaussian columns with gaps.

With precision matrix P and residual r (zero at the gaps m), the gaps have conditional covariance
C = inv(P[m, m]) and conditional residual -C (P r)[m]. The marginal density is the full density at
the filled row times (2 pi)^(|m|/2) sqrt(det C). So a pattern costs |m|^3, not columns^3.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfuse.families.gaussian.covariance import LOG_2PI, diagonal, outer
from shardfuse.families.gaussian.kernels.features import whiten_in_frame
from shardfuse.families.gaussian.kernels.two_pass import CarefulKernel
from shardfuse.families.kernel import Frame, Job, Kernel, Parameters, Precision, Terms
from shardfuse.statistics.statistics import Moments, ratio
from shardfuse.table import Array, gap_patterns

OFFSET_RELIEF = 100
WORTH_A_GROUP = 1500  # rows x gaps^3 that pay for the calls that one more group takes


@dataclass(frozen=True)
class Group:
    """Rows with equally many gaps."""

    rows: Array  # (n,)
    columns: Array  # (gaps, n), or (gaps, 1) if all the rows share one pattern
    cells: Array  # (gaps, n): positions in the flattened chunk


@dataclass(frozen=True)
class Chunk:
    x: Array  # zero at the gaps
    seen: Array
    groups: list[Group]


def group_rows(gaps: Array) -> Iterator[Group]:
    counts = gaps.sum(0)
    _, pattern = gap_patterns(gaps.T)
    repeats = np.bincount(pattern)
    common = (repeats[pattern] - 1) * counts**3 >= WORTH_A_GROUP
    label = np.where(common, len(gaps) + 1 + pattern, counts)
    for value in np.unique(label[counts > 0]):
        rows = np.flatnonzero(label == value)
        shown = rows[:1] if value > len(gaps) else rows
        columns = np.nonzero(gaps.T[shown])[1].reshape(len(shown), -1).T
        yield Group(rows, columns, columns * gaps.shape[1] + rows)


def invert_many(matrices: Array) -> tuple[Array, Array]:
    """Invert (K, m, m, n) in place by sweeping, all at once; also return log-determinants."""
    log_determinant: Any = 0
    for index in range(matrices.shape[1]):
        pivot = matrices[:, index, index].copy()
        row = matrices[:, index] / pivot[:, None]
        if matrices.shape[1] > 1:
            matrices -= matrices[:, :, index, None] * row[:, None]
        matrices[:, index], matrices[:, :, index] = row, row
        matrices[:, index, index] = -1 / pivot
        log_determinant = log_determinant + np.log(pivot)
    return np.negative(matrices, out=matrices), log_determinant


class GapKernel(Kernel):
    def __init__(self, job: Job) -> None:
        sample, precision, frame = job.sample, job.precision, job.frame
        self.careful = precision is not Precision.SINGLE
        # Residuals are taken per component, so float64 needs no shared centre.
        self.frame = Frame(0 * frame.centre, 1 + 0 * frame.scale) if self.careful else frame
        self.filler, self.dtype = frame.centre, precision.dtype
        self.columns = len(sample)
        self.width = 4 * self.columns
        counts = np.isnan(sample).sum(0)
        self.rare_cost = float(np.sum(counts**2) / max(1, np.count_nonzero(counts)))

    def chunk_rows(self, components: int) -> int:
        return int(np.clip(2**20 / (components * (self.columns + self.rare_cost)), 64, 8192))

    def encode(self, x: Array) -> Chunk:
        gaps = np.isnan(x)
        placed = self.frame.place(x, np.empty(x.shape, self.dtype))
        np.copyto(placed, 0, where=gaps)
        return Chunk(placed, np.ascontiguousarray(~gaps, self.dtype), list(group_rows(gaps)))

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        mean, white, normaliser, risk = whiten_in_frame(parameters, self.frame)
        # An offset is subtracted before anything is squared, so it does far less harm here.
        flatness = (white**2).sum(1) * diagonal(parameters["covariance"]) / self.frame.scale**2
        worst = max(flatness.max(), risk.max() / OFFSET_RELIEF)
        arrays = (mean, white, white.mT @ white, offset - normaliser)
        unit = np.log(self.frame.scale) + LOG_2PI / 2
        return Terms(
            0.0 if self.careful else worst, tuple(a.astype(self.dtype) for a in (*arrays, unit))
        )

    def log_density(self, terms: Terms, chunk: Chunk) -> tuple[Array, Any]:
        mean, white, precision, constant, unit = terms.arrays
        residual = chunk.x - mean[:, :, None]
        residual *= chunk.seen
        flat = residual.reshape(len(mean), -1)
        pulls = (precision @ residual).reshape(flat.shape)
        densities = constant[:, None] + unit @ (1 - chunk.seen)
        conditionals = []
        for group in chunk.groups:
            entries = group.columns[:, None] * self.columns + group.columns
            conditional, log_determinant = invert_many(
                precision.reshape(len(mean), -1).take(entries, axis=1)
            )
            pull = pulls.take(group.cells, axis=1)
            if group.columns.shape[1] == 1:
                flat[:, group.cells] = -conditional[..., 0] @ pull
            else:
                flat[:, group.cells] = -np.einsum("kabn,kbn->kan", conditional, pull)
            densities[:, group.rows] -= log_determinant / 2
            conditionals.append((entries, conditional))
        whitened = np.matmul(white, residual, out=pulls.reshape(residual.shape))
        densities -= np.einsum("kjn,kjn->kn", whitened, whitened) / 2
        return densities, (mean, residual, conditionals)

    def accumulate(self, chunk: Chunk, shares: Array, reused: Any) -> Moments:
        observed = (shares @ chunk.seen.T).astype(np.float64)
        if reused is None:
            return self._start(chunk, shares.astype(np.float64), observed)
        origin, residual, conditionals = reused
        weight = shares.sum(1, dtype=np.float64)
        shares = ratio(shares, weight[:, None]).astype(self.dtype)
        shift = residual @ shares[:, :, None]
        residual -= shift
        residual *= np.sqrt(shares)[:, None]
        spread = (residual @ residual.mT).astype(np.float64)
        starts = np.arange(len(shares))[:, None] * self.columns**2
        for group, (entries, conditional) in zip(chunk.groups, conditionals, strict=True):
            share = shares.take(group.rows, axis=1)
            if group.columns.shape[1] == 1:
                share = share.sum(1, keepdims=True)
            amounts = (conditional * share[:, None, None]).ravel()
            places = (starts + entries.ravel()).ravel()
            spread += np.bincount(places, amounts, spread.size).reshape(spread.shape)
        return Moments(weight, observed, origin + shift[:, :, 0].astype(np.float64), spread)

    def _start(self, chunk: Chunk, shares: Array, observed: Array) -> Moments:
        """With no parameters yet, a gap gets its column's own mean and variance."""
        x = np.where(chunk.seen, chunk.x, np.nan).astype(np.float64)
        alone = CarefulKernel(self.columns, joint=False, gaps=True).accumulate(x, shares, None)
        filler = (self.filler - self.frame.centre) / self.frame.scale
        mean = np.where(alone.observed > 0, alone.mean, filler)
        residual = (chunk.x - mean[:, :, None]) * chunk.seen * np.sqrt(shares)[:, None]
        spread = ratio(residual @ residual.mT, alone.weight[:, None, None])
        overall = alone.total().variance
        variance = np.where(alone.variance > 0, alone.variance, overall)
        spread += np.eye(self.columns) * (variance * (1 - alone.seen))[:, None]
        return Moments(alone.weight, observed, mean, spread)

    def moments(self, sums: Moments) -> Moments:
        assert sums.spread is not None
        mean = self.frame.centre + sums.mean * self.frame.scale
        spread = (sums.spread + sums.spread.mT) / 2 * outer(self.frame.scale)
        return Moments(sums.weight, sums.observed, mean, spread)

    def risk(self, moments: Moments, step: Array) -> float:
        return 1.0 if self.careful else self.frame.risk(moments, step) / OFFSET_RELIEF
