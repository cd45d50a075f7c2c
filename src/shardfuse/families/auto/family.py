"""The `auto` family, over columns of any kind and in the data's own units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.auto.coding import OTHER, Coding, LabelCoding, NumberCoding
from shardfuse.families.auto.layout import SCORE_RESOLUTION, Layout
from shardfuse.families.auto.recoding import NODE_WEIGHTS, NODES
from shardfuse.families.auto.scoring import AutoKernel
from shardfuse.families.auto.smoothing import smoothed
from shardfuse.families.auto.states import RowMeans
from shardfuse.families.base import Domain, Family
from shardfuse.families.capabilities import MixedColumns, Shrinkable
from shardfuse.families.kernel import Kernel, KernelSpec, Parameters
from shardfuse.statistics.groups import ratio
from shardfuse.statistics.moments import FullMoments, Moments
from shardfuse.table import Array


@dataclass(frozen=True)
class Auto(Family, MixedColumns, Shrinkable):
    """In each component, the columns' states are independent and their normal scores Gaussian.

    `probability` is (K, all states), column by column. `mean` and `covariance` are over the columns
    that have scores, and are absent if none has. A missing cell is an outcome like any other.
    """

    codings: Mapping[str, Coding] = field(default_factory=dict, kw_only=True, compare=False)
    blank: float | None = field(default=None, kw_only=True)  # see `AutoKernel`

    name = "auto"
    separable, rounds = False, True

    @cached_property
    def layout(self) -> Layout:
        return Layout(tuple(self.codings[name] for name in self.columns))

    @cached_property
    def domains(self) -> Mapping[str, Domain]:  # type: ignore[override]
        return {name: own for f in self.layout.factors for name, own in f.domains.items()}

    @cached_property
    def labels(self) -> dict[str, tuple[str, ...]]:
        pairs = zip(self.columns, self.layout.codings, strict=True)
        return {name: (*c.named, "") for name, c in pairs if isinstance(c, LabelCoding)}

    @cached_property
    def whole_ranges(self) -> dict[str, tuple[float, float]]:
        return {
            name: c.range
            for name, c in zip(self.columns, self.layout.codings, strict=True)
            if isinstance(c, NumberCoding) and c.others.decimals == 0
        }

    def label_weights(self, moments: Moments) -> dict[str, Array]:
        weights, spans = moments.weight @ moments.mean, self.layout.states.spans
        pairs = zip(self.columns, spans, strict=True)
        return {name: weights[span][:-1] for name, span in pairs if name in self.labels}

    @property
    def statistic(self) -> tuple[type[Moments], int]:
        return RowMeans, sum(self.layout.states.sizes) + FullMoments.n_stored(
            len(self.layout.scored)
        )

    def bind(self, columns: Sequence[str], labels: Mapping[str, Sequence[str]]) -> list[Self]:
        """The columns in `labels` get those. Others keep their coding, or await one."""
        codings = {
            name: LabelCoding(tuple(filter(None, labels[name])))
            if name in labels
            else self.codings.get(name, NumberCoding())
            for name in columns
        }
        return [replace(self, columns=tuple(columns), codings=codings)]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: own for f in self.layout.factors for name, own in f.shapes().items()}

    def free_parameters(self, n_components: int) -> int:
        return sum(factor.free_parameters(n_components) for factor in self.layout.factors)

    def validate(self, parameters: Parameters) -> None:
        for factor in self.layout.factors:
            factor.validate(parameters)
        if np.abs(self.layout.states.totals(parameters["probability"]) - 1).max() > 1e-6:
            raise ShardfuseError("'probability' must sum to 1 over each column's states")

    def kernel(self, spec: KernelSpec) -> Kernel:
        return AutoKernel(self.layout, spec, self.blank)

    def estimate(self, moments: Moments, resolution: Array | None = None) -> Parameters:
        floor = np.array(SCORE_RESOLUTION)
        shares, *scores = self.layout.unpack(moments)
        # A component that has no named value in a column can then still draw one, as others do.
        layout = self.layout
        nameless = layout.drawable(shares.mean, with_missing=False)[:, layout.missing]
        overall = np.average(shares.mean, axis=0, weights=shares.weight + 1e-300)
        borrowed = 1e-12 * overall * nameless.repeat(layout.states.sizes, axis=1)
        blocks = [replace(shares, mean=shares.mean + borrowed), *scores]
        pairs = zip(self.layout.factors, blocks, strict=True)
        return {name: own for f, m in pairs for name, own in f.estimate(m, floor).items()}

    def expect(self, parameters: Parameters, weight: Array) -> Moments:
        return self.layout.joined([f.expect(parameters, weight) for f in self.layout.factors])

    def expected_loglik(
        self, parameters: Parameters, moments: Moments, paired: bool = False
    ) -> Array:
        pairs = zip(self.layout.factors, self.layout.unpack(moments), strict=True)
        return np.sum([f.expected_loglik(parameters, m, paired) for f, m in pairs], axis=0)

    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        layout = self.layout
        chances = layout.drawable(one["probability"][None])
        states = layout.states.draw(chances, np.zeros(count, dtype=int), rng)
        scores = layout.gaussian.sample(one, count, rng).T if layout.scored else states[:0]
        return layout.decode(states, scores).T

    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        """A label's centre is the likeliest one's index, and its spread the chance of another."""
        layout, found = self.layout, []
        chances = layout.drawable(parameters["probability"], with_missing=False)
        for j, (coding, span) in enumerate(zip(layout.codings, layout.states.spans, strict=True)):
            if isinstance(coding, LabelCoding):
                own = parameters["probability"][:, span][:, :-1]
                found.append((own.argmax(1), 1 - ratio(own.max(1), own.sum(1))))
                continue
            weights, points = chances[:, span][:, :OTHER], np.tile(coding.piles, (len(chances), 1))
            if coding.has_scores:
                at = list(layout.scored).index(j)
                std = np.sqrt(np.maximum(parameters["covariance"][:, at, [at]], 0))
                values, _ = coding.others.invert(parameters["mean"][:, [at]] + std * NODES)
                weights = np.hstack([weights, chances[:, layout.other[[j]]] * NODE_WEIGHTS])
                points = np.hstack([points, values])
            mean = np.vecdot(weights, points)
            found.append((mean, np.sqrt(np.vecdot(weights, (points - mean[:, None]) ** 2))))
        centres, spreads = zip(*found, strict=True)
        return np.column_stack(centres).astype(float), np.column_stack(spreads)

    def calibrated(self, moments: Moments) -> Self:
        """Return the family in which components of these moments give each column its histogram."""
        scores, codings = self.layout.unpack(moments)[-1], dict(self.codings)
        for at, (j, coding) in enumerate(self.layout.scored.items()):
            assert isinstance(scores, FullMoments)
            if (weight := scores.observed[:, at]).any():
                std = np.sqrt(np.maximum(scores.variance[:, at], SCORE_RESOLUTION**2))
                others = coding.others.calibrated(weight, scores.mean[:, at], std)
                codings[self.columns[j]] = replace(coding, others=others)
        return replace(self, codings=codings)

    def shrink(self, moments: Moments, effective_n: Array) -> Moments:
        layout = self.layout
        return layout.joined(smoothed(layout.states, layout.unpack(moments), effective_n))

    def independent(self) -> Family:
        return self

    def has_mle(self, observed_share: Array, n_samples: float) -> bool:
        """Never: a state that no row was in must still be possible."""
        return False
