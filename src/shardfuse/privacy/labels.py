"""Pooling rare labels, so that a file names only those that enough rows share."""

from dataclasses import replace

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.validation import conform
from shardfuse.families.product import Product
from shardfuse.mixture.labels import POOL, listing
from shardfuse.privacy.counting import Headcount, Shards, too_few
from shardfuse.table import label_codes


def with_rare_labels_pooled(
    shards: Shards, family: Product, min_rows: int, most: int | None = None
) -> Product:
    """Return the family less its rare labels, and with a pool in each column that had any.

    A starting model's labels that the rows lack go too. If they stayed, whoever has that model
    could tell which labels were rare here. At `most` so many of the commonest are listed.
    """
    if not (min_rows or most) or not family.labels:
        return family
    listed = {}
    for (name, labels), counted in zip(family.labels.items(), shards(_count_labels), strict=True):
        rare = too_few(counted.size, min_rows) | [label == POOL for label in labels]
        rare[np.argsort(-counted.weight * ~rare, kind="stable")[most or len(rare) :]] = True
        common = [label for label, pooled in zip(labels, rare, strict=True) if not pooled]
        listed[name] = common + [POOL] * bool(counted.weight[rare].any())
    return listing(family, listed)


def with_family(data: Dataset, family: Product) -> Dataset:
    """Return the dataset with its labels numbered as in `family`."""
    if family.labels == data.family.labels:
        return data
    family = replace(family, resolution=data.family.resolution)
    return replace(data, table=conform(data.table, family), family=family)


class ByColumn(tuple[Headcount, ...]):
    """The counts of several columns' codes, which add up column by column."""

    def __add__(self, other: "ByColumn") -> "ByColumn":  # type: ignore[override]
        return ByColumn(ours + theirs for ours, theirs in zip(self, other, strict=True))


def _count_labels(data: Dataset) -> ByColumn:
    family = data.family
    return count_codes(
        data, {family.columns.index(n): len(own) for n, own in family.labels.items()}
    )


def count_codes(data: Dataset, sizes: dict[int, int]) -> ByColumn:
    """Count the rows with each code, in the columns whose positions and sizes these are."""
    kind, table = np.min_scalar_type(-1 - max(sizes.values())), data.table
    blocks = (label_codes(table.rows(span)[:, list(sizes)]) for span in table.spans())
    codes = np.concatenate([block.astype(kind) for block in blocks])
    return ByColumn(
        Headcount.of(data, column, size, np.flatnonzero(column >= 0))
        for column, size in zip(codes.T, sizes.values(), strict=True)
    )
