"""Define a curved family of one's own."""

import re
from typing import Any

from shardfuse.errors import UsageError
from shardfuse.families.base import Family
from shardfuse.families.curved.defined import Defined, Map, Region
from shardfuse.families.registry import DEFINED, FAMILIES, GAUSSIANS, parse_family


def curved_family(
    name: str, parent: str | Family, map: Map, *, start: Any = None, bounds: Any = None
) -> Family:
    """Define the part of `parent` that `map` reaches, and make `name` stand for it.

    `map` takes the vector theta and returns a dict of the parent's parameters. `bounds` is a
    (low, high) for each entry of theta, with None for no bound; `start` is a theta, or several.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", name) or name in (*FAMILIES, "gmm", "product"):
        raise UsageError(
            f"{name!r} cannot name a family; use lower-case letters, digits, - and _, and no "
            "built-in name"
        )
    base = parse_family(parent)
    if base.labelled or not base.full or base == GAUSSIANS["tied"]():
        raise UsageError(
            f"{base.spec} cannot be a parent; use a full family that is neither tied nor "
            "categorical (multinomial takes one column of counts for each label)"
        )
    DEFINED[name] = Defined(title=name, base=base, map=map, region=Region.of(start, bounds))
    return DEFINED[name]
