"""Pooling rare labels, so that a file names only those that enough rows share."""

from dataclasses import replace

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.validation import conform
from shardfuse.families.product import Product
from shardfuse.mixture.labels import POOL, listing
from shardfuse.privacy.counting import Headcount, Shards, too_few
from shardfuse.table import label_codes


def with_rare_labels_pooled(shards: Shards, family: Product, min_rows: int) -> Product:
    """Return the family less its rare labels, and with a pool in each column that had any.

    A starting model's labels that the rows lack go too. If they stayed, whoever has that model
    could tell which labels were rare here.
    """
    if not min_rows or not family.labels:
        return family
    listed = {}
    for (name, labels), counted in zip(family.labels.items(), shards(_count_labels), strict=True):
        rare = too_few(counted.size, min_rows) | [label == POOL for label in labels]
        common = [label for label, pooled in zip(labels, rare, strict=True) if not pooled]
        listed[name] = common + [POOL] * bool(counted.weight[rare].any())
    return listing(family, listed)


def with_family(data: Dataset, family: Product) -> Dataset:
    """Return the dataset with its labels numbered as in `family`."""
    if family.labels == data.family.labels:
        return data
    family = replace(family, resolution=data.family.resolution)
    return replace(data, table=conform(data.table, family), family=family)


class _ByColumn(tuple[Headcount, ...]):
    """The counts of each labelled column, which add up column by column."""

    def __add__(self, other: "_ByColumn") -> "_ByColumn":  # type: ignore[override]
        return _ByColumn(ours + theirs for ours, theirs in zip(self, other, strict=True))


def _count_labels(data: Dataset) -> _ByColumn:
    labels = data.family.labels
    columns = [data.family.columns.index(name) for name in labels]
    blocks = (label_codes(data.table.rows(span)[:, columns]) for span in data.table.spans())
    codes = np.concatenate([block.astype(np.int16) for block in blocks])
    return _ByColumn(
        Headcount.of(data, column, len(names), np.flatnonzero(column >= 0))
        for column, names in zip(codes.T, labels.values(), strict=True)
    )
