"""Families by name, and products of them from the user's choices."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from pkgutil import resolve_name

import numpy as np

from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.families.base import Family
from shardfuse.families.gaussian.diagonal import DiagonalGaussian, SphericalGaussian
from shardfuse.families.gaussian.full import FullGaussian, TiedGaussian
from shardfuse.families.product import Product
from shardfuse.table import Array, column_key

GAUSSIANS: dict[str, type[Family]] = {
    "full": FullGaussian,
    "diag": DiagonalGaussian,
    "tied": TiedGaussian,
    "spherical": SphericalGaussian,
}
# Each is loaded on first use, since on a small shard imports are most of the time.
FAMILIES = {
    "auto": "auto.family:Auto",
    "gaussian": "gaussian.full:FullGaussian",
    "lognormal": "gaussian.lognormal:LogNormal",
    "exponential": "positive:Exponential",
    "gamma": "positive:Gamma",
    "beta": "proportions:Beta",
    "dirichlet": "proportions:Dirichlet",
    "vonmises": "vonmises:VonMises",
    "poisson": "counts:Poisson",
    "geometric": "counts:Geometric",
    "bernoulli": "counts:Bernoulli",
    "categorical": "categorical:Categorical",
    "multinomial": "counts:Multinomial",
    "ellipse": "curved.builtin:Ellipse",
    "gaussian-cv": "curved.builtin:FixedVariation",
}
DEFINED: dict[str, Family] = {}  # by `curved_family`, in this process


def parse_family(spec: str | Family, covariance: str | None = None) -> Family:
    """Read `NAME[:key=value,...]`. `covariance` is the type of a Gaussian that names none."""
    if isinstance(spec, Family):
        return spec
    name, _, rest = (part.strip() for part in spec.lower().partition(":"))
    pairs = (item.partition("=") for item in rest.split(",") if item.strip())
    options = {key.strip(): value.strip() for key, _, value in pairs}
    if name in ("gaussian", "gmm"):
        name, chosen = "gaussian", options.pop("covariance", covariance or "full")
        if chosen not in GAUSSIANS:
            raise UsageError(f"unknown covariance {chosen!r}; choose from {', '.join(GAUSSIANS)}")
        kind: type[Family] = GAUSSIANS[chosen]
    elif name in FAMILIES:
        kind = resolve_name(f"shardfuse.families.{FAMILIES[name]}")
    elif name in DEFINED:
        if options:
            raise UsageError(f"{name} takes no options")
        return DEFINED[name]
    else:
        raise UsageError(
            f"unknown family {name!r}; choose from gmm, {', '.join([*FAMILIES, *DEFINED])}, or "
            "define it first, in Python, with shardfuse.curved_family"
        )
    known = [field.name for field in fields(kind) if not field.kw_only]
    if unknown := sorted(options.keys() - known):
        takes = f"takes {', '.join(known)}" if known else "takes no options"
        raise UsageError(f"{name} has no option {unknown[0]!r}; it {takes}")
    try:
        numbers = {key: float(value) for key, value in options.items()}
    except ValueError:
        raise UsageError(f"the options of {name} must be numbers, not {rest!r}") from None
    build: Callable[..., Family] = kind
    return build(**numbers)


def suitable_family(blocks: Iterable[Array]) -> str:
    """Name the most specific common family that holds every one of these values."""
    names = ["bernoulli", "poisson", "beta", "gamma", "exponential", "gaussian"]
    for x in blocks:
        names = [name for name in names[:-1] if parse_family(name).outside(x) is None] + names[-1:]
    return names[0]


def build_product(
    columns: Sequence[str],
    labels: Mapping[str, Sequence[str]],
    default: Family,
    groups: Sequence[tuple[Sequence[str], Family]] = (),
) -> Product:
    """Give each group of columns its family, and the remaining columns `default`."""
    remaining = {column_key(name): name for name in columns}
    chosen: list[tuple[Family, list[str]]] = []
    for names, family in [*groups, (None, default)]:
        keys = list(remaining) if names is None else list(map(column_key, names))
        if absent := [key for key in keys if key not in remaining]:
            raise ShardfuseError(f"--as names column {absent[0]!r}, which is not modelled")
        taken = [remaining.pop(key) for key in keys]
        # Joining independent groups makes the product the same however it was spelled.
        twin = next((some for other, some in chosen if other == family and family.separable), None)
        if twin is not None:
            twin.extend(taken)
        elif taken:
            chosen.append((family, taken))
    position = {name: index for index, name in enumerate(columns)}
    factors = [
        factor
        for family, names in chosen
        for factor in family.bind(
            sorted(names, key=position.__getitem__) if family.full or family.separable else names,
            labels,
        )
    ]
    factors.sort(key=lambda factor: position[factor.columns[0]])
    return Product(tuple(columns), tuple(factors), np.zeros(len(columns)))
