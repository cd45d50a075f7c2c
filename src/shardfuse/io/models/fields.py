"""Reading one key of a JSON document, with an error that names the key."""

from typing import Any

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.table import Array


def read_value(document: Any, key: str, *kinds: type, default: Any = None) -> Any:
    """Return a value of exactly one of these types, so that a boolean is no number."""
    value = document.get(key, default) if isinstance(document, dict) else None
    if type(value) not in kinds:
        names = {dict: "an object", list: "a list", str: "text", bool: "true or false"}
        wanted = names.get(kinds[0], "a number")
        raise ShardfuseError(f"{key!r} {'is missing' if value is None else f'must be {wanted}'}")
    return value


def read_count(document: Any, key: str) -> int:
    if not 0 <= (value := read_value(document, key, int)) < 2**63:
        raise ShardfuseError(f"{key!r} must be a whole number from 0")
    return value


def read_texts(document: Any, key: str, limit: int) -> list[str]:
    """Return a list of 1 to `limit` distinct strings."""
    values = read_value(document, key, list)
    if not 0 < len(values) <= limit or not all(isinstance(value, str) for value in values):
        raise ShardfuseError(f"{key!r} must be a list of 1 to {limit:,} pieces of text")
    if len(set(values)) < len(values):
        raise ShardfuseError(f"{key!r} lists something twice")
    return values


def read_numbers(
    document: Any, key: str, shape: tuple[int, ...] | None, least: float = -1e301
) -> Array:
    """Return a float64 array of this shape or, if `shape` is None, a vector of any length."""
    given = read_value(document, key, list)
    try:
        values = np.array(given)
    except ValueError:
        raise ShardfuseError(f"{key!r} has lists of unequal length") from None
    if values.dtype.kind not in "fiu" or not values.size:
        raise ShardfuseError(f"{key!r} must hold numbers only")
    if values.shape != (shape := shape or (len(values),)):
        raise ShardfuseError(f"{key!r} must have shape {list(shape)}, not {list(values.shape)}")
    if not (least <= values.min() and values.max() <= 1e301):
        raise ShardfuseError(f"{key!r} must hold finite numbers{', none below 0' * (least == 0)}")
    return values.astype(np.float64, copy=False)
