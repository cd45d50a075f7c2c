"""The `auto` factor in a model file: its `codings`, and the parameters that are implied."""

from dataclasses import replace
from typing import Any

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.auto.coding import Coding, LabelCoding, NumberCoding
from shardfuse.families.auto.family import Auto
from shardfuse.families.auto.histogram import Histogram
from shardfuse.io.models.fields import read_numbers, read_texts, read_value
from shardfuse.limits import MAX_CATEGORIES, MAX_MAGNITUDE
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.latent import Latent
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array


def write_codings(auto: Any) -> dict[str, Any]:
    """Return an entry for each numeric column, without its empty arrays."""
    entries = {}
    for name, coding in zip(auto.columns, auto.layout.codings, strict=True):
        if isinstance(coding, NumberCoding):
            arrays = {"piles": coding.piles}
            if coding.has_scores:
                arrays |= {key: getattr(coding.others, key) for key in _ARRAYS}
            spacing = {"spacing": coding.others.spacing} if coding.others.spacing > 1 else {}
            entries[name] = {"decimals": int(coding.others.decimals), **spacing} | {
                key: np.ascontiguousarray(values, np.float64)
                for key, values in arrays.items()
                if len(values)
            }
    return entries


_ARRAYS = ("values", "value_counts", "edges", "bin_counts")


def read_codings(document: dict[str, Any], columns: list[str]) -> Auto:
    """Return the factor over these columns, each of which has a coding or labels."""
    numbers, labels = (
        read_value(document, "codings", dict),
        read_value(document, "labels", dict, default={}),
    )
    codings: dict[str, Coding] = {}
    for name in columns:
        try:
            codings[name] = (
                _labels(labels, name)
                if name in labels
                else _numbers(read_value(numbers, name, dict))
            )
        except ShardfuseError as error:
            raise ShardfuseError(f"in the coding of {name!r}, {error}") from None
    return Auto(columns=tuple(columns), codings=codings)


def with_implied_parameters(model: Fitted, statistics: Statistics | None) -> Fitted:
    """Complete a model that was read with only its other factors' parameters."""
    if statistics is None or len(statistics) != model.components:
        raise ShardfuseError("'statistics' must have one entry for each of the 'weights'")
    latent, blocks = Latent(model.family), list(statistics.blocks)
    auto, layout = latent.auto, latent.auto.layout
    shares = blocks[latent.index].mean[:, : sum(layout.states.sizes)]
    usable = shares.min() >= 0 and np.abs(layout.states.totals(shares) - 1).max() < 1e-6
    if not (usable and np.abs(blocks[latent.index].mean).max() < 1e12):
        raise ShardfuseError(
            "in 'statistics', 'mean' must hold each column's shares, and then scores"
        )
    if not 1e-9 < statistics.effective_n.min() <= statistics.effective_n.max() < 1e100:
        raise ShardfuseError("in 'statistics', every group must hold some rows")
    observed = layout.pack(statistics.weight, shares).observed
    blocks[latent.index] = replace(blocks[latent.index], observed=observed)
    own = auto.estimate(auto.shrink(blocks[latent.index], statistics.effective_n), np.zeros(1))
    implied = model.family.join([own if f is auto else {} for f in model.family.factors])
    statistics = statistics.with_blocks(blocks)
    family = latent.calibrated(statistics)
    return replace(
        model, family=family, parameters=implied | model.parameters, statistics=statistics
    )


def _labels(labels: dict[str, Any], name: str) -> LabelCoding:
    *named, pool = read_texts(labels, name, MAX_CATEGORIES)
    if pool:
        raise ShardfuseError("'labels' must end with the pool, \"\"")
    return LabelCoding(tuple(named))


def _numbers(entry: dict[str, Any]) -> NumberCoding:
    if not -150 <= (decimals := read_value(entry, "decimals", int)) <= 150:
        raise ShardfuseError("'decimals' must be from -150 to 150")
    piles, values, edges = (
        _ascending(entry, key, decimals) for key in ("piles", "values", "edges")
    )
    if len(edges) == 1:
        raise ShardfuseError("'edges' must hold at least two numbers")
    value_counts, bin_counts = (
        read_numbers(entry, key, (count,), least=0) if count > 0 else np.zeros(0)
        for key, count in (("value_counts", len(values)), ("bin_counts", len(edges) - 1))
    )
    if not 1 <= (spacing := read_value(entry, "spacing", int, default=1)) < 2**50:
        raise ShardfuseError("'spacing' must be a whole number from 1")
    others = Histogram(decimals, values, value_counts, edges, bin_counts, spacing)
    if not others.total < 1e100:
        raise ShardfuseError("the counts must sum to less than 1e100")
    return NumberCoding(piles, others) if others.total else NumberCoding.of_piles(piles, decimals)


def _ascending(entry: dict[str, Any], key: str, decimals: int) -> Array:
    if key not in entry:
        return np.zeros(0)
    values = read_numbers(entry, key, None)
    in_range = len(values) <= MAX_CATEGORIES and np.abs(values).max() <= 2 * MAX_MAGNITUDE
    if not in_range or not (np.diff(np.rint(values / 10.0**-decimals)) > 0).all():
        raise ShardfuseError(
            f"{key!r} must be at most {MAX_CATEGORIES:,} numbers that ascend when rounded"
        )
    return values
