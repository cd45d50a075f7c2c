"""Bringing models to one family, one order of columns and one set of labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.base import Family
from shardfuse.families.capabilities import Labelled, MixedColumns
from shardfuse.families.natural import MIN_PROBABILITY
from shardfuse.families.product import Product
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.labels import POOL, label_positions, listing, move_labels
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.widening import check_linked, union_family, widened
from shardfuse.statistics.moments import DiagonalMoments
from shardfuse.statistics.resolution import written_precision
from shardfuse.table import Array, column_key


def _identity(factor: Family) -> tuple[str, tuple[str, ...]]:
    """Return what two factors must share to be combined. Only a curved one has an order."""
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
    resolutions = []
    for name, family in zip(names, families, strict=True):
        if _by_identity(family).keys() != wanted.keys():
            raise _mismatch(names[0], first, name, family)
        for factor in family.factors:
            others[wanted[_identity(factor)]].append(factor)
        resolutions.append(family.resolution[_column_order(family, first)])
    factors = tuple(map(_union, first.factors, others))
    return replace(first, factors=factors).with_resolution(*resolutions)


def _union(factor: Family, others: Sequence[Any]) -> Family:
    return factor.union(others) if isinstance(factor, Labelled) else factor


def _mismatch(name: str, family: Product, other_name: str, other: Product) -> ShardfuseError:
    """Return an error that names the first difference between two families."""
    ours, theirs = (
        {column_key(column): (column, factor) for factor in f.factors for column in factor.columns}
        for f in (family, other)
    )
    start = f"{name} and {other_name} do not belong together:"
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


def aligned(model: Fitted, family: Product) -> Fitted:
    """Express a model in another family that holds its own, or a marginal of its own."""
    source = model.family
    position = {column_key(c): i for i, f in enumerate(source.factors) for c in f.columns}
    origins = [position[column_key(factor.columns[0])] for factor in family.factors]
    moves = [_moves(source.factors[i], f) for i, f in zip(origins, family.factors, strict=True)]
    parts = source.split(model.parameters)
    parameters = [move(parts[i]) for i, (move, _) in zip(origins, moves, strict=True)]
    for index, factor in enumerate(family.factors):
        if factor.labelled:  # an empty column's only label is gone, and any distribution will do
            moments = factor.expect(parameters[index], model.weights)
            if not moments.mean.any():
                parameters[index] = factor.estimate(moments)
    statistics, detail = (
        None
        if s is None
        else s.with_blocks(move(s.blocks[i]) for i, (_, move) in zip(origins, moves, strict=True))
        for s in (model.statistics, model.detail)
    )
    return replace(
        model,
        family=family,
        parameters=family.join(parameters),
        statistics=statistics,
        detail=detail,
    )


def _moves(source: Any, target: Any) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """Return the functions that bring parameters, and moments, from one factor to the other."""
    if isinstance(source, MixedColumns):
        from shardfuse.mixture.reconciling import recoded_moments, recoded_parameters

        ends = {"source": source, "target": target}
        return partial(recoded_parameters, **ends), partial(recoded_moments, **ends)
    columns: Array | slice = slice(None)
    if source.columns != target.columns:
        keys = {column_key(name): place for place, name in enumerate(source.columns)}
        columns = np.array([keys[column_key(name)] for name in target.columns])
    move = _rearranger(source, target)
    return (
        lambda parameters: {name: move(values) for name, values in parameters.items()},
        lambda moments: moments.reorder(columns, move),
    )


def _rearranger(source: Family, target: Family) -> Callable[[Array], Array]:
    """Return a function that puts an array of parameters or moments in `target`'s order."""
    if source.axis == target.axis:
        return lambda array: array
    if source.labelled:
        return partial(move_labels, labels=source.axis, listed=target.axis)
    position = {key: index for index, key in enumerate(source.axis)}
    order = np.array([position[key] for key in target.axis])

    def rearrange(array: Array) -> Array:
        if array.ndim == 1:
            return array
        if array.ndim == 3:
            return array[:, order[:, None], order]
        by_feature = array.reshape(len(array), -1, len(source.axis))
        return by_feature[:, :, order].reshape(len(array), -1)

    return rearrange


def _without_unshared_blanks(models: Sequence[Fitted]) -> Sequence[Fitted]:
    """Drop empty columns that other models lack: such a column may have been one of text."""
    shared = set.intersection(*(set(map(column_key, c)) for c in {m.columns for m in models}))

    def trimmed(model: Fitted) -> Fitted:
        if len(model.columns) == len(shared):
            return model
        pairs = zip(model.columns, model.unseen(), strict=True)
        kept = {name for name, unseen in pairs if not unseen or column_key(name) in shared}
        family = model.family.marginal(kept)
        return aligned(model, family) if kept and set(family.columns) == kept else model

    return list(map(trimmed, models))


def _without_empty_pools(family: Product, models: Sequence[Fitted]) -> Product:
    """Drop the pools that are only there because some model's column was empty."""
    pooled = {name: labels for name, labels in family.labels.items() if POOL in labels}
    pooled = {
        name: pooled[name]
        for f in family.factors
        if f.labelled
        for name in pooled.keys() & f.columns
    }
    used = {
        column_key(name)
        for model in (models if pooled else ())
        for name in compress(model.columns, ~model.unseen())
        if POOL in model.family.labels.get(name, ())
    }
    empty = [name for name in pooled if column_key(name) not in used]
    if not empty:
        return family
    return listing(family, {name: [s for s in pooled[name] if s != POOL] for name in empty})


def _with_constants_resolved(model: Fitted) -> Fitted:
    """Give a constant column the precision of its value, where a version-1 file has none."""
    family, resolution = model.family, model.family.resolution.copy()
    if model.disclosure is not None or model.statistics is None or resolution.all():
        return model
    for (_, moments, own), at in zip(
        family.blocks(model.statistics), family.positions, strict=True
    ):
        if isinstance(total := moments.by_column().total(), DiagonalMoments):
            constant = (own == 0) & (total.variance[0] == 0) & (total.observed[0] > 0)
            resolution[at] = np.where(constant, list(map(written_precision, total.mean[0])), own)
    return replace(model, family=replace(family, resolution=resolution))


def align(names: Sequence[str], models: Sequence[Fitted]) -> list[Fitted]:
    """Express all models in one family. `names` are for the error if there is none."""
    models = list(map(_with_constants_resolved, _without_unshared_blanks(models)))
    check_linked(names, models)
    if all(model.family.mixed for model in models):
        from shardfuse.mixture.reconciling import reconciled

        models = reconciled(names, models)
    elif any(mixed := [bool(model.family.mixed) for model in models]):
        raise ShardfuseError(
            f"{names[mixed.index(True)]} and {names[mixed.index(False)]} do not belong together: "
            "only the first is of --family auto; fit both with the same --family"
        )
    union = union_family([model.family for model in models])
    models = [widened(model, union) for model in models]
    family = _without_empty_pools(common_family(names, [model.family for model in models]), models)
    return [aligned(model, family) for model in models]


def with_labels(family: Product, seen: Sequence[Mapping[str, Sequence[str]]]) -> Product:
    """Widen a family to the labels that some tables hold, by column."""
    factors = tuple(
        _union(factor, [factor.bind(factor.columns, own)[0] for own in seen if own.get(name)])
        for factor in family.factors
        for name in factor.columns[:1]
    )
    return replace(family, factors=factors)


def as_start(mixture: Mixture, family: Product) -> Mixture:
    """Express a mixture in other labels, for the E-step that EM begins with.

    A new label is as likely as the old pool, or else has a small chance in every component. The
    chances need not sum to 1, so the responsibilities for the old labels stay exactly as they were.
    """
    parts = list(family.split(mixture.parameters))
    for index, (old, new) in enumerate(zip(mixture.family.factors, family.factors, strict=True)):
        if old.labelled and old.axis != new.axis:
            ((name, chances),) = parts[index].items()
            moved = move_labels(chances, old.axis, new.axis)
            fallback = chances[:, label_positions([POOL], old.axis)] * (POOL in old.axis)
            parts[index] = {name: np.where(moved.any(0), moved, fallback + MIN_PROBABILITY)}
    return Mixture(family, mixture.weights, family.join(parts))
