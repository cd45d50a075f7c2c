"""The model file's format: a model as a JSON document, and back, with every key checked."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any, get_args

import numpy as np
import xxhash

from shardfuse.errors import ShardfuseError, warn
from shardfuse.families.base import Family
from shardfuse.families.capabilities import MixedColumns
from shardfuse.families.product import Product
from shardfuse.families.registry import parse_family
from shardfuse.fitting.fit import check_size
from shardfuse.io.models.fields import read_count, read_numbers, read_texts, read_value
from shardfuse.io.models.profile import read_profile, write_profile
from shardfuse.io.models.shard_list import read_shards, write_shards
from shardfuse.limits import MAX_CATEGORIES, MAX_COLUMNS
from shardfuse.mixture.fitted import Disclosure, Fitted, Record
from shardfuse.mixture.shard import Shard
from shardfuse.statistics.moments import Moments
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array, Missing, column_key

FORMAT, VERSION = "shardfuse", 2  # version 1 is version 2 without the keys that were added

_RECORD_TYPES: dict[str, tuple[type, ...]] = {
    "method": (str,),
    "asked": (int, str),
    "bic": (dict,),
    "aic": (dict,),
    "loglik": (float, int),
    "iterations": (int,),
    "converged": (bool,),
    "updated": (bool,),
    "start": (str,),
    "slots": (list,),
    "unnamed_width": (int,),
    "weight_column": (str,),
    "missing": (str,),
    "na_values": (list,),
}


def to_document(model: Fitted) -> dict[str, Any]:
    """Return the keys of the file. Arrays stay arrays, which orjson writes directly."""
    family = model.family
    document: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "family": family.spec,
        "columns": family.columns,
        "rows": int(model.rows)
        if float(model.rows).is_integer() and model.rows < 2**53
        else model.rows,
        "weights": _plain(model.weights),
        "parameters": {name: _plain(model.parameters[name]) for name in _stored_shapes(family)},
    }
    if family.spec == "product":
        document["factors"] = [{"family": f.spec, "columns": f.columns} for f in family.factors]
    if family.labels:
        document["labels"] = family.labels
    if family.mixed:
        from shardfuse.io.models.auto import write_codings

        document["codings"] = write_codings(family.mixed)
    if family.resolution.any():
        document["step"] = _plain(family.resolution)
    document["record"] = {k: v for k, v in asdict(model.record).items() if v is not None}
    if model.disclosure is not None:
        entries = asdict(model.disclosure).items()
        document["disclosure"] = {k: v for k, v in entries if v or k == "min_rows"}
    if model.profile is not None:
        document["profile"] = write_profile(model.profile)
    document["shards"] = write_shards(model.shards)
    document["checksum"] = _checksum(model)
    for key, statistics in (("statistics", model.statistics), ("detail", model.detail)):
        if statistics is not None:
            document[key] = _statistics_document(statistics, family)
    return document


def _plain(values: Array) -> Array:
    return np.ascontiguousarray(values, dtype=np.float64)


def _stored_shapes(family: Product) -> dict[str, tuple[int, ...]]:
    """`auto` stores no parameters, which would double its many small components' numbers."""
    return family.join([{} if isinstance(f, MixedColumns) else f.shapes() for f in family.factors])


def _checksum(model: Fitted) -> str:
    if model.family.mixed:  # implied parameters may differ in their last digit between machines
        stored = {name: model.parameters[name] for name in _stored_shapes(model.family)}
        means = {f"{i}": _plain(m.mean) for i, m in enumerate(model.own_statistics().blocks)}
        model = replace(model, parameters=stored | means)
    return xxhash.xxh3_128_hexdigest(f"{model.digest()} {float(model.rows)!r}".encode())


def _statistics_document(statistics: Statistics, family: Product) -> dict[str, Any]:
    document: dict[str, Any] = {"weight": _plain(statistics.weight), "moments": []}
    if statistics.is_weighted:
        document["lines"] = _plain(statistics.effective_n)
    for factor, block, _ in family.blocks(statistics):
        entry = {key: _plain(values) for key, values in block.to_arrays().items()}
        if not isinstance(factor, MixedColumns) and (block.observed_share < 1 - 1e-9).any():
            entry["observed"] = _plain(block.observed)
        document["moments"].append(entry)
    return document


def from_document(document: Any, name: str | None) -> Fitted:
    """Check and read one model. One that lists no shards counts as one shard, called `name`."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ShardfuseError(f"not a shardfuse model: 'format' must be \"{FORMAT}\"")
    if not 1 <= (version := read_value(document, "version", int)) <= VERSION:
        raise ShardfuseError(
            f"'version' is {version}, but this shardfuse reads 1 to {VERSION}; upgrade shardfuse"
        )
    family = _family(document)
    weights = read_numbers(document, "weights", None, least=0)
    check_size(len(weights), family)
    if abs(weights.sum() - 1) > 1e-2:
        raise ShardfuseError(f"'weights' must sum to 1, not {weights.sum():g}")
    if abs(weights.sum() - 1) > 1e-12:
        weights /= weights.sum()
    if not 1e-100 < (rows := read_value(document, "rows", int, float)) < 1e100:
        raise ShardfuseError("'rows' must be a number above 0")
    given = read_value(document, "parameters", dict)
    shapes = _stored_shapes(family)
    parameters = {
        key: read_numbers(given, key, (len(weights), *shape)) for key, shape in shapes.items()
    }
    model = Fitted(family, weights, parameters, float(rows), disclosure=_disclosure(document))
    statistics, detail = (_statistics(document, key, model) for key in ("statistics", "detail"))
    if family.mixed:
        from shardfuse.io.models.auto import with_implied_parameters

        model = with_implied_parameters(model, statistics)
        statistics, detail = model.statistics, None
    for factor, own in family.each(model.parameters):
        factor.validate(own)

    checksum = _checksum(model)
    model = replace(model, shards=read_shards(document) or (Shard.of(name, checksum),))
    record = _record(document, len(weights))
    # Statistics without a checksum may be stale too: whoever edits a file may well delete it.
    if document.get("checksum", None if statistics or detail else checksum) != checksum:
        if family.mixed:
            raise ShardfuseError("'checksum' shows an edit, which a model of auto cannot take")
        warn(f"{name or 'a model'} was edited, so its stored statistics are ignored")
        return replace(
            model,
            record=replace(
                record, asked=None, bic=None, aic=None, loglik=None, start=None, slots=None
            ),
        )
    for key, stored in (("statistics", statistics), ("detail", detail)):
        if stored is not None and not np.isclose(stored.weight.sum(), rows, rtol=1e-4, atol=0):
            raise ShardfuseError(f"the 'weight' in {key!r} must sum to 'rows'")
    if statistics is not None and len(statistics) != len(weights):
        raise ShardfuseError("'statistics' must have one entry for each of the 'weights'")
    profile = read_profile(document, model)
    return replace(model, statistics=statistics, detail=detail, record=record, profile=profile)


def _family(document: dict[str, Any]) -> Product:
    columns = read_texts(document, "columns", MAX_COLUMNS)
    if len(set(map(column_key, columns))) < len(columns):
        raise ShardfuseError("'columns' has names that differ only in case or spaces")
    product = read_value(document, "family", str) == "product"
    factors: list[Family] = []
    for entry in read_value(document, "factors", list) if product else [document]:
        try:
            family = parse_family(read_value(entry, "family", str))
        except ShardfuseError as error:
            raise ShardfuseError(f"'family': {error}") from None
        names = read_texts(entry, "columns", MAX_COLUMNS)
        if isinstance(family, MixedColumns):
            from shardfuse.io.models.auto import read_codings

            if any(isinstance(factor, MixedColumns) for factor in factors):
                raise ShardfuseError(f"only one of the 'factors' may be {family.name}")
            factors.append(read_codings(document, names))
            continue
        known = read_value(document, "labels", dict) if family.labelled else {}
        labels = {
            name: read_texts(known, name, MAX_CATEGORIES) for name in names if family.labelled
        }
        factors += family.bind(names, labels)
    if sorted(name for factor in factors for name in factor.columns) != sorted(columns):
        raise ShardfuseError("'factors' must name each of the 'columns' once")
    step = (
        read_numbers(document, "step", (len(columns),), 0)
        if "step" in document
        else np.zeros(len(columns))
    )
    return Product(tuple(columns), tuple(factors), np.minimum(step, 2e150))


def _record(document: dict[str, Any], components: int) -> Record:
    given = read_value(document, "record", dict, default={})
    fields = {
        key: read_value(given, key, *kinds) for key, kinds in _RECORD_TYPES.items() if key in given
    }
    asked, slots = fields.get("asked", 1), fields.get("slots", [])
    if asked != "auto" and (isinstance(asked, str) or asked < 1):
        raise ShardfuseError("'asked' must be \"auto\" or a whole number from 1")
    if not abs(fields.get("loglik", 0)) < 1e308:
        raise ShardfuseError("'loglik' must be finite")
    for key in ("bic", "aic"):
        for size, value in fields.get(key, {}).items():
            if not (size.isdecimal() and type(value) in (int, float) and abs(value) < 1e308):
                raise ShardfuseError(
                    f"{key!r} must give a finite number for each number of components"
                )
    usable = len(slots) == components and all(type(s) is int and 0 <= s < 2**31 for s in slots)
    if ("start" in fields or slots) and not usable:
        raise ShardfuseError("'slots' must hold a whole number for each component")
    if fields.get("missing", "model") not in get_args(Missing):
        raise ShardfuseError(f"'missing' must be one of {', '.join(get_args(Missing))}")
    if "na_values" in fields:
        fields["na_values"] = tuple(read_texts(given, "na_values", MAX_CATEGORIES))
    return Record(**{**fields, "slots": tuple(slots) or None})


def _disclosure(document: dict[str, Any]) -> Disclosure | None:
    if "disclosure" not in document:
        return None
    given = read_value(document, "disclosure", dict)
    fields: dict[str, Any] = {"min_rows": read_count(given, "min_rows")}
    for key in given.keys() & {"truncated_components", "unchecked_shards"}:
        fields[key] = read_count(given, key)
    for key in given.keys() & {"pooled_columns", "decorrelated_columns"}:
        fields[key] = tuple(read_texts(given, key, MAX_COLUMNS))
    if "id_column" in given:
        fields["id_column"] = read_value(given, "id_column", str)
    if "smallest_group" in given:
        fields["smallest_group"] = read_value(given, "smallest_group", float, int)
        if not 0 <= fields["smallest_group"] < 1e308:
            raise ShardfuseError("'smallest_group' must be a finite number from 0")
    return Disclosure(**fields)


def _statistics(document: dict[str, Any], key: str, model: Fitted) -> Statistics | None:
    if key not in document:
        return None
    stored = read_value(document, key, dict)
    try:
        weight = read_numbers(stored, "weight", None, least=0)
        if not 0 < weight.min() <= weight.max() < 1e100:
            raise ShardfuseError("every 'weight' must be above 0")
        lines = read_numbers(stored, "lines", weight.shape, 0) if "lines" in stored else weight
        if len(entries := read_value(stored, "moments", list)) != len(model.family.factors):
            raise ShardfuseError("'moments' must have one entry for each factor")
        blocks = map(lambda entry, f: _moments(entry, f, weight), entries, model.family.factors)
        return Statistics(lines, tuple(blocks))
    except ShardfuseError as error:
        raise ShardfuseError(f"in {key!r}, {error}") from None


def _moments(entry: Any, factor: Family, weight: Array) -> Moments:
    shape = (len(weight), len(factor.columns))
    observed = np.broadcast_to(weight[:, None], shape)
    if isinstance(entry, dict) and "observed" in entry:
        observed = read_numbers(entry, "observed", shape, least=0)
    kind, n_features = factor.statistic
    return kind.from_arrays(weight, observed, n_features, partial(read_numbers, entry))
