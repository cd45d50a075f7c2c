"""EM against scikit-learn and plain float64, and what a default fit finds."""

import numpy as np
import pytest
from family_table import assert_same_model, blobs, component
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from scipy.special import logsumexp
from sklearn.mixture import GaussianMixture

import shardfuse
from shardfuse.cores import limit_cores
from shardfuse.families.kernel import Precision
from shardfuse.files.models import model_bytes
from shardfuse.fitting.sweep import Sweep
from shardfuse.mixture import Mixture
from shardfuse.table import Table

KINDS = ["full", "diag", "tied", "spherical"]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def textbook_step(model, rows):
    """One EM step for full covariances, row by row in float64, gaps included."""
    size, width = model.parameters["mean"].shape
    joint, filled = np.zeros((len(rows), size)), np.zeros((size, len(rows), width))
    unsure = np.zeros((size, len(rows), width, width))
    for k in range(size):
        mean, covariance = component(model, k).values()
        for gaps in np.unique(np.isnan(rows), axis=0):
            some, seen = (np.isnan(rows) == gaps).all(1), ~gaps
            known, residual = covariance[np.ix_(seen, seen)], (rows[some] - mean)[:, seen]
            root = np.linalg.cholesky(known)
            white = np.linalg.solve(root, residual.T)
            joint[some, k] = stats.norm.logpdf(white).sum(0) - np.log(root.diagonal()).sum()
            slope = np.linalg.solve(known, covariance[seen])
            filled[k, some] = np.where(gaps, mean + residual @ slope, rows[some])
            unsure[k, some] = (covariance - covariance[:, seen] @ slope) * np.outer(gaps, gaps)
    joint += np.log(model.weights)
    shares = np.exp(joint - logsumexp(joint, 1, keepdims=True)).T
    means = np.array([np.average(x, 0, w) for x, w in zip(filled, shares, strict=True)])
    spreads = [
        np.cov(x.T, aweights=w, bias=True) + np.average(u, 0, w)
        for x, u, w in zip(filled, unsure, shares, strict=True)
    ]
    return logsumexp(joint, 1), shares.mean(1), means, np.array(spreads)


@pytest.mark.parametrize("columns", [4, 30])
@pytest.mark.parametrize("kind", KINDS)
def test_em_agrees_with_scikit_learn(kind, columns):
    rows = blobs(0, 1500, columns, apart=2 / np.sqrt(columns))
    theirs = GaussianMixture(
        3, covariance_type=kind, reg_covar=0, tol=0, max_iter=1, warm_start=True, random_state=0
    )
    start = shardfuse.from_sklearn(theirs.fit(rows), len(rows))
    ours = shardfuse.fit(rows, init=start, tol=0, max_iter=7)
    theirs.set_params(max_iter=7).fit(rows)
    assert ours.record.iterations == 7
    assert_same_model(ours, shardfuse.from_sklearn(theirs, len(rows)))
    back = ours.to_sklearn()
    np.testing.assert_allclose(back.score_samples(rows), theirs.score_samples(rows), atol=1e-8)
    np.testing.assert_allclose(back.precisions_, theirs.precisions_, atol=1e-8)
    np.testing.assert_allclose(ours.logpdf(rows), theirs.score_samples(rows), atol=1e-8)


def awkward(name, columns, count=3000):
    rows = blobs(1, count, columns, apart=3 / np.sqrt(columns))
    if name == "offset":
        return rows + 1e9
    if name == "scales":
        return rows * np.logspace(-9, 9, columns)
    if name == "tight":
        return rows * 0.01 + 1e5 * (np.arange(count) % 2)[:, None]
    if name == "rare":
        rows[: 3 * columns + 6] = rows[: 3 * columns + 6] * 0.05 + 30
    if name == "collinear":
        rows[:, 1] = rows[:, 0] + 1e-3 * rows[:, 1]
    return rows


@pytest.mark.parametrize("gaps", [0, 0.02])
@pytest.mark.parametrize("columns", [3, 26])
@pytest.mark.parametrize("name", ["plain", "offset", "scales", "tight", "rare", "collinear"])
def test_shortcuts_agree_with_plain_float64(name, columns, gaps):
    rows = awkward(name, columns, 1500)
    model = shardfuse.fit(rows, components=3, restarts=1, max_iter=3, detail=False)
    rows[:, :8][np.random.default_rng(0).random(rows[:, :8].shape) < gaps] = np.nan
    densities, weights, means, spreads = textbook_step(model, rows)
    np.testing.assert_allclose(model.logpdf(rows), densities, atol=1e-6)
    sweep = Sweep(Table("rows", model.columns, rows), model.family, np.isnan(rows).any(0))
    for single, error in ((False, 1e-5), (True, 2e-3)):
        with limit_cores():
            step = sweep.step(model, single)
        ours = Mixture.estimate(model.family, step.statistics)
        assert step.loglik == pytest.approx(densities.mean(), abs=error / 20)
        np.testing.assert_allclose(ours.weights, weights, rtol=error)
        white = np.linalg.inv(np.linalg.cholesky(spreads))
        assert np.abs(white @ (ours.parameters["mean"] - means)[..., None]).max() < error
        relative = white @ step.statistics.blocks[0].spread @ white.transpose(0, 2, 1)
        assert np.abs(relative - np.eye(columns)).max() < error


def test_screening_in_single_precision_changes_no_digit():
    rows = blobs(0, 3000, 30, 6, apart=2)
    model = shardfuse.fit(rows, components=6, detail=False)
    rows[:40] = (rows[:40] + rows[40:80]) / 2  # between components
    rows[40] *= 1e25  # overflows float32
    densities = textbook_step(model, rows)[0]
    np.testing.assert_allclose(model.logpdf(rows), densities, rtol=1e-11)


@pytest.mark.parametrize("name", ["plain", "offset", "scales", "rare"])
def test_skipping_distant_pairs_changes_nothing(name):
    rows = blobs(0, 3000, 56, 12, apart=8)
    if name == "rare":
        rows[:150] = rows[:150] * 0.05 + 30
    rows = {"offset": rows + 1e9, "scales": rows * np.logspace(-9, 9, 56)}.get(name, rows)
    model = shardfuse.fit(rows, components=12, restarts=1, detail=False)
    rows[200:240] = (rows[200:240] + rows[240:280]) / 2  # between components
    rows[300:340, :20] = rows[340:380, :20]  # the leading columns point to the wrong one
    densities, weights, means, _ = textbook_step(model, rows)
    np.testing.assert_allclose(model.logpdf(rows), densities, rtol=1e-8)
    sweep = Sweep(Table("rows", model.columns, rows), model.family, np.zeros(56, dtype=bool))
    for single, error in ((False, 1e-6), (True, 2e-3)):
        with limit_cores():
            assert (
                0 < len(sweep._prepare(model, Precision(not single), False)[1][0].arrays.screen) < 4
            )
            ours = Mixture.estimate(model.family, sweep.step(model, single).statistics)
        np.testing.assert_allclose(ours.weights, weights, rtol=error)
        assert (np.abs(ours.parameters["mean"] - means) < error * rows.std(0)).all()


def test_many_and_shared_patterns_of_gaps():
    rows, rng = blobs(2, 1200, 8, apart=1), np.random.default_rng(0)
    model = shardfuse.fit(rows, components=2)
    rows[:400, 2:6] = np.nan
    rows[400:800][rng.random((400, 8)) < 0.4] = np.nan
    rows[0] = np.nan
    densities, weights, means, spreads = textbook_step(model, rows)
    np.testing.assert_allclose(model.logpdf(rows), densities, atol=1e-9)
    ours = shardfuse.fit(rows, init=model, max_iter=1)
    assert_same_model(ours, Mixture(model.family, weights, {"mean": means, "covariance": spreads}))


def test_one_gaussian_with_gaps_reaches_the_closed_form():
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    y = np.where(x < 0.3, 2 * x + noise, np.nan)  # missing at random, but not completely so
    seen = ~np.isnan(y)
    slope, intercept = np.polyfit(x[seen], y[seen], 1)
    mean, covariance = component(shardfuse.fit(np.column_stack([x, y]), "gaussian")).values()
    np.testing.assert_allclose(mean, [x.mean(), intercept + slope * x.mean()], atol=1e-5)
    assert covariance[0, 1] == pytest.approx(slope * x.var(), rel=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_start_far_from_the_data_cancels_nothing(kind):
    rows = blobs(0, 300, 2, 1)
    start = shardfuse.fit(np.vstack([rows, rows + 50]), components=2, covariance=kind)
    moved = shardfuse.fit(rows + 1e10, init=start, max_iter=1)
    assert_same_model(moved, shardfuse.fit(rows + 1e10, "gaussian", covariance=kind), 1e-6)


@pytest.mark.parametrize("kind", ["full", "diag", "tied"])
@given(
    powers=st.lists(st.integers(-12, 12), min_size=3, max_size=3),
    offsets=st.lists(st.floats(-1e5, 1e5), min_size=3, max_size=3),
    size=st.sampled_from([1, 3, "auto"]),
)
def test_units_and_offsets_change_only_the_units(kind, powers, offsets, size):
    rows, scale = blobs(3, 400, apart=3), 10.0 ** np.array(powers)
    moved = (rows + offsets) * scale
    plain, other = (shardfuse.fit(x, components=size, covariance=kind) for x in (rows, moved))
    assert other.components == plain.components
    difference = other.logpdf(moved) + np.log(scale).sum() - plain.logpdf(rows)
    assert np.abs(difference).mean() < 2e-3


@pytest.mark.filterwarnings("ignore::shardfuse.ShardfuseWarning")
@settings(max_examples=120)
@given(
    rows=arrays(
        float,
        st.tuples(st.integers(1, 24), st.integers(1, 4)),
        elements=st.floats(allow_infinity=False) | st.integers(0, 3) | st.floats(0, 1),
    ),
    family=st.sampled_from(
        [*(f"gaussian:covariance={k}" for k in KINDS), "gamma", "poisson", "vonmises", "lognormal"]
    ),
    size=st.sampled_from([1, 2, 5, "auto"]),
)
def test_any_table_gives_a_valid_model_or_a_refusal(rows, family, size, tmp_path):
    try:
        model = shardfuse.fit(rows, family, size)
    except shardfuse.ShardfuseError:
        return
    model.save(tmp_path / "model.json")
    loaded = shardfuse.load(tmp_path / "model.json")
    assert np.isfinite(loaded.logpdf(rows)).all()
    assert loaded.statistics.lines.min() >= 3 - 1e-4


@pytest.mark.parametrize(
    ("columns", "size"), [(1, 2), (2, 5), (5, 3), (10, 12), (30, 4), (6, 16), (8, 30)]
)
def test_auto_finds_the_true_size(columns, size):
    assert shardfuse.fit(blobs(0, 600 * size, columns, size, apart=12)).components == size


def test_a_rare_cluster_outside_the_sample_is_found():
    rows = blobs(0, 200_000, 3, 3)
    rows[1000:1020] = rows[1000:1020] * 0.1 + 150
    for size in (4, "auto"):
        model = shardfuse.fit(rows, components=size)
        assert model.weights.min() == pytest.approx(20 / 200_000, rel=1e-3)


def test_scarce_rows_beat_scikit_learn_on_held_out_data():
    rows, test = blobs(0, 400, 20, 4, apart=0.8), blobs(1, 3000, 20, 4, apart=0.8)
    theirs = GaussianMixture(4, random_state=0).fit(rows).score(test)
    assert shardfuse.fit(rows, components=4).logpdf(test).mean() > theirs


def test_init_takes_the_options_that_made_it_and_no_others():
    rows = np.abs(blobs(0, 200))
    options = {"columns": [0, 2], "families": {2: "gamma"}}
    start = shardfuse.fit(rows, components=2, **options)
    assert_same_model(shardfuse.fit(rows, init=start, **options), shardfuse.fit(rows, init=start))
    for other in ({"columns": [0]}, {"exclude": 2}, {"families": {2: "beta"}}, {"components": 3}):
        with pytest.raises(shardfuse.ShardfuseError, match="--init"):
            shardfuse.fit(rows, init=start, **other)


def test_the_bytes_do_not_depend_on_the_cores():
    rows = blobs(0, 40_000, 6, 4, apart=1.5)
    one, two = (model_bytes(shardfuse.fit(rows, components=4, jobs=jobs)) for jobs in (1, 2))
    assert one == two
