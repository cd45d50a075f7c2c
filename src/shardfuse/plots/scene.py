"""The numbers behind a picture of models: what to show, and on which axes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from shardfuse.diagnostics.marginals import draws
from shardfuse.engine.validation import conform
from shardfuse.errors import ShardfuseError, UsageError, warn
from shardfuse.families.base import Family
from shardfuse.families.capabilities import Periodic
from shardfuse.families.draws import matched_draws, min_draws
from shardfuse.io.shards import selection_for
from shardfuse.io.tables.cells import listed, shown
from shardfuse.io.tables.options import ReadOptions
from shardfuse.io.tables.reading import read_tables
from shardfuse.mixture.alignment import align
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.provenance import Input
from shardfuse.table import Array, column_key

MOST_COLUMNS = 16
MOST_CHOSEN = 48
MOST_MODELS = 40
SHOWN_NUMBERS = 4 * 2**20
SHOWN_ROWS = 50_000


@dataclass(frozen=True)
class Plane:
    """Two axes: rows[:, at] are centred, and multiplied by `basis`."""

    names: tuple[str, str]
    at: list[int]
    centre: Array
    basis: Array

    def project(self, rows: Array) -> Array:
        return (rows[:, self.at] - self.centre) @ self.basis


@dataclass(frozen=True)
class Scene:
    names: list[str]
    models: list[Fitted]  # aligned
    has_main: bool  # the last model is the only one, or holds more shards than any other
    data: Array | None  # a sample of the rows, coded as the models' draws are
    columns: list[int]  # to draw marginals of
    spanned: list[int]  # that the plane may use
    seed: int

    @classmethod
    def of(
        cls,
        inputs: list[Input],
        sources: Sequence[Any],
        columns: Sequence[str],
        seed: int,
        reading: ReadOptions,
    ) -> "Scene":
        if not inputs or seed < 0:
            raise UsageError("plot needs at least one model, and a --seed of at least 0")
        inputs = sorted(inputs, key=lambda item: (len(item.shards), item.name))
        has_main = len(inputs) == 1 or len(inputs[-1].shards) > len(inputs[-2].shards)
        if len(inputs) > MOST_MODELS:
            warn(f"showing {MOST_MODELS} of the {len(inputs):,} models, evenly spaced by name")
            inputs = [inputs[i] for i in np.linspace(0, len(inputs) - 1, MOST_MODELS, dtype=int)]
        names = [item.name for item in inputs]
        models = align(names[::-1], [item.model for item in inputs[::-1]])[::-1]
        short = [Path(name).stem if Path(name).suffix else name for name in names]
        last, data = models[-1], None
        if sources:
            table = conform(read_tables(sources, selection_for(last), reading), last.family)
            count = min(len(table), _shown_rows(last))
            chosen = np.random.default_rng(seed).choice(len(table), count, replace=False)
            data = table.rows(chosen)
            data = np.where(np.abs(data) < 1e150, data, np.nan)
        spanned = _positions(models, columns)
        most = MOST_CHOSEN if columns else MOST_COLUMNS
        if len(spanned) > most:
            warn(f"showing the first {most} of {len(spanned):,} columns; choose with --columns")
        names = short if len(set(short)) == len(short) else names
        return cls(names, models, has_main, data, spanned[:most], spanned, seed)

    def factor(self, at: int) -> Family:
        family = self.models[-1].family
        return next(factor for factor in family.factors if family.columns[at] in factor.columns)

    def step(self, at: int) -> float:
        family = self.models[-1].family
        return 1.0 if family.columns[at] in family.whole_ranges else family.resolution[at]

    def period(self, at: int) -> float | None:
        return factor.period if isinstance(factor := self.factor(at), Periodic) else None

    @cached_property
    def drawn(self) -> list[Array]:
        """Each model's draws, with the columns that it never saw missing."""
        rng, found = np.random.default_rng(self.seed), []
        for model in self.models:
            count = _shown_rows(model) // (1 if model is self.models[-1] else len(self.models))
            found.append(np.where(model.unseen(), np.nan, draws(model, max(count, 500), rng)))
        return found

    @cached_property
    def plane(self) -> Plane | None:
        """The two columns, if there are just two with numbers; otherwise principal axes."""
        names = self.models[-1].columns
        usable = [at for at in self.spanned if names[at] not in self.models[-1].family.labels]
        rows = self.drawn[-1] if self.has_main else np.concatenate(self.drawn)
        if len(usable) > 2:
            shown = rows if self.data is None else self.data
            # An angle or a sparse column would spoil the projection.
            usable = _two_or_all(usable, [self.period(at) is None for at in usable])
            usable = _two_or_all(usable, np.isnan(shown[:, usable]).mean(0) < 0.25)
        if len(usable) == 2:
            return Plane((names[usable[0]], names[usable[1]]), usable, np.zeros(2), np.eye(2))
        rows = rows[:, usable]
        rows = rows[~np.isnan(rows).any(1)]
        if len(usable) < 2 or len(rows) < 2:
            return None
        # Clipping keeps a few absurd values from setting a column's scale.
        rows = np.clip(rows, *np.quantile(rows, [0.005, 0.995], axis=0))
        centre, scale = rows.mean(0), rows.std(0)
        scale = np.where(scale > 0, scale, np.inf)
        _, lengths, axes = np.linalg.svd((rows[:4000] - centre) / scale, full_matrices=False)
        axes = axes[:2] * np.sign(axes[[0, 1], np.abs(axes[:2]).argmax(1)])[:, None]
        first, second = lengths[:2] ** 2 / max((lengths**2).sum(), 1e-300)
        labels = f"principal axis 1 ({first:.0%})", f"principal axis 2 ({second:.0%})"
        return Plane(labels, usable, centre, axes.T / scale[:, None])

    def ellipses(self, model: Fitted) -> Iterator[tuple[float, Array, Array]]:
        """Yield each component's weight, and its mean and covariance in the plane."""
        plane, family, rng = self.plane, model.family, np.random.default_rng(self.seed)
        if plane is None or model.unseen()[plane.at].any():
            return
        moments = family.expect(model.parameters, np.ones(model.components))
        centres = family.describe(model.parameters)[0]
        periods = {at: period for at in plane.at if (period := self.period(at))}
        for k in np.argsort(-model.weights, kind="stable")[:64]:
            rows, weights = matched_draws(
                family, moments[k : k + 1], max(2000, min_draws(family)), rng
            )
            for at, period in periods.items():
                rows[:, at] -= period * np.rint((rows[:, at] - centres[k, at]) / period)
            points = plane.project(rows)
            spread = np.cov(points.T, aweights=weights, bias=True)
            yield model.weights[k], np.average(points, axis=0, weights=weights), spread


def _shown_rows(model: Fitted) -> int:
    return int(np.clip(SHOWN_NUMBERS // len(model.columns), 500, SHOWN_ROWS))


def _two_or_all(columns: list[int], good: Any) -> list[int]:
    kept = [at for at, fine in zip(columns, good, strict=True) if fine]
    return kept if len(kept) >= 2 else columns


def _positions(models: Sequence[Fitted], columns: Sequence[str]) -> list[int]:
    names, seen = models[-1].columns, ~np.all([model.unseen() for model in models], axis=0)
    position = {column_key(name): at for at, name in enumerate(names)}
    for name in columns:
        if column_key(name) not in position:
            raise ShardfuseError(f"no column {shown(name)} among {listed(list(names))}; check it")
        if not seen[position[column_key(name)]]:
            raise ShardfuseError(f"column {shown(name)} was empty in every shard; choose another")
    chosen = dict.fromkeys(position[column_key(name)] for name in columns)
    # A constant column's spread is only a floor, so there is nothing in it to see.
    described = [model.family.describe(model.empirical().parameters) for model in models]
    centres, spreads = map(np.concatenate, zip(*described, strict=True))
    flat = np.ptp(centres, axis=0) + spreads.max(0) < 1e-3 * models[-1].family.resolution
    return list(chosen) or np.flatnonzero(seen & ~flat if (seen & ~flat).any() else seen).tolist()
