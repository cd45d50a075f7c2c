"""A product of families over groups of columns. Every model has one, if only of one factor."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import TypeVar

import numpy as np

from shardfuse.families.base import Family, complete_moments
from shardfuse.families.gaussian.covariance import without_filled_spread
from shardfuse.families.kernel import Parameters, components_of
from shardfuse.statistics.statistics import Moments, Statistics
from shardfuse.table import Array

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Product:
    """Factors that are independent within a component. Rows are (rows, columns)."""

    columns: tuple[str, ...]
    factors: tuple[Family, ...]
    step: Array  # (columns,): how finely each was recorded; 0 if unknown
    measured: bool = False  # `step` is from rows, so a 0 means that the column never varied

    @property
    def spec(self) -> str:
        specs = {factor.spec for factor in self.factors}
        whole = self.factors[0].columns == self.columns or all(
            factor.labelled for factor in self.factors
        )
        return specs.pop() if whole and len(specs) == 1 else "product"

    @property
    def labels(self) -> dict[str, tuple[str, ...]]:
        return {factor.columns[0]: factor.axis for factor in self.factors if factor.labelled}

    @cached_property
    def places(self) -> list[Array | slice]:
        """Where each factor's columns are; a slice where that spares a copy."""
        position = {name: index for index, name in enumerate(self.columns)}
        found = [np.array([position[name] for name in f.columns]) for f in self.factors]
        return [slice(i[0], i[-1] + 1) if (np.diff(i) == 1).all() else i for i in found]

    def parts(self, rows: Array) -> Iterator[tuple[Family, Array]]:
        """Yield each factor with its columns x rows."""
        return ((f, rows.T[place]) for f, place in zip(self.factors, self.places, strict=True))

    def by_column(self, pieces: Sequence[Array]) -> Array:
        """Put one (n, factor's columns) array per factor side by side, in column order."""
        joined = np.empty((len(pieces[0]), len(self.columns)), np.result_type(*pieces))
        for place, piece in zip(self.places, pieces, strict=True):
            joined[:, place] = piece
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
        if len(parts) == 1:
            return parts[0]
        return {f"{i}.{name}": v for i, part in enumerate(parts) for name, v in part.items()}

    def each(self, parameters: Parameters) -> Iterator[tuple[Family, Parameters]]:
        return zip(self.factors, self.split(parameters), strict=True)

    def blocks(self, statistics: Statistics) -> Iterator[tuple[Family, Moments, Array]]:
        """Yield each factor with its moments and its columns' steps."""
        steps = (self.step[place] for place in self.places)
        for factor, moments, step in zip(self.factors, statistics.blocks, steps, strict=True):
            constant = self.measured and moments.spread is not None and not step.all()
            yield factor, without_filled_spread(moments, step == 0) if constant else moments, step

    def estimate(self, statistics: Statistics, floor: bool | None = None) -> Parameters:
        """One component gets the exact maximum likelihood; several are floored."""
        floor = len(statistics) > 1 if floor is None else floor
        blocks = self.blocks(statistics)
        return self.join([f.estimate(m, step if floor else None) for f, m, step in blocks])

    def expect(self, parameters: Parameters, weight: Array) -> Statistics:
        return Statistics(weight, tuple(f.expect(own, weight) for f, own in self.each(parameters)))

    def expected_loglik(
        self, parameters: Parameters, statistics: Statistics, paired: bool = False
    ) -> Array:
        parts = zip(self.each(parameters), statistics.blocks, strict=True)
        return np.sum([f.expected_loglik(own, m, paired) for (f, own), m in parts], axis=0)

    def symmetric_divergences(self, parameters: Parameters) -> Callable[[Array | slice], Array]:
        """Return a map from chosen components to KL(i || j) + KL(j || i), as (chosen, all)."""
        expected = self.expect(parameters, np.ones(len(next(iter(parameters.values())))))
        own = self.expected_loglik(parameters, expected, paired=True)

        def divergences(chosen: Array | slice) -> Array:
            towards = self.expected_loglik(components_of(parameters, chosen), expected)
            back = self.expected_loglik(parameters, expected[chosen])
            return own[chosen, None] + own - towards.T - back

        return divergences

    def best_loglik(self, statistics: Statistics) -> Array:
        return np.sum([f.best_loglik(m, step) for f, m, step in self.blocks(statistics)], axis=0)

    def shrink(self, statistics: Statistics) -> Statistics:
        rows = statistics.evidence
        blocks = tuple(f.shrink(m, rows) for f, m, _ in self.blocks(statistics))
        return replace(statistics, blocks=blocks)

    def over(self, columns: Collection[str]) -> "Product":
        """Keep these columns, less any group that has no marginal in its own family."""
        factors = []
        for factor in self.factors:
            kept = tuple(name for name in factor.columns if name in columns)
            divisible = factor.full and (factor.separable or factor.moment_shape()[1] > 0)
            if kept == factor.columns or (kept and divisible):
                factors.append(replace(factor, columns=kept))
        held = {name for factor in factors for name in factor.columns}
        chosen = [name in held for name in self.columns]
        return replace(
            self,
            columns=tuple(compress(self.columns, chosen)),
            factors=tuple(factors),
            step=self.step[chosen],
        )

    def untied(self) -> "Product":
        """For comparing components one with another, where a shared parameter would blur them."""
        return replace(self, factors=tuple(factor.untied() for factor in self.factors))

    def scarcity(self) -> int:
        return max(factor.scarcity() for factor in self.factors)

    def smooth(self, statistics: Statistics) -> tuple[Statistics, Array]:
        rows = statistics.evidence
        blocks, added = zip(
            *(f.smooth(m, rows) for f, m, _ in self.blocks(statistics)), strict=True
        )
        return replace(statistics, blocks=blocks), np.max(added, axis=0)

    def mend(self, statistics: Statistics, alike: bool) -> Statistics:
        blocks = tuple(f.mend(m, statistics.lines, alike) for f, m, _ in self.blocks(statistics))
        return replace(statistics, blocks=blocks)

    def conceal(self, statistics: Statistics, min_rows: float) -> Statistics:
        """Let no component give away a column that it saw in fewer than `min_rows` lines."""
        blocks = []
        for factor, moments, _ in self.blocks(statistics):
            few = moments.seen * statistics.lines[:, None] < min_rows * (1 - 1e-6)
            rare = few & (moments.seen < 1 - 1e-6) & moments.observed.any(0)
            rare[moments.observed.argmax(0), np.arange(rare.shape[1])] = False
            blocks.append(factor.conceal(moments, rare) if rare.any() else moments)
        return replace(statistics, blocks=tuple(blocks))

    def without_spread(self, total: Statistics) -> Array:
        """Mark the columns in which the rows behind one component do not vary."""
        return self.by_column([f.without_spread(m)[None] for f, m, _ in self.blocks(total)])[0]

    def observed(self, statistics: Statistics) -> Array:
        """The weight of rows without a gap, (K, columns)."""
        return self.by_column([block.observed for block in statistics.blocks])

    def counted(self, statistics: Statistics, lines: Array, observed: Array) -> Statistics:
        """Return the statistics with these counts of lines and of each column's sightings."""
        pairs = zip(statistics.blocks, self.places, strict=True)
        return Statistics(lines, tuple(replace(m, observed=observed[:, at]) for m, at in pairs))

    def sample(
        self, parameters: Parameters, component: int, count: int, rng: np.random.Generator
    ) -> Array:
        one = components_of(parameters, component)
        drawn = self.by_column([f.sample(own, count, rng) for f, own in self.each(one)])
        return drawn.astype(np.float64, copy=False)

    def draws(self, some: Statistics, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return `count` weighted rows for each component, to stand in for the data behind it."""
        weights, pieces = np.full((len(some), count), 1 / count), {}
        # Gaussians go last, as they can match their moments under any weights.
        for index in np.argsort([block.spread is not None for block in some.blocks], kind="stable"):
            block = some.blocks[index]
            whole = complete_moments(
                block.weight, block.observed.shape[1], block.mean, block.spread
            )
            rows, weights = self.factors[index].draws(whole, weights, rng)
            pieces[index] = rows.reshape(weights.size, -1)
        rows = self.by_column([pieces[index] for index in sorted(pieces)])
        return rows, (weights * some.weight[:, None]).ravel()

    def least_draws(self) -> int:
        return max(factor.least_draws() for factor in self.factors)

    def average(self, models: Sequence[Parameters], shares: Array) -> Parameters:
        stacked = {name: np.array([model[name] for model in models]) for name in models[0]}
        return self.join([factor.average(own, shares) for factor, own in self.each(stacked)])

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        centres, spreads = zip(*(f.describe(own) for f, own in self.each(parameters)), strict=True)
        return self.by_column(centres), self.by_column(spreads)

    def free_parameters(self, components: int) -> int:
        return components - 1 + sum(factor.free_parameters(components) for factor in self.factors)

    def added_parameters(self) -> int:
        """The free parameters that one more component brings."""
        return self.free_parameters(2) - self.free_parameters(1)

    def stored_numbers(self) -> int:
        """The numbers that one component takes in a plain model file."""
        return 1 + sum(math.prod(s) for f in self.factors for s in f.shapes().values())

    def with_step(self, *steps: Array) -> "Product":
        """Take the finest known rounding of each column."""
        known = np.where(np.array([self.step, *steps]) > 0, [self.step, *steps], np.inf).min(0)
        return replace(self, step=np.where(np.isfinite(known), known, 0.0))
