"""The data that is timed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

TEST_ROWS = 20_000


@dataclass(frozen=True)
class Workload:
    name: str
    size: int
    load: Callable  # () -> (train, test)


def mixture_rows(count, columns, size, overlap=False, seed=0):
    """Rows from a random mixture that depends on the shape alone. Returns (train, test)."""
    fixed, rng = np.random.default_rng([columns, size]), np.random.default_rng(seed)
    means = fixed.normal(size=(size, columns)) * (1 / np.sqrt(columns) if overlap else 5)
    rows = rng.normal(size=(count + TEST_ROWS, columns))
    which = rng.integers(size, size=len(rows))
    for k, mean in enumerate(means):
        skew = fixed.normal(size=(columns, columns)) * (
            0.5 / columns if overlap else 0.5 / columns**0.5
        )
        rows[which == k] = mean + rows[which == k] @ (np.eye(columns) + skew)
    return rows[:count], rows[count:]


def synthetic(count, columns, size, overlap=False):
    name = f"{count:,} x {columns}, K={size}{', overlapping' * overlap}"
    return Workload(name, size, partial(mixture_rows, count, columns, size, overlap))


MANY = synthetic(200_000, 64, 256)


def stored(path):
    def load():
        with np.load(path) as table:
            return table["train"].astype(float), table["test"].astype(float)

    return Workload(f"{path.stem}, K=10", 10, load)


def large(data):
    shapes = [(1_000_000, 2, 8), (500_000, 10, 10), (200_000, 32, 16)]
    apart = [*(synthetic(*shape) for shape in shapes), stored(data / "mnist_pca100.npz")]
    return apart + [synthetic(*shape, True) for shape in (*shapes, (60_000, 100, 10))]


def chosen(workloads, settings):
    return [workload for workload in workloads if settings.only in workload.name]


def family_rows(family, count, columns, size, seed=0):
    """Rows from `size` unlike members of a family."""
    rng = np.random.default_rng(seed)
    level = rng.uniform(1, 12, (size, columns))[rng.integers(size, size=count)]
    draws = {
        "gaussian": lambda: rng.normal(level),
        "lognormal": lambda: rng.lognormal(level / 4, 0.3),
        "exponential": lambda: rng.exponential(level**2),
        "gamma": lambda: rng.gamma(level, 2),
        "beta": lambda: rng.beta(level, 13 - level),
        "dirichlet": lambda: (parts := rng.gamma(level)) / parts.sum(1, keepdims=True),
        "vonmises": lambda: rng.vonmises(level / 2, 4),
        "poisson": lambda: rng.poisson(level),
        "geometric": lambda: rng.geometric(1 / level**2),
        "bernoulli": lambda: rng.random(level.shape) < level / 13,
        "categorical": lambda: np.minimum(rng.poisson(level / 2), 7),
        "multinomial": lambda: rng.poisson(level),
        "gaussian-cv": lambda: rng.normal(level, 0.2 * level),
        "ellipse": lambda: rng.normal(
            np.column_stack([np.cos(level[:, 0]), 5 * np.sin(level[:, 0])])
        ),
    }
    return draws[family.split(":")[0]]().astype(float)
