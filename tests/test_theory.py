import numpy as np
import pytest

import shardfuse
from shardfuse import ShardfuseError, curved_family
from shardfuse.statistics.moments import DiagonalMoments
from shardfuse.theory import curvature, fisher_information, predict, rows_lost

ELLIPSE, DIAGONAL = "ellipse:a=1,b=5", "gaussian:covariance=diag"


def ellipse_information(theta):
    return np.sin(theta) ** 2 + 25 * np.cos(theta) ** 2


def saddle(theta):
    u, v = theta
    return {"mean": [u + v**2, v + u * v, u**2 - v**2 / 2], "covariance": 1}


@pytest.mark.parametrize("theta", [0, 0.3, np.pi / 4, np.pi / 2, -3])
def test_ellipse(theta):
    information = ellipse_information(theta)
    assert fisher_information(ELLIPSE, theta) == pytest.approx(information, 1e-5)
    assert curvature(ELLIPSE, theta) == pytest.approx(5 / information**1.5, 1e-5)


@pytest.mark.parametrize("cv", [0.2, 1, 10])
def test_fixed_variation_in_any_units(cv):
    family, theta = f"gaussian-cv:cv={cv}", np.array([1e-100, -3, 1e100])
    wanted = np.diag((2 + cv**-2) / theta**2)
    np.testing.assert_allclose(fisher_information(family, theta), wanted, rtol=1e-5)
    assert curvature(family, theta) ** 2 == pytest.approx(6 * cv**4 / (1 + 2 * cv**2) ** 3, 1e-3)


def test_a_line_in_natural_parameters_is_not_curved():
    def plane(t):
        return {"mean": [t[0], t[1], t[0] - 2 * t[1]], "covariance": np.eye(3) + 0.5}

    def genotypes(t):
        return {"probability": [t[0] ** 2, 2 * t[0] * (1 - t[0]), (1 - t[0]) ** 2], "trials": 7}

    assert curvature(curved_family("plane", "gaussian", plane, start=[0, 0]), [1, 2]) < 1e-5
    curved_family("genotypes", "multinomial", genotypes, bounds=[(0, 1)])
    assert curvature("genotypes", 0.3) < 1e-5
    assert fisher_information("genotypes", 0.3) == pytest.approx(14 / 0.21, 1e-5)


def test_efrons_correlation_example():
    def correlated(t):
        return {"mean": [0, 0], "covariance": [[1, t[0]], [t[0], 1]]}

    family, r = curved_family("correlated", "gaussian", correlated, start=0), 0.4
    assert curvature(family, r) ** 2 == pytest.approx(4 * (1 - r**2) ** 2 / (1 + r**2) ** 3, 1e-5)


def test_sphere_has_the_same_curvature_in_every_parametrisation():
    def angles(t):
        ring = 3 * np.cos(t[0])
        return {
            "mean": [ring * np.cos(t[1]), ring * np.sin(t[1]), 3 * np.sin(t[0])],
            "covariance": 1,
        }

    def heights(t):
        return {"mean": [t[0], t[1], np.sqrt(9 - t[0] ** 2 - t[1] ** 2)], "covariance": 1}

    for chart in (angles, heights):
        family = curved_family("sphere", DIAGONAL, chart, start=[0, 0])
        assert curvature(family, [0.4, -1.1]) ** 2 == pytest.approx(2 / 9, 1e-5)


def test_predictions_for_the_ellipse():
    kl, linear = (predict(ELLIPSE, np.pi / 4, m, shards=10, rows=100) for m in ("kl", "linear"))
    beta = 12 / 2 / 13**2  # minus the tangential part of the bend, over twice I^2
    assert kl.bias == 0 and kl.mse == pytest.approx(9 * 25 / 13**4 / 100**2, 1e-5)
    assert linear.bias == pytest.approx(9 * beta / 100, 1e-5)
    assert linear.mse == pytest.approx(kl.mse + 99 * beta**2 / 100**2, 1e-5)


def test_predictions_for_a_vector_match_a_simulation():
    family = curved_family("saddle", DIAGONAL, saddle, start=[0.5, 0.3]).alone()
    theta, shards, rows, trials = np.array([0.5, 0.3]), 4, 1e5, 12_000

    def means_of(thetas):
        return family.point(thetas.reshape(-1, 2))["mean"].reshape(-1, trials, 3)

    def fit(means):
        means = means.reshape(-1, 3)
        moments = DiagonalMoments.complete(np.ones(len(means)), 3, means, np.ones_like(means))
        return family.climb(moments, np.tile(theta, (len(means), 1, 1))).reshape(-1, trials, 2)

    noise = np.random.default_rng(0).normal(size=(shards, trials, 3))
    means = family.point(theta[None])["mean"] + noise * np.sqrt(shards / rows)
    local, central = fit(means), fit(means.mean(0))[0]
    for method, found in {"kl": fit(means_of(local).mean(0))[0], "linear": local.mean(0)}.items():
        apart, wanted = found - central, predict(family, theta, method, shards=shards, rows=rows)
        np.testing.assert_allclose(apart.mean(0), wanted.bias, atol=0.03 * np.sqrt(wanted.mse))
        np.testing.assert_allclose(apart.T @ apart / trials, wanted.error, atol=0.03 * wanted.mse)


def test_rows_lost():
    shards = np.random.default_rng(0).normal([0.7, 3.5], size=(4, 30, 2))
    models = [shardfuse.fit(rows, ELLIPSE) for rows in shards]
    combined = shardfuse.combine(models)
    information = ellipse_information(combined.parameters["theta"][0, 0])
    assert rows_lost(combined) == pytest.approx(3 * 25 / information**3, 1e-5)
    assert rows_lost(shardfuse.combine(models, "pooled")) == 0
    assert rows_lost(models[0]) is None
    assert (
        rows_lost(shardfuse.combine([shardfuse.fit(rows, "gaussian") for rows in shards])) is None
    )


def test_questions_without_an_answer_are_refused():
    twice = curved_family(
        "twice", DIAGONAL, lambda t: {"mean": sum(t), "covariance": 1}, start=[0, 0]
    )
    for family, theta, message in [
        ("poisson", 1, "full family"),
        (ELLIPSE, [1, 2], "has 1 number"),
        ("gaussian-cv", 0, "gives no gaussian-cv"),
        (twice, [1, 2], "singular"),
    ]:
        with pytest.raises(ShardfuseError, match=message):
            curvature(family, theta)
