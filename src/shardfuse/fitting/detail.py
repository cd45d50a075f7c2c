"""How large a finer summary a model file may carry."""

from shardfuse.families.product import Product
from shardfuse.fitting.sweep import Sweep

FILE_FACTOR = 4  # a file holds at most this many times the numbers of the plain model
SHARD_SHARE = 0.25  # and the summary less than this share of the shard's numbers
BOOKKEEPING = 6  # numbers in a file that belong to no component


def detail_size(family: Product, components: int, lines: float, gaps: bool, weighted: bool) -> int:
    """Return how many components the summary may have, or 0 if that is too few to help."""
    each = 1 + weighted + gaps * len(family.columns) + sum(f.moment_count() for f in family.factors)
    spare = (FILE_FACTOR - 1) * family.stored_numbers() * components - each * components
    spare -= BOOKKEEPING + len(family.columns)
    size = int(min(spare, SHARD_SHARE * lines * len(family.columns) - 1) // each)
    size = min(size, oversize(components, 4))
    return size if size >= 1.3 * components else 0


def detail_size_for(rows: Sweep, components: int) -> int:
    weighted = rows.table.weights is not None
    return detail_size(rows.family, components, len(rows), bool(rows.gaps.any()), weighted)


def oversize(components: int, factor: int) -> int:
    return min(factor * components, components + max(30, components // 4))
