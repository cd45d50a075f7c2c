import numpy as np
import pandas as pd
import pytest

import shardfuse


def make_people(seed, count):
    """Labels, a flag, a count, whole ages, a zero-heavy amount, and cells missing by design."""
    rng = np.random.default_rng(seed)
    age = np.clip(rng.normal(50, 14, count), 18, 90).round()
    sex = rng.choice(["F", "M"], count)
    smoker = (rng.random(count) < np.where(sex == "M", 0.4, 0.15)).astype(int)
    claim = np.exp(3 + age / 40 + rng.normal(0, 0.5, count)).round(2)
    return pd.DataFrame(
        {
            "age": age.astype(int),
            "sex": sex,
            "smoker": smoker,
            "pressure": (100 + age / 2 + 12 * smoker + rng.normal(0, 6, count)).round(1),
            "claim": np.where(rng.random(count) < 0.69, 0, claim),
            "births": np.where(sex == "F", rng.poisson(1.2, count), np.nan),
        }
    )


@pytest.fixture(scope="session")
def people():
    return make_people


@pytest.fixture(scope="session")
def sites():
    """Models of three sites, which split the rows by age."""
    rows = make_people(0, 3000)
    return shardfuse.fit_many(rows.groupby(np.digitize(rows.age, [40, 55])), "auto", jobs=1)


@pytest.fixture(scope="session")
def combined(sites):
    return shardfuse.combine(list(sites.values()))
