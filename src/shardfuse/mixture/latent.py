"""An `auto` model as an ordinary product over latent columns, on which EM and the gate run."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from shardfuse.families.auto.family import Auto
from shardfuse.families.auto.layout import SCORE_RESOLUTION
from shardfuse.families.auto.smoothing import smoothed
from shardfuse.families.product import Product
from shardfuse.mixture.estimation import estimate, regularise, with_prior
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.sketch import mix
from shardfuse.statistics.available import merged_by_observed
from shardfuse.statistics.linalg import diagonal, outer
from shardfuse.statistics.moments import FullMoments
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array, Table

MAX_SCORE = 5  # in fitting, so that a wild value counts only as the most extreme one
TRACE_ROWS = 0.01  # so little of a state is only what the prior let a component take of far rows


@dataclass(frozen=True, eq=False)
class Latent:
    """The latent side of a product that has an `Auto` factor. Its other factors come last."""

    visible: Product

    @cached_property
    def index(self) -> int:
        return next(i for i, f in enumerate(self.visible.factors) if isinstance(f, Auto))

    @property
    def auto(self) -> Auto:
        return cast(Auto, self.visible.factors[self.index])

    @cached_property
    def passed(self) -> list[int]:
        """The positions of the columns that have a family of their own."""
        own = set(self.auto.columns)
        return [j for j, name in enumerate(self.visible.columns) if name not in own]

    @cached_property
    def family(self) -> Product:
        layout, visible = self.auto.layout, self.visible
        names = (*layout.states.columns, *layout.gaussian.columns)
        resolution = np.repeat([0, SCORE_RESOLUTION], [len(layout.codings), len(layout.scored)])
        return Product(
            (*names, *(visible.columns[j] for j in self.passed)),
            (*layout.factors, *(f for f in visible.factors if f is not self.auto)),
            np.append(resolution, visible.resolution[self.passed]),
        )

    def table(self, table: Table, seed: int) -> Table:
        """Return the latent rows, which are computed as they are read."""
        source = cast(Array, _LatentRows(self, table, seed))
        return replace(table, columns=self.family.columns, source=source, view=None)

    def mixture(self, visible: Mixture) -> Mixture:
        parts = self.visible.split(visible.parameters)
        own = parts.pop(self.index)
        split = [{name: own[name] for name in f.domains} for f in self.auto.layout.factors]
        return Mixture(self.family, visible.weights, self.family.join([*split, *parts]))

    def statistics(self, visible: Statistics) -> Statistics:
        blocks = list(visible.blocks)
        own = blocks.pop(self.index)
        return visible.with_blocks([*self.auto.layout.unpack(own), *blocks])

    def visible_statistics(self, latent: Statistics) -> Statistics:
        """Undo `statistics`. A score that a component does not know becomes standard normal."""
        count = len(self.auto.layout.factors)
        own, blocks = list(latent.blocks[:count]), list(latent.blocks[count:])
        states, rows = self.auto.layout.states, own[0].mean * latent.effective_n[:, None]
        rows = np.where(rows < TRACE_ROWS, 0, rows)
        rows = np.where(states.totals(rows).repeat(states.sizes, axis=1) > 0, rows, own[0].mean)
        own[0] = replace(own[0], mean=states.normalised(rows))
        if isinstance(scores := own[-1], FullMoments):
            known = scores.observed > 0
            covariance = scores.covariance * outer(known)
            diagonal(covariance)[~known] = 1
            own[-1] = replace(scores, mean=scores.mean * known, covariance=covariance)
        blocks.insert(self.index, self.auto.layout.joined(own))
        return latent.with_blocks(blocks)

    def visible_names(self, names: Collection[str]) -> tuple[str, ...]:
        """Return the columns that these latent ones belong to."""
        layout = self.auto.layout
        owners = [self.auto.columns[j] for j in layout.scored]
        owner = dict(zip(layout.gaussian.columns, owners, strict=True))
        return tuple(owner.get(name, name) for name in names)

    def merged(self, visible: Statistics, groups: Array) -> Statistics:
        """Merge components, so that each counts in a score only by the rows that have one."""
        latent = self.statistics(visible)
        merged = latent.merge(groups)
        blocks = (
            merged_by_observed(own, groups) if isinstance(own, FullMoments) else plain
            for own, plain in zip(latent.blocks, merged.blocks, strict=True)
        )
        return self.visible_statistics(merged.with_blocks(blocks))

    def smoothed(self, latent: Statistics) -> Statistics:
        """Add the prior that `Auto.shrink` applies to the visible statistics."""
        layout, blocks = self.auto.layout, list(with_prior(latent).blocks)
        count = len(layout.factors)
        blocks[:count] = smoothed(layout.states, blocks[:count], latent.effective_n)
        return latent.with_blocks(blocks)

    def m_step(self, family: Product, latent: Statistics) -> Mixture:
        return Mixture.estimate(family, self.smoothed(latent))

    def estimate(self, visible: Statistics) -> Mixture:
        """Return the model of these statistics."""
        family = self.calibrated(visible)
        return estimate(family, regularise(family, visible, size_was_chosen=True))

    def calibrated(self, visible: Statistics) -> Product:
        return self.with_auto(self.auto.calibrated(visible.blocks[self.index]))

    def with_auto(self, auto: Auto) -> Product:
        factors = self.visible.factors
        return replace(self.visible, factors=tuple(auto if f is self.auto else f for f in factors))


class _LatentRows:
    """A read-only array of latent rows, in which tied values are spread over their interval.

    The spreading is a hash of each cell's position, so that every pass sees the same rows.
    """

    def __init__(self, latent: Latent, table: Table, seed: int) -> None:
        self.latent, self.table, self.shape = (
            latent,
            table,
            (len(table), len(latent.family.columns)),
        )
        columns = np.arange(len(latent.auto.layout.scored), dtype=np.uint64)
        self.keys = mix(mix(columns + 1) + np.uint64(seed % 2**63))[:, None]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: slice | Array) -> Array:
        latent, rows = self.latent, self.table.rows(index).T
        numbers = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        place = (mix(self.keys + numbers.astype(np.uint64)) >> 11) * 2.0**-53
        own = np.ascontiguousarray(rows[latent.visible.positions[latent.index]])
        states, scores = latent.auto.layout.encode(own, place)
        return np.vstack([states, scores.clip(-MAX_SCORE, MAX_SCORE), rows[latent.passed]]).T
