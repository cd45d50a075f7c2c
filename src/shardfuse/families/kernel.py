"""Kernels: how a family scores and summarises chunks of rows in the E-step.

Chunks are laid out (n_columns, n_rows), and results (K, n_rows), so that every elementwise
operation runs along a long contiguous axis. `resp` is the (K, n_rows) responsibilities, times the
rows' weights. An error bound is the factor by which the arithmetic amplifies rounding errors.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from shardfuse.statistics.moments import DiagonalMoments, FullMoments, Moments
from shardfuse.table import Array

Parameters = dict[str, Array]

MAX_SINGLE_ERROR = 2e4  # leaves float32 three digits in the worst direction
MAX_DOUBLE_ERROR = 1e6  # leaves float64 ten
LOG_ZERO = -1e250  # stands for log 0 in matrix products, where -inf times 0 would be NaN
IMPOSSIBLE = -1e200  # a log-density below this came from LOG_ZERO


def select_components(parameters: Parameters, index: Array | slice | int) -> Parameters:
    return {name: values[index] for name, values in parameters.items()}


def stack_parameters(parts: Sequence[Parameters]) -> Parameters:
    """Concatenate the components of all parts."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def rows_in_cache(numbers: int) -> int:
    """Return how many rows a chunk may have, if a pass touches so many numbers for each."""
    return int(np.clip(2**20 // numbers, 256, 2**17))


def even_slices(n_rows: int, pieces: int) -> list[slice]:
    """Cut rows into at most so many runs of one length, which fills whole cache lines."""
    length = -(-n_rows // (16 * pieces)) * 16
    return [slice(start, min(start + length, n_rows)) for start in range(0, n_rows, length)]


class Precision(IntEnum):
    SINGLE = 0  # float32 inside a chunk, about one centre for all components
    DOUBLE = 1  # the same in float64
    TWO_PASS = 2  # float64 about each component's own mean

    @property
    def dtype(self) -> type[np.floating[Any]]:
        return np.float32 if self is Precision.SINGLE else np.float64

    @classmethod
    def safe_for(cls, error_bound: float) -> "Precision":
        """Return the cheapest precision that leaves enough digits."""
        if error_bound < MAX_SINGLE_ERROR:
            return cls.SINGLE
        return cls.DOUBLE if error_bound < MAX_DOUBLE_ERROR else cls.TWO_PASS


@dataclass(frozen=True)
class Standardiser:
    """A centre and a scale for each column, near the data's own, that keep products small."""

    centre: Array
    scale: Array

    @classmethod
    def of(cls, sample: Array) -> "Standardiser":
        """Centre on the median: it is a value of the data, and outliers do not move it."""
        ordered = np.sort(sample, axis=1)  # NaN goes last
        middle = np.isfinite(ordered).sum(1, keepdims=True) // 2
        centre = np.nan_to_num(np.take_along_axis(ordered, middle, axis=1)[:, 0])
        scale = np.nan_to_num(np.abs(sample - centre[:, None])).mean(1)
        # A power of two, by which scaling is exact in any precision.
        return cls(centre, np.exp2(np.rint(np.log2(np.where(scale > 1e-300, scale, 1.0)))))

    @cached_property
    def magnitude(self) -> float:
        """The most powers of ten by which any scale differs from 1."""
        return float(np.abs(np.log10(self.scale)).max())

    def apply(self, x: Array, out: Array) -> Array:
        """Write (x - centre) / scale to `out`, which may be float32."""
        centre, factor = self.centre[:, None], 1 / self.scale[:, None]
        if self.magnitude > 20:  # unscaled, it would not fit float32
            return np.multiply(x - centre, factor, out=out, casting="unsafe")
        np.subtract(x, centre, out=out, casting="unsafe")
        return np.multiply(out, factor.astype(out.dtype), out=out) if self.magnitude else out

    def error_bound(self, moments: DiagonalMoments | FullMoments, resolution: Array) -> float:
        """Return the cancellation in these variances, had they been summed about `centre`."""
        offset = (moments.mean - self.centre) ** 2 * (moments.observed > 0)
        return float((offset / np.maximum(moments.variance, resolution**2 / 12 + 1e-300)).max())


@dataclass(frozen=True)
class KernelSpec:
    """What a family needs to know of a table to choose a kernel for it."""

    sample: Array  # (n_columns, n): rows that are typical of the table
    n_rows: int
    precision: Precision
    has_missing: bool
    only_factor: bool  # no other factor's densities are added to this one's
    scores_only: bool  # no statistics will be gathered, and no chunk kept

    @cached_property
    def standardiser(self) -> Standardiser:
        """Float64 has the range to do without most scaling, which spares a pass."""
        full = Standardiser.of(self.sample)
        unscaled = self.precision is not Precision.SINGLE and full.magnitude < 10
        return Standardiser(full.centre, np.ones_like(full.scale)) if unscaled else full

    def empty_chunk(self, height: int, x: Array) -> Array:
        """Allocate a chunk for `x`. Rows that are only scored keep their memory order."""
        by_row = self.scores_only and x.strides[0] < x.strides[1]
        return np.empty((height, x.shape[1]), self.precision.dtype, "F" if by_row else "C")


@dataclass(frozen=True)
class Terms:
    """Parameters in the form that one kernel computes with."""

    error_bound: float  # of the log-densities, in SINGLE and DOUBLE
    arrays: tuple[Any, ...]
    log_peak: Array | None = None  # (K,): the log-density at the mode, for `LeaveOneOut`


class Kernel(ABC):
    """A family's arithmetic on one table in one precision. It holds no parameters."""

    width: int  # numbers per row that each component is multiplied with

    @property
    def stored(self) -> int:
        """The numbers per row in an encoded chunk."""
        return self.width

    def suited_to(self, n_components: int) -> "Kernel":
        """Return this kernel, or an equivalent that is quicker for so many components."""
        return self

    def chunk_rows(self, n_components: int) -> int:
        return rows_in_cache(self.width + 2 * n_components)

    @abstractmethod
    def encode(self, x: Array) -> Any:
        """Compute what does not depend on the parameters, and so can be cached between passes."""

    def expand(self, encoded: Any) -> Any:
        """Add what is quicker to compute in each pass than to fetch from memory."""
        return encoded

    @abstractmethod
    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        """Get ready to score chunks, adding `offset` to each component's log-density."""

    @abstractmethod
    def log_density(self, terms: Terms, chunk: Any) -> tuple[Array, Any]:
        """Return (K, n_rows), without the base measure, and anything that `accumulate` reuses."""

    @abstractmethod
    def accumulate(self, chunk: Any, resp: Array, reused: Any) -> Any:
        """Return the chunk's weighted sums, in any form that adds up over chunks."""

    def accumulate_all(self, x: Array) -> Any:
        """Accumulate, in float64, for one component that holds every row of a raw chunk."""
        return self.accumulate(self.expand(self.encode(x)), np.ones((1, x.shape[1])), None)

    def moments(self, sums: Any) -> Moments:
        """Turn the sums over all chunks into moments in the data's units."""
        return sums

    def error_bound(self, moments: Any, resolution: Array) -> float:
        """Return the error bound of moments that this kernel computed."""
        return 1.0

    def rounding_error(self, terms: Terms, sums: Any) -> float:
        """Return what the total log-likelihood lost when the terms were rounded."""
        return 0.0
