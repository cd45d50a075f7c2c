"""Giving models the union of their columns. A column that a model lacks is missing in its rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardfuse.families.base import Family
from shardfuse.families.kernel import Parameters
from shardfuse.families.product import Product
from shardfuse.mixture.fitted import Fitted
from shardfuse.statistics.moments import Moments
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array, column_key


def union_family(families: Sequence[Product]) -> Product:
    """Return a product over all the columns, in which each has the family that it first has.

    New columns join the factor that holds their fellows, or else the one of their own family.
    """
    factors: list[Family] = []
    names: dict[str, str] = {}
    for family in families:
        holders = {column_key(c): i for i, f in enumerate(factors) for c in f.columns}
        by_spec = {f.spec: i for i, f in enumerate(factors)}
        for factor in family.factors:
            keys = list(map(column_key, factor.columns))
            if not (
                new := [
                    c for c, key in zip(factor.columns, keys, strict=True) if key not in holders
                ]
            ):
                continue
            home = next((holders[key] for key in keys if key in holders), by_spec.get(factor.spec))
            if (
                home is None
                or factor.labelled
                or not factor.has_marginals
                or factors[home].spec != factor.spec
            ):
                factors.append(replace(factor, columns=tuple(new)))
            else:
                factors[home] = factors[home].bind([*factors[home].columns, *new], {})[0]
        names |= {column_key(c): c for c in family.columns if column_key(c) not in names}
    return Product(tuple(names.values()), tuple(factors), np.zeros(len(names)))


def widened(model: Fitted, union: Product) -> Fitted:
    """Add the union's other columns to a model, as columns in which it saw no value."""
    own = model.family
    holders = {column_key(c): i for i, f in enumerate(own.factors) for c in f.columns}
    if not (extra := [name for name in union.columns if column_key(name) not in holders]):
        return model
    factors, parts = list(own.factors), list(own.split(model.parameters))
    levels = [model.own_statistics(), *([] if model.detail is None else [model.detail])]
    blocks = [list(level.blocks) for level in levels]
    for factor in union.factors:
        if not (new := [name for name in factor.columns if column_key(name) not in holders]):
            continue
        index = next((holders[k] for k in map(column_key, factor.columns) if k in holders), None)
        if index is None or factors[index].spec != factor.spec or not factor.has_marginals:
            factors.append(
                replace(factor, columns=tuple(new)).bind(new, {})[0]
                if factor.labelled
                else replace(factor, columns=tuple(new))
            )
            for level, some in zip(levels, blocks, strict=True):
                some.append(_unobserved(factors[-1], level))
            parts.append(_made_up(factors[-1], levels[0]))
            continue
        width = len(factors[index].columns)
        wide = factors[index] = replace(factor, columns=(*factors[index].columns, *new))
        parts[index] = {
            k: _placed(parts[index][k], v, width) for k, v in _made_up(wide, levels[0]).items()
        }
        for level, some in zip(levels, blocks, strict=True):
            pairs = zip(
                vars(some[index]).values(), vars(_unobserved(wide, level)).values(), strict=True
            )
            some[index] = type(some[index])(*(_placed(a, b, width) for a, b in pairs))
    family = Product(
        (*own.columns, *extra), tuple(factors), np.pad(own.resolution, (0, len(extra)))
    )
    statistics, *detail = map(Statistics.with_blocks, levels, blocks)
    return replace(
        model,
        family=family,
        parameters=family.join(parts),
        statistics=statistics,
        detail=next(iter(detail), None),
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


def _placed(own: Array, wide: Array, width: int) -> Array:
    """Write an array over `width` columns into the leading columns of one over more."""
    if own.ndim == 1:
        return own
    wide = np.array(wide)
    if own.ndim == 3:
        wide[:, :width, :width] = own
    else:
        by_feature = own.reshape(len(own), -1, width)
        wide.reshape(len(own), by_feature.shape[1], -1)[:, :, :width] = by_feature
    return wide
