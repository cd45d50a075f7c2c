import math

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import shardfuse
from shardfuse import ShardfuseError, curved_family
from shardfuse.families.registry import parse_family
from shardfuse.statistics.moments import DiagonalMoments

ELLIPSE, CV = "ellipse:a=1,b=5", "gaussian-cv:cv=0.2"


def on_ellipse(theta, a=1, b=5):
    return np.stack([a * np.cos(theta), b * np.sin(theta)], axis=-1)


def nearest_angle(point, a=1, b=5):
    """The best root of the quartic in exp(i theta) that the stationary points satisfy."""
    (x, y), gap = point, (b * b - a * a) / 2
    roots = np.roots([gap, a * x - 1j * b * y, 0, -a * x - 1j * b * y, -gap])
    angles = np.angle(roots[abs(abs(roots) - 1) < 1e-8])
    return angles[((on_ellipse(angles, a, b) - point) ** 2).sum(1).argmin()]


def theta_of(model):
    return model.parameters["theta"]


def paraboloid(theta):
    return {"mean": [theta[0], theta[1], theta[0] ** 2 + theta[1] ** 2], "covariance": 1}


def define_paraboloid():
    return curved_family("paraboloid", "gaussian:covariance=diag", paraboloid, start=[0, 0])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("a", "b"), [(1, 5), (5, 1), (2, 2.1), (300, 0.5), (0.1, 0.3)])
def test_ellipse_finds_the_global_optimum(a, b, rng):
    means = rng.normal(size=(400, 2)) * [a, b] * 10 ** rng.uniform(-3, 0.5, (400, 2))
    family = parse_family(f"ellipse:a={a},b={b}").alone()
    found = family.estimate(DiagonalMoments.complete(np.ones(400), 2, means, np.ones_like(means)))
    wanted = [nearest_angle(mean, a, b) for mean in means]
    np.testing.assert_allclose(found["theta"][:, 0], wanted, rtol=0, atol=1e-9)


@pytest.mark.parametrize("distance", [1e13, 1e100])
def test_ellipse_far_from_its_rows(distance, rng):
    rows = rng.normal([distance, -2 * distance], size=(9, 2))
    assert theta_of(shardfuse.fit(rows, ELLIPSE)) == pytest.approx(np.arctan2(-10, 1), 1e-10)


@pytest.mark.parametrize("unit", [1e-120, -1e-9, 1, -1e9, 1e120])
def test_fixed_variation_is_the_mle_in_any_units(unit, rng):
    x = rng.normal(3, 0.9, 50)

    def score(m):
        return (-1 / m + (x - m) * x / (0.04 * m**3)).sum()

    model = shardfuse.fit(np.column_stack([x * unit, x]), CV)
    wanted = optimize.brentq(score, 1, 10, xtol=1e-14)
    np.testing.assert_allclose(theta_of(model)[0], [wanted * unit, wanted], rtol=1e-12)


def test_densities_equal_scipys(rng):
    rows = rng.normal([1, -4], size=(40, 2))
    model = shardfuse.fit(rows, ELLIPSE)
    wanted = stats.norm(on_ellipse(theta_of(model)[0, 0])).logpdf(rows).sum(1)
    np.testing.assert_allclose(model.logpdf(rows), wanted, rtol=1e-10)
    model = shardfuse.fit(rows, CV)
    wanted = stats.norm(theta_of(model), 0.2 * abs(theta_of(model))).logpdf(rows).sum(1)
    np.testing.assert_allclose(model.logpdf(rows), wanted, rtol=1e-10)


def test_each_method_is_the_estimator_that_it_claims(rng):
    sizes = [8, 20, 50]
    shards = [rng.normal(on_ellipse(0.8), size=(n, 2)) for n in sizes]
    local = np.array([nearest_angle(rows.mean(0)) for rows in shards])
    wanted = {
        "kl": nearest_angle(np.average(on_ellipse(local), 0, sizes)),
        "linear": np.average(local, 0, sizes),
        "pooled": nearest_angle(np.vstack(shards).mean(0)),
    }
    assert abs(wanted["kl"] - wanted["pooled"]) > 1e-5
    models = [shardfuse.fit(rows, ELLIPSE) for rows in shards]
    for method, theta in wanted.items():
        assert theta_of(shardfuse.combine(models, method)) == pytest.approx(theta, abs=1e-11)
    again = shardfuse.combine([shardfuse.combine(models[:2]), models[2]], "pooled")
    assert theta_of(again) == pytest.approx(wanted["pooled"], abs=1e-11)


def test_gaps_and_weights_enter_the_likelihood(rng):
    rows = pd.DataFrame(rng.normal([0.2, 3], size=(60, 2)), columns=["x", "y"])
    rows.loc[:40, "y"] = np.nan
    weight = rng.uniform(0.5, 3, 60)
    rows["w"] = weight

    def slope(t):
        return np.nansum(weight[:, None] * (rows[["x", "y"]] - on_ellipse(t)), 0) @ on_ellipse(
            t + np.pi / 2
        )

    wanted = optimize.brentq(slope, 0.1, 1.5, xtol=1e-14)
    assert theta_of(shardfuse.fit(rows, ELLIPSE, weight_column="w")) == pytest.approx(wanted, 1e-10)
    models = [shardfuse.fit(part, ELLIPSE, weight_column="w") for part in (rows[:30], rows[30:])]
    assert theta_of(shardfuse.combine(models, "pooled")) == pytest.approx(wanted, 1e-10)


MIXTURES = {  # the thetas of two components, and how to draw from them
    ELLIPSE: ([[-1.0], [0.8]], lambda t, rng: rng.normal(on_ellipse(t[:, 0]))),
    CV: ([[-5.0, 2], [3, 9]], lambda t, rng: rng.normal(t, 0.2 * abs(t))),
    "paraboloid": (
        [[-2.0, 1], [2, -2]],
        lambda t, rng: rng.normal(np.column_stack([t, (t**2).sum(1)])),
    ),
}


@pytest.mark.parametrize("family", MIXTURES)
def test_mixtures_fit_combine_refine_and_sample(family, rng, tmp_path):
    define_paraboloid()
    truth, draw = MIXTURES[family]
    shards = [draw(np.repeat(truth, n, axis=0), rng) for n in ([150, 250], [200, 100])]
    shards[0][::9, 0] = np.nan

    def check(model):
        found = theta_of(model)[theta_of(model)[:, 0].argsort()]
        np.testing.assert_allclose(found, truth, rtol=0.05, atol=0.15)

    models = [shardfuse.fit(rows, family, k) for rows, k in zip(shards, (2, "auto"), strict=True)]
    for method in ("kl", "bootstrap", "reduce", "matched"):
        check(combined := shardfuse.combine(models, method, 2))
    check(shardfuse.combine(models))
    check(shardfuse.fit(combined.sample(1000), family, 2))
    central = shardfuse.fit(np.vstack(shards), init=combined, max_iter=1)
    steps = [shardfuse.fit(rows, init=combined, max_iter=1) for rows in shards]
    check(shardfuse.combine(steps, "linear"))
    for stepped in (shardfuse.combine(steps, "pooled"), shardfuse.refine(combined, shards, 1)):
        np.testing.assert_allclose(theta_of(stepped), theta_of(central), rtol=1e-8)
    combined.save(tmp_path / "m.json")
    assert (
        shardfuse.load(tmp_path / "m.json").logpdf(shards[0]) == combined.logpdf(shards[0])
    ).all()


def test_product_keeps_full_factors_exact(rng):
    frame = pd.DataFrame(rng.normal([3, 0.7, 9, 0], size=(90, 4)), columns=list("yxcg"))
    families = {("x", "y"): ELLIPSE, "c": CV}
    shards = frame[:30], frame[30:][list("gcxy")]
    combined = shardfuse.combine([shardfuse.fit(s, "gaussian", families=families) for s in shards])
    local = np.array([nearest_angle(shard[["x", "y"]].mean().to_numpy()) for shard in shards])
    found = {factor.name: own for factor, own in combined.family.each(combined.parameters)}
    wanted = nearest_angle(np.average(on_ellipse(local), 0, [1, 2]))
    assert found["ellipse"]["theta"] == pytest.approx(wanted, 1e-10)
    assert found["gaussian"]["covariance"] == pytest.approx(frame["g"].var(ddof=0), 1e-10)


def test_order_of_columns_matters_only_to_the_ellipse(rng, tmp_path):
    frame = pd.DataFrame(rng.normal([3, 0.7], size=(60, 2)), columns=["y", "x"])
    shards = frame[:30], frame[30:][["x", "y"]]
    pooled = shardfuse.combine([shardfuse.fit(rows, CV) for rows in shards], "pooled")
    np.testing.assert_allclose(pooled.logpdf(frame), shardfuse.fit(frame, CV).logpdf(frame))
    with pytest.raises(ShardfuseError, match="ordered differently"):
        shardfuse.combine([shardfuse.fit(rows, ELLIPSE) for rows in shards])
    model = shardfuse.fit(frame, "gaussian", families={("x", "y"): ELLIPSE})
    model.save(tmp_path / "m.json")
    assert (shardfuse.load(tmp_path / "m.json").logpdf(frame) == model.logpdf(frame)).all()


@pytest.mark.parametrize(("centre", "unit"), [(0, 1), (1.7e9, 1), (0, 1e-8), (-3e8, 1e8)])
@pytest.mark.parametrize("bounds", [None, [(None, None), (0, None)]])
def test_users_family_reaches_a_known_mle_from_afar(centre, unit, bounds, rng):
    def normal(theta):
        return {"mean": theta[0], "covariance": theta[1] ** 2}

    x = rng.normal(centre, unit, (50, 1))
    family = curved_family("normal", "gaussian", normal, start=[0, 1], bounds=bounds)
    mean, deviation = theta_of(shardfuse.fit(x, family))[0]
    assert mean == pytest.approx(x.mean(), rel=1e-15, abs=1e-9 * unit)
    assert abs(deviation) == pytest.approx(x.std(), rel=1e-9, abs=0)


def test_users_family_finds_the_higher_mode_with_a_scalar_function(rng):
    def ellipse(theta):
        return {"mean": [5 * math.cos(theta[0]), math.sin(theta[0])], "covariance": np.eye(2)}

    family = curved_family("by-hand", "gaussian", ellipse, bounds=[(-np.pi, np.pi)])
    for y in (0.01, -0.01):
        rows = rng.normal(size=(20, 2))
        rows += [1, y] - rows.mean(0)
        wanted = nearest_angle([1, y], 5, 1)
        assert theta_of(shardfuse.fit(rows, family)) == pytest.approx(wanted, abs=1e-10)


def test_users_family_may_have_any_parent(rng):
    def genotypes(theta):
        p = theta[0]
        return {"probability": [p * p, 2 * p * (1 - p), (1 - p) ** 2], "trials": 10}

    family = curved_family("genotypes", "multinomial", genotypes, bounds=[(0, 1)])
    counts = rng.multinomial(10, [0.1, 0.4, 0.5], 30)
    assert theta_of(shardfuse.fit(counts, family)) == pytest.approx(counts.mean(0) @ [0.1, 0.05, 0])
    assert theta_of(shardfuse.fit([[0, 0, 10]] * 5, family)) == pytest.approx(0, abs=1e-10)
    with pytest.raises(ShardfuseError, match="outside the support of genotypes"):
        shardfuse.fit(-counts, family)

    family = curved_family("logs", "lognormal", lambda t: {"mu": t[0], "sigma": 2}, start=0)
    x = rng.lognormal(3, 2, (30, 1))
    wanted = stats.lognorm(2, scale=np.exp(np.log(x).mean())).logpdf(x[:, 0])
    np.testing.assert_allclose(shardfuse.fit(x, family).logpdf(x), wanted, rtol=1e-9)


def test_search_avoids_thetas_that_give_no_distribution(rng):
    def correlated(theta):
        return {"mean": 0, "covariance": [[1, theta[0]], [theta[0], 1]]}

    rows = rng.multivariate_normal([0, 0], [[1, 0.999], [0.999, 1]], 80)
    (xx, xy), (_, yy) = rows.T @ rows / 80
    roots = np.roots([1, -xy, xx + yy - 1, -xy])
    model = shardfuse.fit(rows, curved_family("correlated", "gaussian", correlated, start=0))
    assert theta_of(model) == pytest.approx(roots[abs(roots.imag).argmin()].real, 1e-10)


def test_file_of_a_users_family_needs_its_definition(rng, tmp_path, cli):
    shardfuse.fit(rng.normal(size=(20, 3)), define_paraboloid()).save(tmp_path / "m.json")
    message = cli("combine", "m.json", status=1).stderr
    assert "'paraboloid'" in message and "curved_family" in message


def test_bad_input_is_refused(rng):
    rows = rng.normal(size=(20, 4))
    for family, message in {
        ELLIPSE: "exactly 2 columns",
        "ellipse:a=0": "needs a from",
        "gaussian-cv:cv=nan": "needs cv from",
        define_paraboloid(): "shapes",
        curved_family("keys", "gaussian", lambda t: {"mu": t}, start=0): "mean, covariance",
        curved_family("rate", "poisson", lambda t: {"rate": t}, start=-1): "at the start of rate",
    }.items():
        with pytest.raises(ShardfuseError, match=message):
            shardfuse.fit(rows, family)
    for name, parent, region, message in [
        ("gamma", "gaussian", {"start": 0}, "cannot name"),
        ("new", "categorical", {"start": 0}, "cannot be a parent"),
        ("new", "gaussian", {}, "start=, bounds="),
        ("new", "gaussian", {"start": 2, "bounds": [(0, 1)]}, "inside the bounds"),
    ]:
        with pytest.raises(ShardfuseError, match=message):
            curved_family(name, parent, paraboloid, **region)
    with pytest.raises(ShardfuseError, match="--method kl"):
        shardfuse.combine([shardfuse.fit(rows + 5, CV), shardfuse.fit(-rows - 5, CV)], "linear")
