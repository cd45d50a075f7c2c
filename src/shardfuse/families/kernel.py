"""How a family takes part in one fused pass over chunks of rows.

Chunks are laid out columns x rows, and results components x rows, so that every elementwise
operation runs along a long contiguous axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from shardfuse.statistics.statistics import Moments
from shardfuse.table import Array

Parameters = dict[str, Array]

SINGLE_RISK = 2e4  # leaves float32 three digits in the worst direction
LOG_ZERO = -1e250  # stands for log 0 in matrix products, where -inf times 0 would be NaN
IMPOSSIBLE = -1e200  # a log-density below this came from LOG_ZERO


def components_of(parameters: Parameters, index: Array | slice | int) -> Parameters:
    return {name: values[index] for name, values in parameters.items()}


def side_by_side(parts: Sequence[Parameters]) -> Parameters:
    """Put the components of all parts in one set of parameters."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def rows_in_cache(numbers: int) -> int:
    """How many rows a chunk may have, if a pass touches so many numbers for each."""
    return int(np.clip(2**20 // numbers, 256, 2**17))


def even_slices(rows: int, pieces: int) -> list[slice]:
    """Cut rows into at most so many runs of one length, which fills whole cache lines."""
    length = -(-rows // (16 * pieces)) * 16
    return [slice(start, min(start + length, rows)) for start in range(0, rows, length)]


class Precision(IntEnum):
    SINGLE = 0  # float32 inside a chunk, about one centre for all components
    DOUBLE = 1  # the same in float64
    CAREFUL = 2  # float64 about each component's own centre

    @property
    def dtype(self) -> type[np.floating[Any]]:
        return np.float32 if self is Precision.SINGLE else np.float64

    @classmethod
    def safe_for(cls, risk: float) -> "Precision":
        """Return the cheapest precision that survives rounding errors amplified by `risk`."""
        return cls.SINGLE if risk < SINGLE_RISK else cls.DOUBLE if risk < 1e6 else cls.CAREFUL


@dataclass(frozen=True)
class Frame:
    """An origin and a unit for each column, near the data, that keep products small."""

    centre: Array
    scale: Array

    @classmethod
    def around(cls, sample: Array) -> "Frame":
        """Centre on the median: it is a value of the data, and outliers do not move it."""
        ordered = np.sort(sample, axis=1)  # gaps go last
        middle = np.isfinite(ordered).sum(1, keepdims=True) // 2
        centre = np.nan_to_num(np.take_along_axis(ordered, middle, axis=1)[:, 0])
        scale = np.nan_to_num(np.abs(sample - centre[:, None])).mean(1)
        # A power of two, by which scaling is exact in any precision.
        return cls(centre, np.exp2(np.rint(np.log2(np.where(scale > 1e-300, scale, 1.0)))))

    @cached_property
    def orders(self) -> float:
        """By how many powers of ten the units are off 1, at most."""
        return float(np.abs(np.log10(self.scale)).max())

    def place(self, x: Array, out: Array) -> Array:
        centre, factor = self.centre[:, None], 1 / self.scale[:, None]
        if self.orders > 20:  # unscaled, it would not fit float32
            return np.multiply(x - centre, factor, out=out, casting="unsafe")
        np.subtract(x, centre, out=out, casting="unsafe")
        return np.multiply(out, factor.astype(out.dtype), out=out) if self.orders else out

    def risk(self, moments: Moments, step: Array) -> float:
        """How much of these variances was lost by measuring them from `centre`."""
        offset = (moments.mean - self.centre) ** 2 * (moments.observed > 0)
        return float((offset / np.maximum(moments.variance, step**2 / 12 + 1e-300)).max())


@dataclass(frozen=True)
class Job:
    """What a family is asked to make a kernel for."""

    sample: Array  # columns x rows, typical of the table
    precision: Precision
    gaps: bool
    rows: int  # in the table
    alone: bool  # no other factor's densities are added to this one's
    scores_only: bool  # no statistics will be gathered, and no chunk kept

    @cached_property
    def frame(self) -> Frame:
        """Double precision has the range to do without most units, which spares a pass."""
        frame = Frame.around(self.sample)
        roomy = self.precision is not Precision.SINGLE and frame.orders < 10
        return Frame(frame.centre, np.ones_like(frame.scale)) if roomy else frame

    def empty_chunk(self, height: int, x: Array) -> Array:
        """Products take either order, so rows that are only scored are not transposed."""
        by_row = self.scores_only and x.strides[0] < x.strides[1]
        return np.empty((height, x.shape[1]), self.precision.dtype, "F" if by_row else "C")


@dataclass(frozen=True)
class Terms:
    """Parameters in the form that one kernel computes with."""

    risk: float  # by how much rounding errors are amplified in SINGLE and DOUBLE
    arrays: tuple[Any, ...]
    peak: Array | None = None  # (K,): the log-density at the mode, where `leave_out` can use it


class Kernel(ABC):
    """A family's arithmetic on one table in one precision. It holds no parameters."""

    width: int  # numbers per row that each component is multiplied with

    @property
    def stored(self) -> int:
        """Numbers per row in an encoded chunk."""
        return self.width

    def suited_to(self, components: int) -> "Kernel":
        """Return this kernel, or an equivalent that is quicker for so many components."""
        return self

    def chunk_rows(self, components: int) -> int:
        return rows_in_cache(self.width + 2 * components)

    @abstractmethod
    def encode(self, x: Array) -> Any:
        """Turn a chunk into whatever does not depend on the parameters, and so can be kept."""

    def expand(self, encoded: Any) -> Any:
        """Add what is quicker to work out in each pass than to fetch from memory."""
        return encoded

    @abstractmethod
    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        """Get ready to score chunks, adding `offset` to each component's log-density."""

    @abstractmethod
    def log_density(self, terms: Terms, chunk: Any) -> tuple[Array, Any]:
        """Return (K, rows), without the base measure, and anything that `accumulate` reuses."""

    @abstractmethod
    def accumulate(self, chunk: Any, shares: Array, reused: Any) -> Any:
        """Return a value that adds up over chunks. `shares` is (K, rows)."""

    def accumulate_all(self, x: Array) -> Any:
        """Accumulate, in float64, for one component that holds every row of a raw chunk."""
        return self.accumulate(self.expand(self.encode(x)), np.ones((1, x.shape[1])), None)

    def moments(self, sums: Any) -> Moments:
        return sums

    def risk(self, moments: Moments, step: Array) -> float:
        """By how much rounding errors were amplified in these moments."""
        return 1.0

    def rounding(self, terms: Terms, sums: Any) -> float:
        """What rounding the terms took from the total log-likelihood."""
        return 0.0


def shared_chunk_rows(kernels: list[Kernel], components: int) -> int:
    """Each kernel costs its own calls for a chunk, so only memory makes many shorten it."""
    sizes = [kernel.chunk_rows(components) for kernel in kernels]
    return min(*sizes, max(512, int(8 / sum(1 / size for size in sizes))))
