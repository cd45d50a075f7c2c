"""Curved families that users define with a plain function."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.families.base import Domain, Family
from shardfuse.families.curved.base import Curved
from shardfuse.families.curved.newton import maximise
from shardfuse.families.kernel import Parameters
from shardfuse.limits import MAX_THETA
from shardfuse.statistics.moments import Moments
from shardfuse.table import Array

Map = Callable[[Array], Mapping[str, Any]]

STARTS, TRIES = 64, 4


@dataclass(frozen=True, eq=False)
class Region:
    """Where theta may be. The search runs in free coordinates, which no bound confines."""

    low: Array
    high: Array
    start: Array  # (starts, size)

    @classmethod
    def of(cls, start: Any, bounds: Any) -> "Region":
        if start is None and bounds is None:
            raise UsageError("give start=, bounds= or both, so that theta has a length")
        try:
            given = None if start is None else np.array(start, dtype=float, ndmin=2)
            if bounds is None and given is not None:
                bounds = [(None, None)] * given.shape[1]
            low, high = np.array(bounds, dtype=float, ndmin=2).T
        except (TypeError, ValueError):
            raise UsageError(
                "start must be a theta or a list of them, and bounds a (low, high) for each entry"
            ) from None
        low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
        if low.ndim > 1 or not 0 < len(low) <= MAX_THETA or not (low < high).all():
            raise UsageError(f"theta must have 1 to {MAX_THETA} entries, each with low below high")
        region = cls(low, high, np.empty((0, len(low))))
        if given is None:
            return replace(region, start=region.theta(np.zeros((1, len(low)))))
        if given.shape[1:] != low.shape or not ((low < given) & (given < high)).all():
            raise UsageError(f"start must have {len(low)} finite number(s), inside the bounds")
        return replace(region, start=given)

    def _kinds(self) -> list[Array]:
        above, below = np.isfinite(self.low), np.isfinite(self.high)
        return [above & below, above, below]

    def theta(self, free: Array) -> Array:
        with np.errstate(all="ignore"):
            grown = np.exp(free)
            between = np.minimum(self.low + (self.high - self.low) / (1 + 1 / grown), self.high)
            return np.select(self._kinds(), [between, self.low + grown, self.high - grown], free)

    def free(self, theta: Array) -> Array:
        with np.errstate(all="ignore"):
            above, below = np.log(theta - self.low), np.log(self.high - theta)
            return np.select(self._kinds(), [above - below, above, below], theta)

    @cached_property
    def starts(self) -> Array:
        """The given starts, and points that cover the bounds evenly (Roberts's sequence)."""
        size, ratio = len(self.low), 2.0
        for _ in range(30):
            ratio = (1 + ratio) ** (1 / (size + 1))
        even = (0.5 + np.outer(1 + np.arange(STARTS * size), ratio ** -(1.0 + np.arange(size)))) % 1
        given, spread = self.free(self.start), np.log(even / (1 - even))
        boxed, above, below = self._kinds()
        around = given[0] + spread * np.where(above | below, 3, np.maximum(np.abs(given[0]), 1))
        return np.concatenate([given, np.where(boxed, spread, around)])


@dataclass(frozen=True, kw_only=True)
class Defined(Curved):
    title: str
    base: Family
    map: Map = field(repr=False)
    region: Region = field(repr=False)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.title

    @property
    def support(self) -> Domain:  # type: ignore[override]
        return self.base.support

    @property
    def size(self) -> int:
        return len(self.region.low)

    @cached_property
    def parent(self) -> Family:
        return self.base.bind(self.columns, {})[0]

    def bind(self, columns: Sequence[str], labels: Mapping[str, Sequence[str]]) -> list[Self]:
        bound = replace(self, columns=tuple(columns))
        try:
            bound.validate({"theta": self.region.start})
        except ShardfuseError as error:
            raise ShardfuseError(f"at the start of {self.name}, {error}") from None
        return [bound]

    def alone(self) -> Self:
        if self.columns:
            return self
        sizes = [n for value in self.map(self.region.start[0]).values() for n in np.shape(value)]
        return self.bind([str(index) for index in range(max(sizes, default=1))], {})[0]

    def validate(self, parameters: Parameters) -> None:
        theta = parameters["theta"]
        slack = 1e-12 * np.abs(theta)  # an average of values on a bound can round past it
        if ((theta + slack < self.region.low) | (theta - slack > self.region.high)).any():
            raise ShardfuseError(f"'theta' is outside the bounds of {self.name}")
        super().validate(parameters)

    def point(self, theta: Array) -> Parameters:
        return self._together(theta) if self._takes_many else self._one_by_one(theta)

    def loglik(self, theta: Array, moments: Moments) -> Array:
        try:
            point = self.point(theta)
            values = self.parent.expected_loglik(point, moments, paired=True)
        except (ArithmeticError, ValueError):  # as from math.sqrt, or a Cholesky factorisation
            if len(theta) == 1:
                return np.array([-np.inf])
            halves = slice(len(theta) // 2), slice(len(theta) // 2, None)
            return np.concatenate([self.loglik(theta[half], moments[half]) for half in halves])
        for name, domain in self.parent.domains.items():
            values[~domain.holds(point[name]).reshape(len(theta), -1).all(1)] = -np.inf
        return values

    def solve(self, moments: Moments, resolution: Array | None) -> Array:
        region = self.region
        if resolution is not None:
            moments = self._floored(moments, resolution)
        starts = np.broadcast_to(region.starts, (len(moments.weight), *region.starts.shape))
        free = maximise(lambda at, own: self.loglik(region.theta(at), moments[own]), starts, TRIES)
        return region.theta(free)

    def _floored(self, moments: Moments, resolution: Array | None) -> Moments:
        """The moments of the parent's own estimate, whose floors keep a component from collapse."""
        expected = self.parent.expect(self.parent.estimate(moments, resolution), moments.weight)
        return replace(expected, observed=moments.observed)

    def _one_by_one(self, theta: Array) -> Parameters:
        shapes, points = self.parent.shapes(), [self.map(one) for one in theta.copy()]
        if not isinstance(points[0], Mapping) or points[0].keys() != shapes.keys():
            raise ShardfuseError(f"the map must return a dict with the keys {', '.join(shapes)}")
        try:
            return {
                name: np.array([np.broadcast_to(point[name], shape) for point in points], float)
                for name, shape in shapes.items()
            }
        except (TypeError, ValueError):
            raise ShardfuseError(
                f"for {len(self.columns)} column(s) the map must return the shapes {shapes}; "
                "check the columns that are modelled"
            ) from None

    def _together(self, theta: Array) -> Parameters:
        """Call the map once, with an array in place of each entry of theta."""
        count = max(len(theta), len(self.columns) + 2)  # so that no other axis has this length
        point = self.map(np.resize(theta, (count, self.size)).T)

        def gather(value: Any, shape: tuple[int, ...]) -> Array:
            if isinstance(value, list | tuple):
                value = np.stack([gather(entry, shape[1:]) for entry in value])
            array = np.asarray(value, dtype=float)
            many = array.shape[-1:] == (count,)
            return np.broadcast_to(array if many else array[..., None], (*shape, count))

        return {
            name: np.moveaxis(gather(point[name], shape), -1, 0)[: len(theta)].copy()
            for name, shape in self.parent.shapes().items()
        }

    @cached_property
    def _takes_many(self) -> bool:
        """Whether one call for many thetas gives what a call for each does."""
        probes = self.region.theta(self.region.starts[:16])
        try:
            with np.errstate(all="ignore"):
                each, once = self._one_by_one(probes), self._together(probes)
        except Exception:  # if the fault is not the arrays', a single call will show it
            return False
        return all(np.allclose(each[k], once[k], 1e-9, 0, equal_nan=True) for k in each)
