"""Bringing `auto` models, whose sites chose their own codings, to one coding of each column."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.auto.coding import MISSING, Coding, LabelCoding
from shardfuse.families.auto.family import Auto
from shardfuse.families.auto.recoding import pooled_labels, pooled_numbers, recoded
from shardfuse.families.kernel import Parameters
from shardfuse.families.product import Product
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.latent import Latent
from shardfuse.statistics.moments import Moments
from shardfuse.table import Array, column_key


def reconciled(names: Sequence[str], models: Sequence[Fitted]) -> list[Fitted]:
    """Give all these `auto` models one `Auto` factor, over all the columns that any of them has."""
    found: dict[str, list[tuple[str, str, Coding, Array]]] = {}
    for name, model in zip(names, models, strict=True):
        latent, statistics = Latent(model.family), model.own_statistics()
        auto, layout = latent.auto, latent.auto.layout
        counts = statistics.weight @ latent.statistics(statistics).blocks[0].mean
        for column, coding, span in zip(
            auto.columns, layout.codings, layout.states.spans, strict=True
        ):
            found.setdefault(column_key(column), []).append((name, column, coding, counts[span]))
    n_samples = sum(model.own_statistics().n_samples for model in models)
    scale = n_samples / sum(model.rows for model in models)
    codings = {sites[0][1]: _pooled(sites, scale) for sites in found.values()}
    common = Auto(columns=tuple(codings), codings=codings)
    return [_with_auto(model, common) for model in models]


def _pooled(sites: list[tuple[str, str, Coding, Array]], scale: float) -> Coding:
    """`sites` has each model's name, and its name, coding and weight by state for one column."""
    filled = [site for site in sites if site[3][:MISSING].sum() > 1e-9 * site[3].sum()] or sites[:1]
    names, columns, codings, counts = zip(*filled, strict=True)
    if all(coding is codings[0] for coding in codings):
        return codings[0]
    is_text = [isinstance(coding, LabelCoding) for coding in codings]
    if any(is_text) and not all(is_text):
        raise ShardfuseError(
            f"column {columns[0]!r} holds text in {names[is_text.index(True)]} and numbers in "
            f"{names[is_text.index(False)]}; correct it, list the text in --na-values, or fit both "
            f"with --as COLUMN=categorical"
        )
    pool: Any = pooled_labels if is_text[0] else pooled_numbers
    return pool(codings, [scale * own for own in counts])


def _with_auto(model: Fitted, common: Auto) -> Fitted:
    family, latent = model.family, Latent(model.family)
    passed = {column_key(family.columns[j]): j for j in latent.passed}
    # A column that has a family of its own here keeps it, and is then refused as a mismatch.
    auto = replace(common, columns=tuple(c for c in common.columns if column_key(c) not in passed))
    auto = common if auto.columns == common.columns else auto
    spelling = {column_key(name): name for name in auto.columns}
    columns = tuple(
        dict.fromkeys([*(spelling.get(column_key(c), c) for c in family.columns), *auto.columns])
    )
    factors = tuple(auto if f is latent.auto else f for f in family.factors)
    wide = Product(
        columns, factors, np.pad(family.resolution, (0, len(columns) - len(family.columns)))
    )
    parts, own = family.split(model.parameters), model.own_statistics()
    parts[latent.index] = recoded_parameters(parts[latent.index], latent.auto, auto)
    blocks = list(own.blocks)
    blocks[latent.index] = recoded_moments(blocks[latent.index], latent.auto, auto)
    statistics = own.with_blocks(blocks)
    return replace(
        model, family=wide, parameters=wide.join(parts), statistics=statistics, detail=None
    )


def recoded_moments(moments: Moments, source: Auto, target: Auto) -> Moments:
    if source is target:
        return moments
    position = {column_key(name): index for index, name in enumerate(source.columns)}
    origins = [position.get(column_key(name)) for name in target.columns]
    return recoded(moments, source.layout, target.layout, origins)


def recoded_parameters(parameters: Parameters, source: Auto, target: Auto) -> Parameters:
    if source is target:
        return parameters
    moments = source.expect(parameters, np.ones(len(parameters["probability"])))
    return target.estimate(recoded_moments(moments, source, target), np.zeros(len(target.columns)))
