"""Small models, made without the command so that each test pays only for what it checks."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shardfuse

DRAWERS = {
    "gaussian": lambda r, s: r.normal(s, 1, (150, 3)),
    "gaussian:covariance=diag": lambda r, s: r.normal(s, 1, (150, 3)),
    "gaussian:covariance=tied": lambda r, s: r.normal(s, 1, (150, 3)),
    "gaussian:covariance=spherical": lambda r, s: r.normal(s, 1, (150, 3)),
    "lognormal": lambda r, s: r.lognormal(s / 3, 0.4, (150, 3)),
    "exponential": lambda r, s: r.exponential(s**2, (150, 3)),
    "gamma": lambda r, s: r.gamma(4 * s, 1, (150, 3)),
    "beta": lambda r, s: r.beta(3 * s, 6, (150, 3)),
    "dirichlet": lambda r, s: r.dirichlet([3 * s, 5, 4], 150),
    "vonmises:period=360": lambda r, s: r.normal(50 * s, 20, (150, 3)) % 360,
    "poisson": lambda r, s: r.poisson(3 * s, (150, 3)),
    "geometric": lambda r, s: r.geometric(0.8 / s**2, (150, 3)),
    "bernoulli": lambda r, s: r.binomial(1, s / 7, (150, 3)),
    "categorical": lambda r, s: r.choice(list("pqr"), (150, 3), p=[s / 7, 0.1, 0.9 - s / 7]),
    "multinomial": lambda r, s: r.multinomial(30, [s / 7, 0.1, 0.9 - s / 7], 150),
    "ellipse": lambda r, s: r.normal([np.cos(s), 5 * np.sin(s)], 1, (150, 2)),
    "gaussian-cv": lambda r, s: r.normal(s**2, s**2, (150, 1)),
}


def rows_of(family, *scales):
    rng = np.random.default_rng(scales)
    rows = np.concatenate([DRAWERS[family](rng, scale) for scale in scales])
    return pd.DataFrame(rows, columns=list("abc")[: rows.shape[1]])


@pytest.fixture(scope="session", params=DRAWERS)
def family_case(request):
    """A family's name, rows from two of its members, and a mixture fitted to them."""
    rows = rows_of(request.param, 1, 5)
    return request.param, rows, shardfuse.fit(rows, request.param, 2, restarts=1)


@pytest.fixture
def draw_rows():
    return rows_of


@pytest.fixture(scope="session")
def sample_data():
    return Path(__file__).parents[2] / "sample_data"


@pytest.fixture
def written(tmp_path):
    """Write a model file by hand, and return its path."""

    def write(name, columns, weights=(1,), family="gaussian", rows=100, **parameters):
        document = {
            "format": "shardfuse",
            "version": 1,
            "family": family,
            "columns": list(columns),
            "rows": rows,
            "weights": list(weights),
            "parameters": {key: np.asarray(v).tolist() for key, v in parameters.items()},
        }
        (tmp_path / name).write_text(json.dumps(document))
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def awkward():
    """Rows and a product model whose names and labels are markup, formulas and control codes."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "[red]$x_{$": rng.normal(np.repeat([0, 9], 100)),
            "=count": rng.poisson(4, 200),
            "tag": rng.choice(["=1+1", "\x1b[2J", "$\\bad{$", "a,b"], 200, p=[0.1, 0.7, 0.1, 0.1]),
            "dead": np.nan,
        }
    )
    families = {"=count": "poisson", "tag": "categorical"}
    return rows, shardfuse.fit(rows, "gaussian", 2, families=families, columns=list(rows))
