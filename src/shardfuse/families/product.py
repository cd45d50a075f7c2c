"""A product of families over groups of columns. Every model has one, if only of one factor."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import TypeVar

import numpy as np

from shardfuse.families.base import Family, OwnMoments, is_discrete
from shardfuse.families.capabilities import MixedColumns
from shardfuse.families.kernel import Parameters, select_components
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Product:
    """Factors that are independent within a component. Rows are (n_rows, n_columns)."""

    columns: tuple[str, ...]
    factors: tuple[Family, ...]
    resolution: Array  # (n_columns,): how finely each was recorded; 0 if unknown

    @property
    def spec(self) -> str:
        specs = {factor.spec for factor in self.factors}
        whole = self.factors[0].columns == self.columns or all(
            factor.labelled for factor in self.factors
        )
        return specs.pop() if whole and len(specs) == 1 else "product"

    @cached_property
    def mixed(self) -> MixedColumns | None:
        """The factor that chooses how to model its columns. A product has at most one."""
        return next((f for f in self.factors if isinstance(f, MixedColumns)), None)

    @cached_property
    def labels(self) -> dict[str, tuple[str, ...]]:
        own = {factor.columns[0]: factor.axis for factor in self.factors if factor.labelled}
        return own | (self.mixed.labels if self.mixed else {})

    @cached_property
    def whole_ranges(self) -> dict[str, tuple[float, float]]:
        """The least and the greatest value of each column of whole numbers."""
        whole = (f for f in self.factors if f.support.whole)
        own = {name: (f.support.low, f.support.high) for f in whole for name in f.columns}
        return own | (self.mixed.whole_ranges if self.mixed else {})

    @cached_property
    def positions(self) -> list[Array | slice]:
        """Where each factor's columns are; a slice where that spares a copy."""
        position = {name: index for index, name in enumerate(self.columns)}
        found = [np.array([position[name] for name in f.columns]) for f in self.factors]
        return [slice(i[0], i[-1] + 1) if (np.diff(i) == 1).all() else i for i in found]

    def parts(self, rows: Array) -> Iterator[tuple[Family, Array]]:
        """Yield each factor with its part of the rows, as (n_columns, n_rows)."""
        return ((f, rows.T[at]) for f, at in zip(self.factors, self.positions, strict=True))

    def by_column(self, pieces: Sequence[Array]) -> Array:
        """Join one (n, factor's columns) array for each factor, in the order of the columns."""
        joined = np.empty((len(pieces[0]), len(self.columns)), np.result_type(*pieces))
        for at, piece in zip(self.positions, pieces, strict=True):
            joined[:, at] = piece
        return joined

    def split(self, parameters: Parameters) -> list[Parameters]:
        """Return each factor's parameters. In a product their names start "0.", "1.", ..."""
        if len(self.factors) == 1:
            return [parameters]
        return [
            {name: parameters[f"{index}.{name}"] for name in factor.domains}
            for index, factor in enumerate(self.factors)
        ]

    def join(self, parts: Sequence[dict[str, Value]]) -> dict[str, Value]:
        """Undo `split`."""
        if len(parts) == 1:
            return parts[0]
        return {f"{i}.{name}": v for i, part in enumerate(parts) for name, v in part.items()}

    def each(self, parameters: Parameters) -> Iterator[tuple[Family, Parameters]]:
        """Yield each factor with its parameters."""
        return zip(self.factors, self.split(parameters), strict=True)

    def blocks(self, statistics: Statistics) -> Iterator[tuple[Family, OwnMoments, Array]]:
        """Yield each factor with its moments and the resolution of its columns."""
        resolutions = (self.resolution[at] for at in self.positions)
        return zip(self.factors, statistics.blocks, resolutions, strict=True)

    def estimate(self, statistics: Statistics, in_mixture: bool = False) -> Parameters:
        """Return the maximum-likelihood parameters, subject to the floors.

        Variances always have their floor. Discrete probabilities have one only in a mixture, where
        a row must not be impossible just because one component missed its value.
        """
        exact = len(statistics) == 1 and not in_mixture
        return self.join(
            [
                factor.estimate(moments, None if exact and is_discrete(factor) else resolution)
                for factor, moments, resolution in self.blocks(statistics)
            ]
        )

    def expect(self, parameters: Parameters, weight: Array) -> Statistics:
        return Statistics(weight, tuple(f.expect(own, weight) for f, own in self.each(parameters)))

    def expected_loglik(
        self, parameters: Parameters, statistics: Statistics, paired: bool = False
    ) -> Array:
        parts = zip(self.each(parameters), statistics.blocks, strict=True)
        return np.sum([f.expected_loglik(own, m, paired) for (f, own), m in parts], axis=0)

    def sample(
        self, parameters: Parameters, component: int, count: int, rng: np.random.Generator
    ) -> Array:
        one = select_components(parameters, component)
        drawn = self.by_column([f.sample(own, count, rng) for f, own in self.each(one)])
        return drawn.astype(np.float64, copy=False)

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        centres, spreads = zip(*(f.describe(own) for f, own in self.each(parameters)), strict=True)
        return self.by_column(centres), self.by_column(spreads)

    def observed(self, statistics: Statistics) -> Array:
        """Return the weight of the rows that have a value, (K, n_columns)."""
        return self.by_column([block.observed for block in statistics.blocks])

    def marginal(self, columns: Collection[str]) -> "Product":
        """Keep these columns, less any group that has no marginal in its own family."""
        factors = []
        for factor in self.factors:
            kept = tuple(name for name in factor.columns if name in columns)
            if kept == factor.columns or (kept and factor.has_marginals):
                factors.append(replace(factor, columns=kept))
        held = {name for factor in factors for name in factor.columns}
        chosen = [name in held for name in self.columns]
        return Product(
            tuple(compress(self.columns, chosen)), tuple(factors), self.resolution[chosen]
        )

    def with_resolution(self, *resolutions: Array) -> "Product":
        """Take the finest known resolution of each column, its own included."""
        stacked = np.array([self.resolution, *resolutions])
        finest = np.where(stacked > 0, stacked, np.inf).min(0)
        return replace(self, resolution=np.where(np.isfinite(finest), finest, 0.0))

    def free_parameters(self, n_components: int) -> int:
        return n_components - 1 + sum(f.free_parameters(n_components) for f in self.factors)

    @cached_property
    def component_parameters(self) -> int:
        """The free parameters that one more component brings."""
        return self.free_parameters(2) - self.free_parameters(1)

    @cached_property
    def stored_numbers(self) -> int:
        """The numbers that one component's weight and parameters take in a model file."""
        return 1 + sum(math.prod(s) for f in self.factors for s in f.shapes().values())


def with_counts(
    family: Product, statistics: Statistics, effective_n: Array, observed: Array
) -> Statistics:
    """Replace the effective sample sizes (K,) and the observed weights (K, n_columns)."""
    pairs = zip(statistics.blocks, family.positions, strict=True)
    return Statistics(effective_n, tuple(replace(m, observed=observed[:, at]) for m, at in pairs))
