"""The `statistics` and `detail` keys of a model file."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.base import Family
from shardfuse.families.capabilities import MixedColumns
from shardfuse.families.product import Product
from shardfuse.io.models.fields import read_numbers, read_value
from shardfuse.statistics.low_rank import Factors, LowRankGroups
from shardfuse.statistics.moments import Moments
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array


def plain(values: Array) -> Array:
    """Return an array that orjson writes directly."""
    return np.ascontiguousarray(values, dtype=np.float64)


def write_statistics(
    statistics: Statistics, family: Product, components: Statistics | None = None
) -> dict[str, Any]:
    """Low-rank groups take their short form, if the file holds the `components` behind it."""
    document: dict[str, Any] = {"weight": plain(statistics.weight), "moments": []}
    if statistics.is_weighted:
        document["lines"] = plain(statistics.effective_n)
    short: tuple[Factors | None, ...] = (None,) * len(family.factors)
    if isinstance(statistics, LowRankGroups) and statistics.divides(components):
        document["parents"], short = statistics.parents.tolist(), statistics.factors
    for (factor, block, _), own in zip(family.blocks(statistics), short, strict=True):
        arrays = block.to_arrays() if own is None else {"mean": block.mean, **vars(own)}
        entry = {key: plain(values) for key, values in arrays.items()}
        if not isinstance(factor, MixedColumns) and (block.observed_share < 1 - 1e-9).any():
            entry["observed"] = plain(block.observed)
        document["moments"].append(entry)
    return document


def read_statistics(
    document: dict[str, Any], key: str, family: Product, components: Statistics | None = None
) -> Statistics | None:
    if key not in document:
        return None
    stored = read_value(document, key, dict)
    try:
        weight = read_numbers(stored, "weight", None, least=0)
        if not 0 < weight.min() <= weight.max() < 1e100:
            raise ShardfuseError("every 'weight' must be above 0")
        lines = read_numbers(stored, "lines", weight.shape, 0) if "lines" in stored else weight
        if len(entries := read_value(stored, "moments", list)) != len(family.factors):
            raise ShardfuseError("'moments' must have one entry for each factor")
        is_short = "parents" in stored
        blocks, short = zip(
            *map(partial(_block, weight, is_short), entries, family.factors), strict=True
        )
        groups = Statistics(lines, blocks)
        return _expanded(stored, groups, short, components) if is_short else groups
    except ShardfuseError as error:
        raise ShardfuseError(f"in {key!r}, {error}") from None


def _block(
    weight: Array, is_short: bool, entry: Any, factor: Family
) -> tuple[Moments, Factors | None]:
    shape, read = (len(weight), len(factor.columns)), partial(read_numbers, entry)
    observed = np.broadcast_to(weight[:, None], shape)
    if isinstance(entry, dict) and "observed" in entry:
        observed = read("observed", shape, least=0)
    kind, n_features = factor.statistic
    if not (is_short and kind.joint):
        return kind.from_arrays(weight, observed, n_features, read), None
    first = next(iter(read_value(entry, "loadings", list)), None)
    rank = len(first) if isinstance(first, list) else 1
    factors = Factors(read("loadings", (shape[0], rank, shape[1])), read("scales", shape, 0))
    return Moments(weight, observed, read("mean", shape)), factors


@np.errstate(all="ignore")
def _expanded(
    stored: dict[str, Any], groups: Statistics, short: Any, components: Statistics | None
) -> Statistics:
    parents = read_numbers(stored, "parents", groups.weight.shape)
    if components is None or not np.array_equal(np.unique(parents), range(len(components))):
        raise ShardfuseError("'parents' must number the components of 'statistics'")
    with suppress(np.linalg.LinAlgError):
        expanded = LowRankGroups.expanded(groups, parents.astype(int), short, components)
        if all(np.isfinite(m.covariance).all() for m in expanded.blocks if m.joint):
            return expanded
    raise ShardfuseError("'loadings' or 'scales' are too large")
