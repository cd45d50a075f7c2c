"""From a table as it was read to a dataset that EM can run on."""

from dataclasses import replace

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.validation import conform, count_missing
from shardfuse.errors import ShardfuseError, warn
from shardfuse.families.product import Product
from shardfuse.fitting.budgets import SORTED_CELLS
from shardfuse.fitting.resolution import measure_resolution
from shardfuse.fitting.weights import weights_are_counts
from shardfuse.fitting.wild_rows import find_wild_rows
from shardfuse.mixture.mixture import Mixture
from shardfuse.table import Array, Table


def prepare(table: Table, family: Product, min_rows: int, sort: bool = False) -> Dataset:
    """Check a shard against the family, and measure its columns and weights.

    With `sort`, the rows of a small table are put in an order that depends only on their values,
    so that a random search finds the same model however the file was ordered.
    """
    if len(table) < min_rows:
        raise ShardfuseError(
            f"{table.name}: {len(table)} row(s) are fewer than --min-rows {min_rows}, so a model "
            "would give them away; gather more rows, or lower --min-rows"
        )
    table = conform(table, family)
    n_values = len(table) - count_missing(table, family)
    if (n_values < max(min_rows, 1)).all():
        raise ShardfuseError(
            f"{table.name}: no column has {max(min_rows, 1)} or more values; check the columns, "
            "or lower --min-rows"
        )
    if (rare := (n_values > 0) & (n_values < min_rows)).any():
        warn(
            f"{table.name}: {_names(family, rare)} treated as empty, with fewer values than "
            f"--min-rows {min_rows}"
        )
        table = table.through(lambda rows: np.where(rare, np.nan, rows))
    has_missing = n_values < len(table)
    if sort and len(table) * len(table.columns) <= SORTED_CELLS:
        table = table.take(_canonical_order(table))
    resolution, constant = measure_resolution(table, family, min_rows)
    if constant.any():
        warn(
            f"{table.name}: no spread in {_names(family, constant)}, so the model's spread there "
            "is only a floor"
        )
    family = family.with_resolution(resolution)
    observed_share = np.where(rare, 0, n_values / len(table))
    return Dataset(table, family, has_missing, weights_are_counts(table, family), observed_share)


def without_wild_rows(data: Dataset, too_few: int, model: Mixture | None = None) -> Dataset:
    """Leave out the rows that `find_wild_rows` finds, with a warning."""
    if not 0 < len(wild := find_wild_rows(data, too_few, model)) <= len(data) - too_few:
        return data
    warn(
        f"{data.table.name}: left out {len(wild):,} row(s) with a value too far from all others "
        "to share a component; `shardfuse score` ranks them last, and --na-values marks a code "
        "for a missing value"
    )
    return replace(data, table=data.table.without(wild))


def _names(family: Product, chosen: Array) -> str:
    return ", ".join(repr(name) for name in np.array(family.columns)[chosen].tolist())


def _canonical_order(table: Table) -> Array:
    """Sort the rows along a fixed direction, after scaling each column to the range 0 to 1."""
    columns = np.array(table.rows().T, order="C")
    if table.weights is not None:
        columns = np.vstack([columns, table.weights])
    columns -= np.fmin.reduce(columns, axis=1, keepdims=True)
    largest = np.fmax.reduce(columns, axis=1, keepdims=True)
    columns /= np.where(largest > 0, largest, 1)
    np.fmax(columns, -1, out=columns)
    columns *= 1 + np.random.default_rng(0).random((len(columns), 1))
    return np.argsort(columns.sum(0))
