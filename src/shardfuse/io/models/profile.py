"""The `profile` key of a model file."""

from typing import Any

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.io.models.fields import read_count, read_numbers, read_texts, read_value
from shardfuse.limits import MAX_COLUMNS
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.profile import LOCATIONS, SHARES, STATISTICS, Outline, Profile
from shardfuse.mixture.score_record import MAX_QUANTILE, ScoreRecord
from shardfuse.mixture.shard import Shard
from shardfuse.table import Array, column_key


def write_profile(profile: Profile) -> dict[str, Any]:
    entry: dict[str, Any] = {"outlines": list(map(_write_outline, profile.outlines))}
    if profile.scores is not None:
        entry["scores"] = {k: np.asarray(v).tolist() for k, v in vars(profile.scores).items()}
    return entry


def read_profile(document: dict[str, Any], model: Fitted) -> Profile | None:
    if "profile" not in document:
        return None
    given = read_value(document, "profile", dict)
    try:
        outlines = tuple(map(_read_outline, read_value(given, "outlines", list)))
        return Profile(outlines, _read_scores(given["scores"]) if "scores" in given else None)
    except ShardfuseError as error:
        raise ShardfuseError(f"in 'profile', {error}") from None


def _read_scores(entry: Any) -> ScoreRecord:
    shares = read_numbers(entry, "shares", None, least=0)
    if len(shares) < 2 or (np.diff([0, *shares, 1]) <= 0).any():
        raise ShardfuseError("'shares' must be two or more numbers that rise from 0 to 1")
    fitted, held_out = (read_numbers(entry, key, shares.shape) for key in ("fitted", "held_out"))
    if (np.diff([fitted, held_out]) > 0).any() or np.abs([fitted, held_out]).max() > MAX_QUANTILE:
        raise ShardfuseError(
            f"'fitted' and 'held_out' must fall, and be within {MAX_QUANTILE} of 0"
        )
    if not 1 <= (shards := read_value(entry, "shards", float, int)) < 1e100:
        raise ShardfuseError("'shards' must be a number from 1")
    return ScoreRecord(shares, fitted, held_out, float(shards))


def _write_outline(outline: Outline) -> dict[str, Any]:
    entry: dict[str, Any] = {
        key: getattr(outline, key) for key in ("columns", "rows", "sampled", "compared", "repeated")
    }
    if outline.shard is not None:
        entry["shard"] = {"name": outline.shard.name, "fingerprint": outline.shard.fingerprint}
    for key in STATISTICS:
        values = outline.statistics[key]
        if (_default(key, len(values)) != values)[~np.isnan(values)].any():
            entry[key] = [None if np.isnan(value) else value for value in values.tolist()]
    if len(outline.pairs):
        entry |= {"pairs": outline.pairs.tolist(), "correlations": outline.correlations.tolist()}
    optional = {"labels": outline.labels, "unmodelled": outline.unmodelled}
    return entry | {key: value for key, value in optional.items() if value}


def _default(key: str, width: int) -> Array:
    """What a statistic is when the file leaves it out."""
    return np.full(width, 0.0 if key in ("missing", "coded") else np.nan)


def _read_outline(entry: Any) -> Outline:
    columns = tuple(read_texts(entry, "columns", MAX_COLUMNS))
    if len(set(map(column_key, columns))) < len(columns):
        raise ShardfuseError("'columns' has names that differ only in case or spaces")
    sampled, compared, repeated = (
        read_count(entry, k) for k in ("sampled", "compared", "repeated")
    )
    if not 1e-100 < (rows := read_value(entry, "rows", int, float)) < 1e100 or not sampled:
        raise ShardfuseError("'rows' and 'sampled' must be above 0")
    if repeated > compared:
        raise ShardfuseError("'repeated' must be at most 'compared'")
    shard = None
    if "shard" in entry:
        shard = Shard(*(read_value(entry["shard"], key, str) for key in ("name", "fingerprint")))
    return Outline(
        columns,
        float(rows),
        sampled,
        {key: _read_statistic(entry, key, len(columns)) for key in STATISTICS},
        _read_labels(entry, columns, sampled),
        *_read_correlations(entry, len(columns)),
        compared=compared,
        repeated=repeated,
        unmodelled=tuple(
            read_texts(entry, "unmodelled", MAX_COLUMNS) if "unmodelled" in entry else ()
        ),
        shard=shard,
    )


def _read_statistic(entry: dict[str, Any], key: str, width: int) -> Array:
    if key not in entry:
        return _default(key, width)
    given = read_value(entry, key, list)
    values = read_numbers({key: [0 if value is None else value for value in given]}, key, (width,))
    least, most = -1e153 * (key in LOCATIONS), 1 if key in SHARES else 1e153
    if values.min() < least or values.max() > most:
        raise ShardfuseError(f"{key!r} must hold numbers from {abs(least) and least:g} to {most:g}")
    return np.where([value is None for value in given], _default(key, width), values)


def _read_labels(
    entry: dict[str, Any], columns: tuple[str, ...], sampled: int
) -> dict[str, dict[str, int]]:
    labels = read_value(entry, "labels", dict, default={})
    for name in labels:
        counts = [read_count(labels[name], label) for label in read_value(labels, name, dict)]
        if name not in columns or sum(counts) > sampled or 0 in counts:
            raise ShardfuseError("'labels' must count some of the 'sampled' rows in the 'columns'")
    return labels


def _read_correlations(entry: dict[str, Any], width: int) -> tuple[Array, Array]:
    if "pairs" not in entry:
        return np.zeros(0, dtype=np.intp), np.zeros(0)
    pairs = read_numbers(entry, "pairs", None, least=0)
    if (pairs % 1).any() or (pairs // width >= pairs % width).any():
        raise ShardfuseError("'pairs' must number pairs of the 'columns'")
    correlations = read_numbers(entry, "correlations", pairs.shape)
    if np.abs(correlations).max() > 1:
        raise ShardfuseError("'correlations' must be from -1 to 1")
    return pairs.astype(np.intp), correlations
