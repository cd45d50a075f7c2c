"""Bringing models to one family, one order of columns and one set of labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.base import Family
from shardfuse.families.product import Product
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.mixture import Mixture
from shardfuse.statistics.resolution import step_of
from shardfuse.statistics.statistics import Moments, Statistics
from shardfuse.table import Array, column_key

SomeMixture = TypeVar("SomeMixture", bound=Mixture)


def _identity(factor: Family) -> tuple[str, tuple[str, ...]]:
    keys = tuple(map(column_key, factor.columns))
    return factor.spec, tuple(sorted(keys)) if factor.full or factor.separable else keys


def _by_identity(family: Product) -> dict[tuple[str, tuple[str, ...]], int]:
    return {_identity(factor): index for index, factor in enumerate(family.factors)}


def _column_order(family: Product, target: Product) -> Array:
    position = {column_key(name): index for index, name in enumerate(family.columns)}
    return np.array([position[column_key(name)] for name in target.columns])


def common_family(names: Sequence[str], families: Sequence[Product]) -> Product:
    """Return the first family, widened to hold the others. Refuse any that it cannot."""
    first = families[0]
    wanted = _by_identity(first)
    others: list[list[Family]] = [[] for _ in first.factors]
    steps = []
    for name, family in zip(names, families, strict=True):
        if _by_identity(family).keys() != wanted.keys():
            raise _mismatch(names[0], first, name, family)
        for factor in family.factors:
            others[wanted[_identity(factor)]].append(factor)
        steps.append(family.step[_column_order(family, first)])
    factors = tuple(factor.union(same) for factor, same in zip(first.factors, others, strict=True))
    measured = all(family.measured for family in families)
    return replace(first, factors=factors, measured=measured).with_step(*steps)


def _mismatch(name: str, family: Product, other_name: str, other: Product) -> ShardfuseError:
    ours, theirs = (
        {column_key(column): (column, factor) for factor in f.factors for column in factor.columns}
        for f in (family, other)
    )
    start = f"{name} and {other_name} do not belong together:"
    for has, lacks, holder in ((ours, theirs, name), (theirs, ours, other_name)):
        if extra := [has[key][0] for key in has if key not in lacks]:
            shown = ", ".join(map(repr, extra[:5])) + (", ..." if len(extra) > 5 else "")
            return ShardfuseError(
                f"{start} only {holder} has column(s) {shown}; fit both with the same --columns"
            )
    column, mine, yours = next(
        (column, factor, theirs[key][1])
        for key, (column, factor) in ours.items()
        if _identity(factor) != _identity(theirs[key][1])
    )
    how = (
        "grouped or ordered differently"
        if mine.spec == yours.spec
        else (f"{mine.spec} in one and {yours.spec} in the other")
    )
    return ShardfuseError(
        f"{start} column {column!r} is {how}; fit both with the same --family, --covariance "
        "and --as"
    )


class Aligner:
    """Takes parameters and statistics from one family to another that holds it, or part of it."""

    def __init__(self, source: Product, target: Product) -> None:
        self.source, self.target = source, target
        position = {column_key(c): i for i, f in enumerate(source.factors) for c in f.columns}
        self.moves: list[tuple[int, Callable[[Array], Array], Array | slice]] = []
        for factor in target.factors:
            own = source.factors[index := position[column_key(factor.columns[0])]]
            order: Array | slice = slice(None)
            if own.columns != factor.columns:
                keys = {column_key(name): place for place, name in enumerate(own.columns)}
                order = np.array([keys[column_key(name)] for name in factor.columns])
            self.moves.append((index, own.rearranger(factor), order))

    def statistics(self, statistics: Statistics | None) -> Statistics | None:
        if statistics is None:
            return None
        blocks = []
        for index, move, order in self.moves:
            old = statistics.blocks[index]
            spread = None if old.spread is None else move(old.spread)
            blocks.append(Moments(old.weight, old.observed[:, order], move(old.mean), spread))
        return Statistics(statistics.lines, tuple(blocks))

    def mixture(self, mixture: SomeMixture) -> SomeMixture:
        parts = self.source.split(mixture.parameters)
        moved = [{k: move(v) for k, v in parts[index].items()} for index, move, _ in self.moves]
        return replace(mixture, family=self.target, parameters=self.target.join(moved))


def aligned(model: Fitted, family: Product) -> Fitted:
    aligner = Aligner(model.family, family)
    statistics, detail = map(aligner.statistics, (model.statistics, model.detail))
    return replace(aligner.mixture(model), statistics=statistics, detail=detail)


def _without_unshared_blanks(models: Sequence[Fitted]) -> Sequence[Fitted]:
    """Drop empty columns that other models lack: such a column may have been one of text."""
    shared = set.intersection(*(set(map(column_key, c)) for c in {m.columns for m in models}))

    def trimmed(model: Fitted) -> Fitted:
        if len(model.columns) == len(shared):
            return model
        pairs = zip(model.columns, model.unseen(), strict=True)
        kept = {name for name, unseen in pairs if not unseen or column_key(name) in shared}
        family = model.family.over(kept)
        return aligned(model, family) if kept and set(family.columns) == kept else model

    return list(map(trimmed, models))


def align(names: Sequence[str], models: Sequence[Fitted]) -> list[Fitted]:
    models = _without_unshared_blanks(models)
    family = common_family(names, [model.family for model in models])
    models = [aligned(model, family) for model in models]
    if family.step.all() or all(model.statistics is None for model in models):
        return models
    # A column that is constant within each shard shows its steps only between them.
    centres = np.vstack([family.describe(model.parameters)[0][:1] for model in models])
    known = np.array([~model.unseen() for model in models])
    steps = [step_of(values[seen]) for values, seen in zip(centres.T, known.T, strict=True)]
    family = replace(family, step=np.where(family.step > 0, family.step, steps))
    return [replace(model, family=family) for model in models]


def with_labels(model: Fitted, seen: Sequence[Mapping[str, Sequence[str]]]) -> Fitted:
    """Widen a starting model to labels that it has not met, each with a small chance."""
    factors = tuple(
        factor.union([factor.bind(factor.columns, labels)[0] for labels in seen])
        if factor.labelled
        else factor
        for factor in model.family.factors
    )
    wider = aligned(model, replace(model.family, factors=factors))
    parts = wider.family.split(wider.parameters)
    for index, (old, new) in enumerate(zip(model.family.factors, factors, strict=True)):
        if len(new.axis) > len(old.axis) or (old.labelled and "" in old.axis):
            parts[index] = new.estimate(new.expect(parts[index], wider.weights), np.zeros(1))
    return replace(wider, parameters=wider.family.join(parts))
