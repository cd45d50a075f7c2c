"""Small inputs of the kinds that have broken other tools."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from family_table import component
from scipy import stats

import shardfuse
from shardfuse import ShardfuseError, ShardfuseWarning, combine, fit

KINDS = ["full", "diag", "tied", "spherical"]
WEATHER = Path(__file__).parents[1] / "sample_data" / "weather"
quietly = pytest.mark.filterwarnings("ignore::shardfuse.ShardfuseWarning")


def only(model, name):
    return model.parameters[name].item()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("kind", KINDS)
def test_cancellation_and_small_units(kind):
    def gaussian(rows):
        return fit(rows, "gaussian", covariance=kind, min_rows=5 * (len(rows) >= 5))

    assert only(gaussian(np.arange(20000, 20005, dtype="f4")), "covariance") == pytest.approx(2)
    times = 1.7e12 + np.arange(6)
    for model in (gaussian(times), combine([gaussian(times[:3]), gaussian(times[3:])])):
        assert only(model, "covariance") == pytest.approx(35 / 12, rel=1e-12)
    assert only(gaussian(1e-6 * np.arange(1, 6)), "covariance") == pytest.approx(
        2e-12, rel=1e-12, abs=0
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_floor_is_not_too_high(kind, rng):
    shards = rng.normal(0, 0.01, (2, 400, 2)) + np.tile([[0], [1e5]], (200, 1))
    models = [fit(rows, components=2, covariance=kind) for rows in shards]
    for model in (*models, combine(models)):
        np.testing.assert_allclose(model.family.describe(model.parameters)[1], 0.01, rtol=0.15)


def test_a_tight_cluster_beside_a_wide_one(rng):
    model = fit(np.r_[rng.normal(0, 100, 1000), rng.normal(2000, 1e-3, 60)], components=2)
    assert model.parameters["covariance"].min() == pytest.approx(1e-6, rel=0.4)


@pytest.mark.parametrize(("size", "kind"), [(6, "full"), ("auto", "full"), (8, "diag")])
def test_ties_buy_no_likelihood(size, kind):
    columns, steps = ["temp", "wind_speed", "precip"], np.array([0.18, 1.15078, 0.01])
    paths = sorted(WEATHER.glob("airport_*.csv"))[:2]
    models = [fit(path, components=size, covariance=kind, columns=columns) for path in paths]
    test = pd.read_csv(WEATHER / "test.csv")[columns]
    jitter = steps * np.random.default_rng(0).uniform(-0.5, 0.5, test.shape)
    for model in (*models, combine(models)):
        spread = model.family.describe(model.parameters)[1]
        assert (spread**2 >= 0.999 * steps**2 / 12).all()
        # At its floor, a column gains half a nat from rows that lie on its grid.
        on_grid, off_grid = model.logpdf(test).mean(), model.logpdf(test + jitter).mean()
        assert -6 < on_grid < off_grid + 0.5 * len(columns)


def test_unequal_scales(rng):
    for seed in range(5):
        y = rng.choice([-3, 3], 200) + rng.normal(0, 0.3, 200)
        model = fit(np.column_stack([rng.normal(0, 1000, 200), y]), components=2, seed=seed)
        np.testing.assert_allclose(sorted(model.parameters["mean"][:, 1]), [-3, 3], atol=0.2)


@quietly
@pytest.mark.parametrize("columns", [1, 2])
def test_collapse(rng, columns):
    rows = np.vstack([rng.normal(size=(30, columns)), np.full((2, columns), [[1e7], [2e7]])])
    model = fit(rows, components=3)
    assert (np.linalg.eigvalsh(model.parameters["covariance"]) > 0).all()
    assert (model.weights * 32 >= 5 - 1e-4).all()
    assert np.isfinite(model.logpdf(rows)).all()


def test_duplicates():
    with pytest.warns(ShardfuseWarning, match="2 component"):
        model = fit(np.tile([[1.0, 2], [5, 7]], (50, 1)), components=4)
    means = np.sort(model.parameters["mean"], axis=0)
    np.testing.assert_allclose(means, [[1, 2], [5, 7]], atol=1e-3)


def test_too_few_rows():
    with pytest.raises(ShardfuseError, match="5 components"):
        fit([1.0, 2, 4], components=5)
    with pytest.raises(ShardfuseError, match="--min-rows"):
        fit([1.0, 2])
    with pytest.raises(ShardfuseError, match="--min-rows"):
        fit([[1.0, 100], [2, 100]], weight_column=1)
    assert fit([1.0, 2], min_rows=0).rows == 2


def test_a_column_with_too_few_values_is_not_given_away(rng):
    rows = np.column_stack([rng.normal(size=50), np.r_[12345.678, np.full(49, np.nan)]])
    with pytest.warns(ShardfuseWarning, match="treated as empty"):
        model = fit(rows, "gaussian")
    assert model.parameters["mean"][0, 1] == 0
    assert model.unseen().tolist() == [False, True]


@pytest.mark.parametrize("family", ["gaussian", "gaussian:covariance=diag", "gamma"])
def test_a_components_only_value_in_a_column_is_not_given_away(rng, family):
    rows = rng.normal(10, 1, (200, 2)) + np.repeat([[0, 0], [40, 0]], 100, axis=0)
    rows[100:, 1] = np.r_[12.345, np.full(99, np.nan)]
    model = fit(rows, family, 2)
    for statistics in (model.statistics, model.finest_statistics()):
        assert np.abs(statistics.blocks[0].mean[:, 1] - 12.345).min() > 1e-3
    assert model.family.describe(model.parameters)[1][:, 1].min() > 0.5


@pytest.mark.parametrize("size", [1, "auto"])
def test_rank(rng, size, tmp_path):
    for rows in (rng.normal(size=(4, 20)), np.outer(rng.normal(size=200), [1, 2])):
        fit(rows, components=size, min_rows=5 * (len(rows) >= 5)).save(tmp_path / "model.json")
        assert np.isfinite(shardfuse.load(tmp_path / "model.json").logpdf(rows)).all()


@quietly
def test_a_constant_column_changes_no_other(rng):
    pairs = rng.normal(size=(2, 100, 2)) @ [[1, 0.8], [0, 0.6]]
    for third in (np.full(100, 7.0), rng.normal(size=100)):
        shards = [
            np.column_stack([pairs[0], np.full(100, 7.0)]),
            np.column_stack([pairs[1], third]),
        ]
        mean, covariance = component(combine([fit(rows, "gaussian") for rows in shards])).values()
        np.testing.assert_allclose(mean[:2], np.vstack(pairs).mean(0), rtol=1e-12)
        np.testing.assert_allclose(covariance[:2, :2], np.cov(np.vstack(pairs).T, bias=True), 1e-12)


def test_underflow_and_hidden_ridge(written):
    parameters = {"mean": [[0] * 200], "covariance": [(0.01 * np.eye(200)).tolist()]}
    wide = written(parameters, columns=map(str, range(200)))
    assert wide.logpdf(np.zeros((1, 200)))[0] == pytest.approx(276.7293, abs=1e-4)
    thin = written({"mean": [[0, 0]], "covariance": [[[1e6, 999], [999, 1]]]}, columns="xy")
    assert thin.logpdf([[1000, -1]])[0] == pytest.approx(-1005.63808, abs=1e-5)


def test_a_transposed_table(rng):
    with pytest.raises(ShardfuseError, match=r"diag.*transpose"):
        fit(rng.normal(size=(3, 60_000)))


@pytest.mark.parametrize("seed", range(6))
def test_em_does_not_stop_early(seed):
    rng = np.random.default_rng(seed)
    rows = np.r_[rng.normal(0, 1, 800), rng.normal(2, 1, 200)]
    model = fit(rows, components=2)
    thorough = fit(rows, init=model, tol=1e-10, max_iter=10_000)
    assert thorough.record.loglik - model.record.loglik < 1e-3


def test_the_stored_score_is_the_models(rng):
    rows = rng.standard_t(3, (300, 4))
    model = fit(rows, components=4, restarts=4)
    assert model.record.loglik == pytest.approx(model.logpdf(rows).mean(), abs=1e-9)


def test_sampling(written):
    model = written({"mean": [[0], [100], [200]], "covariance": [[[1]]] * 3}, [1 / 3] * 3)
    assert model.sample(10).shape == (10, 1)
    assert set(np.round(model.sample(1000)[:100, 0] / 100)) == {0, 1, 2}


def test_different_columns_or_families_are_refused(rng):
    rows = rng.random((2, 20, 2))
    ab, cd = (pd.DataFrame(x, columns=list(n)) for x, n in zip(rows, ("ab", "cd"), strict=True))
    with pytest.raises(ShardfuseError, match="no column in common"):
        combine([fit(ab), fit(cd)])
    with pytest.raises(ShardfuseError, match=r"gamma.* beta|beta.* gamma"):
        combine([fit(rows[0], "gamma"), fit(rows[1], "beta")])


def test_shard_sizes():
    models = [fit(np.tile([-1.0, 1], 45), "gaussian"), fit(np.tile([9.0, 11], 5), "gaussian")]
    for settings, mean, variance in (
        ({"method": "kl"}, 1, 10),
        ({"method": "linear"}, 1, 1),
        ({"weights": "equal"}, 5, 26),
    ):
        model = combine(models, **settings)
        assert (only(model, "mean"), only(model, "covariance")) == pytest.approx((mean, variance))
        assert model.rows == 100


def test_component_order(written):
    models = [
        written({"mean": [[mean], [-mean]], "covariance": [[[1]], [[1]]]}, [0.5, 0.5])
        for mean in (-5, 5)
    ]
    for method in ("matched", "kl", "reduce"):
        model = combine(models, method)
        np.testing.assert_allclose(sorted(model.parameters["mean"][:, 0]), [-5, 5], rtol=1e-9)
        np.testing.assert_allclose(model.parameters["covariance"], 1, rtol=1e-9)
    np.testing.assert_allclose(combine(models, "linear").parameters["mean"], 0)


@pytest.mark.parametrize(
    ("family", "bad", "other"),
    [("gamma", 0, "exponential"), ("beta", 1, "gamma"), ("poisson", 2.5, "gamma")],
)
def test_support(family, bad, other, tmp_path):
    good = 2 if family == "poisson" else 0.5
    (path := tmp_path / "x.csv").write_text(f"x\n{good}\n{good}\n{bad}\n{good}\n{bad}\n")
    with pytest.raises(ShardfuseError, match=rf"line 4, column 'x'.*2 such values.*{other}"):
        fit(path, family)


def test_infinity_is_refused_in_fitting_and_scoring():
    rows = np.array([1.0, 2, np.inf, 4, 5])
    for work in (fit, fit([1.0, 2, 4, 5, 7]).logpdf):
        with pytest.raises(ShardfuseError, match="row 3"):
            work(rows)


def test_tiny_shape():
    model = fit([1e-6, 1e-3, 0.05, 0.4, 3], "gamma")
    assert (only(model, "shape"), only(model, "scale")) == pytest.approx((0.173455, 3.979132), 1e-5)


@pytest.mark.parametrize("family", ["gamma", "beta", "vonmises", "lognormal", "gaussian"])
def test_no_spread(family):
    models = []
    for count in range(3, 13):
        with pytest.warns(ShardfuseWarning, match="no spread"):
            models.append(fit(np.full(count, 0.3), family, min_rows=5 * (count >= 5)))
        assert models[-1].logpdf([0.3]) == pytest.approx(models[0].logpdf([0.3]), abs=1e-5)
    others = np.array([0.1, 0.5, 0.7])
    central = fit(np.r_[np.full(12, 0.3), others], family)
    merged = combine([models[-1], fit(others, family, min_rows=0)])
    np.testing.assert_allclose(merged.logpdf(others), central.logpdf(others), rtol=1e-9)


def test_angles():
    sharp = fit([0.999, 1, 1.001], "vonmises", min_rows=0)
    assert only(sharp, "concentration") == pytest.approx(1.5e6, rel=1e-3)
    assert sharp.logpdf([1.0])[0] == pytest.approx(stats.vonmises(1.5e6).logpdf(0), abs=1e-3)
    halves = [fit(sign * np.array([3.0, 3.1]), "vonmises", min_rows=0) for sign in (1, -1)]
    whole = fit([3.0, -3.0, 3.1, -3.1], "vonmises", min_rows=0)
    for model in (whole, combine(halves), combine(halves, "linear")):
        assert abs(only(model, "direction")) == pytest.approx(np.pi)


@pytest.mark.parametrize("method", ["kl", "bootstrap", "reduce", "matched"])
def test_own_draws(written, method):
    for family, first, second in (("gamma", "shape", "scale"), ("beta", "alpha", "beta")):
        small = 0.005 if family == "gamma" else 0.02
        models = [
            written({first: [[small], [size]], second: [[0.02], [3]]}, [0.5, 0.5], family)
            for size in (4, 5)
        ]
        model = combine(models, method)
        assert model.parameters[first].min() == pytest.approx(small, rel=0.3)
        assert np.isfinite(model.logpdf(model.sample(500))).all()


def test_labels():
    model = combine(
        [fit(np.array(list(text)), "categorical", min_rows=0) for text in ("aab", "bcc")]
    )
    np.testing.assert_allclose(
        model.logpdf(np.array(list("abcd"))), [*[np.log(1 / 3)] * 3, -np.inf]
    )


def test_zero_rate_and_far_outlier():
    zeros = fit(np.zeros(5), "poisson")
    assert zeros.logpdf([0, 1]).tolist() == [0, -np.inf]
    assert only(combine([zeros, fit(np.arange(1, 6), "poisson")]), "rate") == 1.5
    counts = np.r_[np.repeat([2, 9], 20), 100_000]
    with warnings.catch_warnings(action="ignore", category=ShardfuseWarning):
        assert np.isfinite(fit(counts, "poisson", 2).logpdf(counts)).all()
