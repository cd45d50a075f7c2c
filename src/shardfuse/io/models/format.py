"""The model file's format: a model as a JSON document, and back, with every key checked."""

from dataclasses import asdict, replace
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
from shardfuse.io.models.statistics import plain, read_statistics, write_statistics
from shardfuse.limits import MAX_CATEGORIES, MAX_COLUMNS
from shardfuse.mixture.fitted import Disclosure, Fitted, Record
from shardfuse.mixture.shard import Shard
from shardfuse.table import Missing, column_key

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
        "weights": plain(model.weights),
        "parameters": {name: plain(model.parameters[name]) for name in _stored_shapes(family)},
    }
    if family.spec == "product":
        document["factors"] = [{"family": f.spec, "columns": f.columns} for f in family.factors]
    if family.labels:
        document["labels"] = family.labels
    if family.mixed:
        from shardfuse.io.models.auto import write_codings

        document["codings"] = write_codings(family.mixed)
    if family.resolution.any():
        document["step"] = plain(family.resolution)
    document["record"] = {k: v for k, v in asdict(model.record).items() if v is not None}
    if model.disclosure is not None:
        entries = asdict(model.disclosure).items()
        document["disclosure"] = {k: v for k, v in entries if v or k == "min_rows"}
    if model.profile is not None:
        document["profile"] = write_profile(model.profile)
    document["shards"] = write_shards(model.shards)
    document["checksum"] = _checksum(model)
    if model.statistics is not None:
        document["statistics"] = write_statistics(model.statistics, family)
    if model.detail is not None:
        document["detail"] = write_statistics(model.detail, family, model.statistics)
    return document


def _stored_shapes(family: Product) -> dict[str, tuple[int, ...]]:
    """`auto` stores no parameters, which would double its many small components' numbers."""
    return family.join([{} if isinstance(f, MixedColumns) else f.shapes() for f in family.factors])


def _checksum(model: Fitted) -> str:
    if model.family.mixed:  # implied parameters may differ in their last digit between machines
        stored = {name: model.parameters[name] for name in _stored_shapes(model.family)}
        means = {f"{i}": plain(m.mean) for i, m in enumerate(model.own_statistics().blocks)}
        model = replace(model, parameters=stored | means)
    return xxhash.xxh3_128_hexdigest(f"{model.digest()} {float(model.rows)!r}".encode())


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
    statistics = read_statistics(document, "statistics", family)
    detail = read_statistics(document, "detail", family, statistics)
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
