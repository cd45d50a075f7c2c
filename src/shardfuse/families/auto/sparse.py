"""The Gaussian of normal scores, with an E-step for tables in which piles leave most of them out.

With S = inv(covariance[o, o]) and a = S r over a row's observed columns o, both padded with zeros,
the completed residual has mean C a and second moment C + C (a a' - S) C, where C is the covariance.
So a row costs |o|^3 operations, where the usual kernel takes the cube of its missing columns.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardfuse.families.gaussian.full import FullGaussian
from shardfuse.families.gaussian.kernels.missing import MissingKernel, group_rows, invert_many
from shardfuse.families.kernel import Kernel, KernelSpec, Parameters, Precision, Terms
from shardfuse.statistics.groups import ratio
from shardfuse.statistics.linalg import LOG_2PI, outer
from shardfuse.statistics.moments import FullMoments
from shardfuse.table import Array

SLIGHT_WORK = 500  # for each row and component, below which the usual kernel is as quick


def inversion_work(missing: Array) -> tuple[float, float]:
    """Return the mean work for a row of an (n_columns, n) mask: as usual, and by `SparseKernel`."""
    counts = missing.sum(0).astype(float)
    return float(np.mean(counts**3)), SLIGHT_WORK + float(np.mean((len(missing) - counts) ** 3))


@dataclass(frozen=True)
class ScoreGaussian(FullGaussian):
    def kernel(self, spec: KernelSpec) -> Kernel:
        usual, sparse = inversion_work(np.isnan(spec.sample))
        return SparseKernel(spec) if sparse < usual else super().kernel(spec)


class SparseKernel(Kernel):
    """Always computes in float64."""

    def __init__(self, spec: KernelSpec) -> None:
        self.size, self.dtype = len(spec.sample), spec.precision.dtype
        self.width = 4 * self.size
        self.numbers = self.size + np.mean((~np.isnan(spec.sample)).sum(0) ** 2)
        self.start = MissingKernel(replace(spec, precision=Precision.DOUBLE))

    def chunk_rows(self, n_components: int) -> int:
        return int(np.clip(2**20 / (n_components * self.numbers), 64, 8192))

    def encode(self, x: Array) -> Any:
        return x, list(group_rows(~np.isnan(x)))

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        return Terms(0.0, (parameters["mean"], parameters["covariance"], offset))

    def log_density(self, terms: Terms, chunk: Any) -> tuple[Array, Any]:
        (mean, covariance, offset), (x, groups) = terms.arrays, chunk
        densities, parts = np.repeat(offset[:, None], x.shape[1], axis=1), []
        for group in groups:
            entries = group.columns[:, None] * self.size + group.columns
            inverse, log_determinant = invert_many(
                covariance.reshape(len(mean), -1).take(entries, 1)
            )
            residual = x[group.columns, group.rows] - mean[:, group.columns]
            solved = (inverse * residual[:, None]).sum(2)
            distance = (solved * residual).sum(1) + len(entries) * LOG_2PI
            densities[:, group.rows] -= (distance + log_determinant) / 2
            parts.append((entries, inverse, solved))
        return densities.astype(self.dtype), (mean, covariance, parts)

    def accumulate(self, chunk: Any, resp: Array, reused: Any) -> FullMoments:
        (x, groups), resp = chunk, resp.astype(np.float64)
        if reused is None:
            return self.start.moments(self.start.accumulate(self.start.encode(x), resp, None))
        (mean, covariance, parts), weight = reused, resp.sum(1)
        first, second = np.zeros(mean.shape), np.zeros(covariance.shape)
        for group, (entries, inverse, solved) in zip(groups, parts, strict=True):
            share = ratio(resp[:, group.rows], weight[:, None])[:, None]
            _add_at(first, group.columns, solved * share)
            _add_at(
                second, entries, (solved[:, None] * solved[:, :, None] - inverse) * share[:, None]
            )
        shift = (covariance @ first[:, :, None])[:, :, 0]
        second = covariance + covariance @ second @ covariance - outer(shift)
        return FullMoments(weight, resp @ ~np.isnan(x.T), mean + shift, (second + second.mT) / 2)


def _add_at(totals: Array, places: Array, amounts: Array) -> None:
    """Add (K, ..., n) amounts at these places of each component's flattened total."""
    starts = totals[0].size * np.arange(len(totals))[:, None]
    index = starts + np.broadcast_to(places, amounts.shape[1:]).ravel()
    totals += np.bincount(index.ravel(), amounts.ravel(), totals.size).reshape(totals.shape)
