"""EM against scikit-learn, and what a default fit finds."""

import numpy as np
import pytest
from family_table import assert_same_model, blobs, component
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.mixture import GaussianMixture
from textbook import textbook_step

import shardfuse
from shardfuse.io.models.files import model_bytes
from shardfuse.mixture.mixture import Mixture

KINDS = ["full", "diag", "tied", "spherical"]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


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


def has_a_reason_to_refuse(rows, family, size):
    values = rows[~np.isnan(rows)]
    outside = {
        "gamma": values <= 0,
        "lognormal": values <= 0,
        "poisson": values != np.abs(np.rint(values)),
    }
    too_large = np.abs(values) > (2**53 if family == "poisson" else 1e150)
    too_few = (~np.isnan(rows)).sum(0).max() < 5 or len(rows) < (1 if size == "auto" else size)
    return too_few or too_large.any() or np.any(outside.get(family, False))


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
    except shardfuse.ShardfuseError as error:
        assert has_a_reason_to_refuse(rows, family, size), error
        return
    model.save(tmp_path / "model.json")
    loaded = shardfuse.load(tmp_path / "model.json")
    left_out = len(rows) - loaded.rows  # a wild row's density may underflow
    assert np.count_nonzero(~np.isfinite(loaded.logpdf(rows))) <= left_out
    assert loaded.statistics.effective_n.min() >= 3 - 1e-4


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
