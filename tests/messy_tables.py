"""Generated tables with the faults of real ones."""

import numpy as np


def missing_by_column(rows, cluster, rng):
    rows[rng.random(rows.shape) < rng.choice([0, 0.02, 0.3, 0.8], rows.shape[1])] = np.nan


def missing_by_cluster(rows, cluster, rng):
    rows[(cluster == 0) & (rng.random(len(rows)) < rng.choice([0.9, 0.98, 1])), 0] = np.nan


def missing_by_shard(rows, cluster, rng):
    rows[: len(rows) // 3, -1] = np.nan


def ties(rows, cluster, rng):
    rows[:, :2] = np.round(rows[:, :2] / 2) * 2


def flags(rows, cluster, rng):
    rows[:, 1] = rng.random(len(rows)) < rng.choice([0.01, 0.3], 3)[cluster]


def zero_heavy(rows, cluster, rng):
    amounts = np.round(rng.lognormal(5, 1, len(rows)), 2)
    rows[:, 2] = np.where(rng.random(len(rows)) < 0.7, 0, amounts)


def constant(rows, cluster, rng):
    rows[:, -1] = rng.choice([0, 2013, 0.25])


def linear_relation(rows, cluster, rng):
    rows[:, :2] = np.round(rows[:, :2] * 10)
    rows[:, 3] = rows[:, 0] + rows[:, 1]


def wild_cells(rows, cluster, rng):
    rows[rng.integers(len(rows)), rng.integers(rows.shape[1])] = rng.choice([-9999, 2**31 - 1])


# In the order in which they are applied, so that no later one fills a missing cell.
FAULTS = [
    ties,
    flags,
    zero_heavy,
    constant,
    linear_relation,
    wild_cells,
    missing_by_column,
    missing_by_cluster,
    missing_by_shard,
]
SHAPES = {"usual": (250, 5), "tiny": (14, 4), "wide": (30, 40)}  # of each shard


def messy_shards(seed, faults, shape="usual", weighted=False):
    """Return three shards of three clusters. With `weighted`, a last column holds weights."""
    rng, (count, columns) = np.random.default_rng(seed), SHAPES[shape]
    cluster = rng.integers(3, size=3 * count)
    mixing = np.eye(columns) + rng.normal(size=(columns, columns)) / np.sqrt(columns) / 2
    rows = (
        rng.normal(size=(3 * count, columns)) @ mixing + 4 * rng.normal(size=(3, columns))[cluster]
    )
    for fault in sorted(faults, key=FAULTS.index):
        fault(rows, cluster, rng)
    if weighted:
        rows = np.column_stack([rows, np.round(rng.lognormal(6, 0.5, len(rows)))])
    return np.split(rows, 3)
