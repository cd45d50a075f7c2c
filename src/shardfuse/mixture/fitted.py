"""A mixture together with what is known about the rows behind it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shardfuse.mixture.mixture import Mixture, Size
from shardfuse.mixture.profile import Profile
from shardfuse.mixture.shard import Shard
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array, Missing


@dataclass(frozen=True)
class Record:
    """How a model came about."""

    method: str = "written"  # or fit, refine, sklearn, or a method of combine
    asked: Size | None = None  # the number of components that was asked for
    bic: dict[str, float] | None = None  # of each size that `auto` tried, less the lowest
    aic: dict[str, float] | None = None  # likewise, where `combine` went by AIC
    loglik: float | None = None  # mean nats per training row
    iterations: int | None = None
    converged: bool | None = None
    updated: bool = False  # built by --update, so its history may exist nowhere else
    start: str | None = None  # digest of the model that this is exactly one EM step from
    slots: tuple[int, ...] | None = None  # which of that model's components these are
    unnamed_width: int | None = None  # columns in the shard, if it had no names; 0 if unclear
    # How the shard was read, so that later commands read rows in the same way.
    weight_column: str | None = None
    missing: Missing | None = None  # None for the default
    na_values: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Disclosure:
    """The threshold that a model's rows passed, and the suppression that leaves no other trace."""

    min_rows: int
    id_column: str | None = None  # whose distinct values the threshold counted
    smallest_group: float | None = None  # in the rows or people that the threshold counted
    pooled_columns: tuple[str, ...] = ()  # all components have the same moments in these
    decorrelated_columns: tuple[str, ...] = ()  # some component lost their covariances
    truncated_components: int = 0  # these kept only leading directions
    unchecked_shards: int = 0  # came from files with no such record, such as version 1

    @staticmethod
    def of_all(models: Sequence["Fitted"]) -> "Disclosure | None":
        """Return what holds for a combination of these models: their weakest guarantee."""
        known = [model.disclosure for model in models if model.disclosure is not None]
        if not known:
            return None
        id_columns = {own.id_column for own in known}
        return Disclosure(
            min(own.min_rows for own in known),
            id_columns.pop() if len(id_columns) == 1 else None,
            None,
            tuple(sorted({name for own in known for name in own.pooled_columns})),
            tuple(sorted({name for own in known for name in own.decorrelated_columns})),
            sum(own.truncated_components for own in known),
            sum(m.disclosure.unchecked_shards if m.disclosure else len(m.shards) for m in models),
        )


@dataclass(frozen=True, eq=False)
class Fitted(Mixture):
    """All that a model file holds."""

    rows: float = 1.0  # total weight
    shards: tuple[Shard, ...] = ()
    statistics: Statistics | None = None  # of each component, with no floor or shrinkage
    detail: Statistics | None = None  # the same rows in more, smaller groups
    record: Record = field(default_factory=Record)
    disclosure: Disclosure | None = None  # None if the rows passed no threshold, as in version 1
    profile: Profile | None = None  # what monitoring needs beyond the mixture

    def own_statistics(self) -> Statistics:
        """The stored statistics or, for a model without, what its parameters imply."""
        if self.statistics is not None:
            return self.statistics
        return self.family.expect(self.parameters, np.maximum(self.weights, 1e-30) * self.rows)

    def finest_statistics(self) -> Statistics:
        return self.own_statistics() if self.detail is None else self.detail

    def with_rows(self, rows: float) -> "Fitted":
        """Return the same model, standing for this total weight."""
        statistics, detail = (
            s and s.scaled(rows / self.rows) for s in (self.statistics, self.detail)
        )
        return replace(self, rows=rows, statistics=statistics, detail=detail)

    def observed_share(self) -> Array:
        """Return the share of all rows that have a value in each column."""
        statistics = self.own_statistics()
        return self.family.observed(statistics).sum(0) / statistics.weight.sum()

    def unseen(self) -> Array:
        """Mark the columns that were empty in every shard: the model knows nothing of them."""
        if self.statistics is None:
            return np.zeros(len(self.columns), dtype=bool)
        return self.family.observed(self.statistics).sum(0) == 0

    def unknown(self) -> Array:
        """Mark the (K, n_columns) cells that a component never observed, or had suppressed."""
        if self.statistics is None:
            return np.zeros((self.components, len(self.columns)), dtype=bool)
        return self.family.observed(self.statistics) == 0

    def empirical(self) -> Mixture:
        """Return the mixture with the rows' own moments: no floor and no shrinkage.

        Floors serve scoring. A description or a synthetic table should not show them.
        """
        family, parts = self.family, self.family.split(self.parameters)
        if self.statistics is not None:
            triples = zip(family.factors, self.statistics.blocks, parts, strict=True)
            parts = [f.estimate(moments) if f.full else own for f, moments, own in triples]
        return Mixture(family, self.weights, family.join(parts))
