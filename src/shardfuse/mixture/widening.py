"""Giving models the union of their columns. A column that a model lacks is missing in its rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.base import Family
from shardfuse.families.kernel import Parameters
from shardfuse.families.product import Product
from shardfuse.mixture.fitted import Fitted
from shardfuse.statistics.moments import Moments
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array, column_key


def check_linked(names: Sequence[str], models: Sequence[Fitted]) -> None:
    """Refuse models that no chain of shared columns joins, or whose unnamed columns differ."""
    layouts: dict[frozenset[str], str] = {}
    for name, model in zip(names, models, strict=True):
        layouts.setdefault(frozenset(map(column_key, model.columns)), name)
    reached = set(next(iter(layouts)))
    if any(model.record.unnamed_width for model in models):
        problem = "their columns differ, and have no names to match them by"
        del layouts[frozenset(reached)]
    else:
        problem = "they have no column in common"
        while linked := [keys for keys in layouts if not reached.isdisjoint(keys)]:
            reached.update(*linked)
            layouts = {keys: name for keys, name in layouts.items() if keys not in linked}
    for name in layouts.values():
        raise ShardfuseError(
            f"{names[0]} and {name} do not belong together: {problem}; check that they are models "
            "of the same table, and fit both with the same --columns"
        )


def _holders(factors: Sequence[Family]) -> dict[str, int]:
    return {column_key(name): i for i, factor in enumerate(factors) for name in factor.columns}


def _new_and_home(factor: Family, holders: dict[str, int]) -> tuple[tuple[str, ...], int | None]:
    """Return the factor's columns that are not held yet, and the holder of its others, if any."""
    homes = [holders.get(column_key(name)) for name in factor.columns]
    new = tuple(name for name, home in zip(factor.columns, homes, strict=True) if home is None)
    return new, next((home for home in homes if home is not None), None)


def _can_join(factor: Family, home: Family) -> bool:
    return factor.spec == home.spec and factor.has_marginals and not factor.labelled


def union_family(families: Sequence[Product]) -> Product:
    """Return a product over all the columns, in which each has the family that it first has.

    New columns join the factor that holds their fellows, or else the one of their own family.
    """
    factors: list[Family] = []
    names: dict[str, str] = {}
    for family in families:
        holders, by_spec = _holders(factors), {f.spec: i for i, f in enumerate(factors)}
        for factor in family.factors:
            new, home = _new_and_home(factor, holders)
            home = by_spec.get(factor.spec) if home is None else home
            if new and home is not None and _can_join(factor, factors[home]):
                factors[home] = factors[home].bind([*factors[home].columns, *new], {})[0]
            elif new:
                factors.append(replace(factor, columns=new))
        names |= {column_key(c): c for c in family.columns if column_key(c) not in names}
    return Product(tuple(names.values()), tuple(factors), np.zeros(len(names)))


def widened(model: Fitted, union: Product) -> Fitted:
    """Add the union's other columns to a model, as columns in which it saw no value."""
    own, holders = model.family, _holders(model.family.factors)
    if not (extra := [name for name in union.columns if column_key(name) not in holders]):
        return model
    factors, parts = list(own.factors), list(own.split(model.parameters))
    levels = [model.own_statistics(), *([] if model.detail is None else [model.detail])]
    blocks = [list(level.blocks) for level in levels]
    for factor in union.factors:
        new, home = _new_and_home(factor, holders)
        if new and home is not None and _can_join(factor, factors[home]):
            width = len(factors[home].columns)
            wide = factors[home] = replace(factor, columns=(*factors[home].columns, *new))
            parts[home] = _placed(parts[home], _made_up(wide, levels[0]), width)
            for level, some in zip(levels, blocks, strict=True):
                empty = _unobserved(wide, level)
                some[home] = replace(empty, **_placed(vars(some[home]), vars(empty), width))
        elif new:
            added = factor.bind(new, {})[0] if factor.labelled else replace(factor, columns=new)
            factors.append(added)
            parts.append(_made_up(added, levels[0]))
            for level, some in zip(levels, blocks, strict=True):
                some.append(_unobserved(added, level))
    resolution = np.pad(own.resolution, (0, len(extra)))
    family = Product((*own.columns, *extra), tuple(factors), resolution)
    statistics, detail, *_ = *map(Statistics.with_blocks, levels, blocks), None
    parameters = family.join(parts)
    return replace(
        model, family=family, parameters=parameters, statistics=statistics, detail=detail
    )


def _unobserved(factor: Family, like: Statistics) -> Moments:
    def zeros(key: str, shape: tuple[int, ...], least: float = 0) -> Array:
        return np.zeros(shape)

    kind, n_features = factor.statistic
    return kind.from_arrays(
        like.weight, np.zeros((len(like), len(factor.columns))), n_features, zeros
    )


def _made_up(factor: Family, like: Statistics) -> Parameters:
    """Return the parameters that a fit gives to empty columns."""
    return factor.estimate(_unobserved(factor, like), np.zeros(len(factor.columns)))


def _placed(own: dict[str, Any], wide: dict[str, Any], width: int) -> dict[str, Any]:
    """Write arrays over `width` columns into the leading columns of their like over more."""
    placed = {
        name: np.array(own[name] if v.ndim == 1 else v, order="C") for name, v in wide.items()
    }
    for name, values in placed.items():
        if values.ndim == 3:
            values[:, :width, :width] = own[name]
        elif values.ndim == 2:
            by_feature = own[name].reshape(len(values), -1, width)
            values.reshape(*by_feature.shape[:2], -1)[:, :, :width] = by_feature
    return placed
