"""The exact E-step for correlated Gaussian columns with missing values.

With precision matrix P and residual r, set to zero in the missing columns m, those columns have
conditional covariance C = inv(P[m, m]) and conditional residual -C (P r)[m]. The marginal density
is the full density at the completed row times (2 pi)^(|m|/2) sqrt(det C). So a pattern of missing
values costs |m|^3 operations, not n_columns^3.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfuse.families.gaussian.kernels.features import standardised_terms
from shardfuse.families.gaussian.kernels.two_pass import TwoPassDiagonalKernel
from shardfuse.families.kernel import Kernel, KernelSpec, Parameters, Precision, Standardiser, Terms
from shardfuse.statistics.groups import ratio
from shardfuse.statistics.linalg import LOG_2PI, diagonal, outer
from shardfuse.statistics.moments import FullMoments
from shardfuse.table import Array, missing_patterns

OFFSET_RELIEF = 100  # an offset is subtracted before anything is squared, so it does less harm
WORTH_A_GROUP = 1500  # rows x n_missing^3 that pay for the calls that one more group takes


@dataclass(frozen=True)
class Group:
    """Rows with equally many missing values."""

    rows: Array  # (n,)
    columns: Array  # (n_missing, n), or (n_missing, 1) if all the rows share one pattern
    cells: Array  # (n_missing, n): positions in the flattened chunk


@dataclass(frozen=True)
class IncompleteChunk:
    x: Array  # zero where a value is missing
    observed_mask: Array
    groups: list[Group]


def group_rows(missing: Array) -> Iterator[Group]:
    counts = missing.sum(0)
    _, pattern = missing_patterns(missing.T)
    repeats = np.bincount(pattern)
    common = (repeats[pattern] - 1) * counts**3 >= WORTH_A_GROUP
    label = np.where(common, len(missing) + 1 + pattern, counts)
    for value in np.unique(label[counts > 0]):
        rows = np.flatnonzero(label == value)
        shown = rows[:1] if value > len(missing) else rows
        columns = np.nonzero(missing.T[shown])[1].reshape(len(shown), -1).T
        yield Group(rows, columns, columns * missing.shape[1] + rows)


def invert_many(matrices: Array) -> tuple[Array, Array]:
    """Invert (K, m, m, n) in place with the sweep operator; also return log-determinants."""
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


class MissingKernel(Kernel):
    """For rows with any patterns of missing values."""

    def __init__(self, spec: KernelSpec) -> None:
        sample, precision, standardiser = spec.sample, spec.precision, spec.standardiser
        self.per_component = precision is not Precision.SINGLE
        # Residuals are taken per component, so float64 needs no shared centre.
        self.standardiser = (
            Standardiser(0 * standardiser.centre, 1 + 0 * standardiser.scale)
            if self.per_component
            else standardiser
        )
        self.filler, self.dtype = standardiser.centre, precision.dtype
        self.columns = len(sample)
        self.width = 4 * self.columns
        counts = np.isnan(sample).sum(0)
        self.rare_cost = float(np.sum(counts**2) / max(1, np.count_nonzero(counts)))

    def chunk_rows(self, n_components: int) -> int:
        return int(np.clip(2**20 / (n_components * (self.columns + self.rare_cost)), 64, 8192))

    def encode(self, x: Array) -> IncompleteChunk:
        missing = np.isnan(x)
        standardised = self.standardiser.apply(x, np.empty(x.shape, self.dtype))
        np.copyto(standardised, 0, where=missing)
        return IncompleteChunk(
            standardised, np.ascontiguousarray(~missing, self.dtype), list(group_rows(missing))
        )

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        mean, white, normaliser, error_bound = standardised_terms(parameters, self.standardiser)
        conditioning = (
            (white**2).sum(1) * diagonal(parameters["covariance"]) / self.standardiser.scale**2
        )
        worst = max(conditioning.max(), error_bound.max() / OFFSET_RELIEF)
        arrays = (mean, white, white.mT @ white, offset - normaliser)
        unit = np.log(self.standardiser.scale) + LOG_2PI / 2
        return Terms(
            0.0 if self.per_component else worst,
            tuple(a.astype(self.dtype) for a in (*arrays, unit)),
        )

    def log_density(self, terms: Terms, chunk: IncompleteChunk) -> tuple[Array, Any]:
        mean, white, precision, constant, unit = terms.arrays
        residual = chunk.x - mean[:, :, None]
        residual *= chunk.observed_mask
        flat = residual.reshape(len(mean), -1)
        gradients = (precision @ residual).reshape(flat.shape)
        densities = constant[:, None] + unit @ (1 - chunk.observed_mask)
        conditionals = []
        for group in chunk.groups:
            entries = group.columns[:, None] * self.columns + group.columns
            conditional, log_determinant = invert_many(
                precision.reshape(len(mean), -1).take(entries, axis=1)
            )
            gradient = gradients.take(group.cells, axis=1)
            if group.columns.shape[1] == 1:
                flat[:, group.cells] = -conditional[..., 0] @ gradient
            else:
                flat[:, group.cells] = -np.einsum("kabn,kbn->kan", conditional, gradient)
            densities[:, group.rows] -= log_determinant / 2
            conditionals.append((entries, conditional))
        whitened = np.matmul(white, residual, out=gradients.reshape(residual.shape))
        densities -= np.einsum("kjn,kjn->kn", whitened, whitened) / 2
        return densities, (mean, residual, conditionals)

    def accumulate(self, chunk: IncompleteChunk, resp: Array, reused: Any) -> FullMoments:
        observed = (resp @ chunk.observed_mask.T).astype(np.float64)
        if reused is None:
            return self._start(chunk, resp.astype(np.float64), observed)
        origin, residual, conditionals = reused
        weight = resp.sum(1, dtype=np.float64)
        resp = ratio(resp, weight[:, None]).astype(self.dtype)
        shift = residual @ resp[:, :, None]
        residual -= shift
        residual *= np.sqrt(resp)[:, None]
        covariance = (residual @ residual.mT).astype(np.float64)
        starts = np.arange(len(resp))[:, None] * self.columns**2
        for group, (entries, conditional) in zip(chunk.groups, conditionals, strict=True):
            share = resp.take(group.rows, axis=1)
            if group.columns.shape[1] == 1:
                share = share.sum(1, keepdims=True)
            amounts = (conditional * share[:, None, None]).ravel()
            places = (starts + entries.ravel()).ravel()
            covariance += np.bincount(places, amounts, covariance.size).reshape(covariance.shape)
        return FullMoments(weight, observed, origin + shift[:, :, 0].astype(np.float64), covariance)

    def _start(self, chunk: IncompleteChunk, resp: Array, observed: Array) -> FullMoments:
        """With no parameters yet, a missing value gets its column's own mean and variance."""
        x = np.where(chunk.observed_mask, chunk.x, np.nan).astype(np.float64)
        alone = TwoPassDiagonalKernel(self.columns, True).accumulate(x, resp, None)
        filler = (self.filler - self.standardiser.centre) / self.standardiser.scale
        mean = np.where(alone.observed > 0, alone.mean, filler)
        residual = (chunk.x - mean[:, :, None]) * chunk.observed_mask * np.sqrt(resp)[:, None]
        covariance = ratio(residual @ residual.mT, alone.weight[:, None, None])
        overall = alone.total().variance
        variance = np.where(alone.variance > 0, alone.variance, overall)
        covariance += np.eye(self.columns) * (variance * (1 - alone.observed_share))[:, None]
        return FullMoments(alone.weight, observed, mean, covariance)

    def moments(self, sums: FullMoments) -> FullMoments:
        mean = self.standardiser.centre + sums.mean * self.standardiser.scale
        covariance = (sums.covariance + sums.covariance.mT) / 2 * outer(self.standardiser.scale)
        return FullMoments(sums.weight, sums.observed, mean, covariance)

    def error_bound(self, moments: FullMoments, resolution: Array) -> float:
        return (
            1.0
            if self.per_component
            else self.standardiser.error_bound(moments, resolution) / OFFSET_RELIEF
        )
