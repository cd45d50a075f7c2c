"""Each shortcut in a pass, against plain float64 on awkward data."""

import numpy as np
import pytest
from family_table import assert_same_model, blobs, component
from scipy import stats
from scipy.special import logsumexp
from sklearn.mixture import GaussianMixture
from textbook import textbook_step

import shardfuse
from shardfuse.engine.dataset import Sweep
from shardfuse.families.gaussian.kernels import whitening as gaussian_whitening
from shardfuse.families.kernel import Precision
from shardfuse.mixture.mixture import Mixture
from shardfuse.parallel.threads import limit_cores
from shardfuse.table import Table

AWKWARD = ["plain", "offset", "scales", "tight", "rare", "collinear"]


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


def sweep_of(model, rows, weights=None):
    table = Table("rows", model.columns, rows, weights=weights)
    return Sweep(table, model.family, np.isnan(rows).any(0))


def whiteners(model, rows, precision):
    with limit_cores():
        return sweep_of(model, rows)._prepare(model, precision, False)[1][0].arrays


def assert_agrees_with_textbook(model, rows):
    densities, weights, means, spreads = textbook_step(model, rows)
    np.testing.assert_allclose(model.logpdf(rows), densities, atol=1e-6)
    sweep = sweep_of(model, rows)
    for single, error in ((False, 1e-5), (True, 2e-3)):
        with limit_cores():
            step = sweep.step(model, single)
        ours = Mixture.estimate(model.family, step.statistics)
        assert step.loglik == pytest.approx(densities.mean(), abs=error / 20)
        np.testing.assert_allclose(ours.weights, weights, rtol=error)
        white = np.linalg.inv(np.linalg.cholesky(spreads))
        assert np.abs(white @ (ours.parameters["mean"] - means)[..., None]).max() < error
        relative = white @ step.statistics.blocks[0].spread @ white.transpose(0, 2, 1)
        assert np.abs(relative - np.eye(rows.shape[1])).max() < error


@pytest.mark.parametrize("gaps", [0, 0.02])
@pytest.mark.parametrize("columns", [3, 26])
@pytest.mark.parametrize("name", AWKWARD)
def test_shortcuts_agree_with_plain_float64(name, columns, gaps):
    rows = awkward(name, columns, 1500)
    model = shardfuse.fit(rows, components=3, restarts=1, max_iter=3, detail=False)
    rows[:, :8][np.random.default_rng(0).random(rows[:, :8].shape) < gaps] = np.nan
    assert_agrees_with_textbook(model, rows)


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
    sweep = sweep_of(model, rows)
    for single, error in ((False, 1e-6), (True, 2e-3)):
        assert 0 < len(whiteners(model, rows, Precision(not single)).screen) < 4
        with limit_cores():
            ours = Mixture.estimate(model.family, sweep.step(model, single).statistics)
        np.testing.assert_allclose(ours.weights, weights, rtol=error)
        assert (np.abs(ours.parameters["mean"] - means) < error * rows.std(0)).all()


@pytest.fixture
def always_paired(monkeypatch):
    monkeypatch.setattr(gaussian_whitening, "PAIRED_BYTES", 0)
    monkeypatch.setattr(gaussian_whitening, "PAIRED_COST", 0)


def gaussians(means, covariances, count=4000):
    """A mixture of equal weights, and rows from it."""
    theirs = GaussianMixture(len(means))
    theirs.weights_ = np.full(len(means), 1 / len(means))
    theirs.means_, theirs.covariances_ = np.array(means), np.array(covariances)
    model = shardfuse.from_sklearn(theirs, count)
    return model, model.sample(count)


def turned(variances, seed):
    turn = stats.ortho_group.rvs(len(variances), random_state=seed)
    covariance = turn * variances @ turn.T
    return (covariance + covariance.T) / 2


@pytest.mark.parametrize("gaps", [0, 0.02])
@pytest.mark.parametrize(("kind", "size"), [("full", 3), ("full", 4), ("tied", 4)])
@pytest.mark.parametrize("name", AWKWARD)
def test_shared_axes_agree_with_plain_float64(name, kind, size, gaps, always_paired):
    rows = awkward(name, 26, 1500)
    model = shardfuse.fit(
        rows, components=size, covariance=kind, restarts=1, max_iter=3, detail=False
    )
    if name in ("plain", "offset", "scales"):
        assert whiteners(model, rows, Precision.SINGLE).shared
    rows[:, :8][np.random.default_rng(0).random(rows[:, :8].shape) < gaps] = np.nan
    assert_agrees_with_textbook(model, rows)


@pytest.mark.parametrize(("thinnest", "shared"), [(1e-3, True), (1e-6, True), (1e-10, False)])
def test_covariances_that_are_thin_in_unlike_directions(thinnest, shared, always_paired):
    variances = np.append(np.ones(28), [thinnest, thinnest])
    model, rows = gaussians(np.zeros((2, 30)), [turned(variances, seed) for seed in (0, 1)])
    assert bool(whiteners(model, rows, Precision.DOUBLE).shared) == shared
    error = 1e-9 + 1e-14 / thinnest  # the skew allowed, and that of any float64 factorisation
    np.testing.assert_allclose(model.logpdf(rows), textbook_step(model, rows)[0], 0, error)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("apart", [1, 10, 30, 3e3])
def test_distant_means_share_axes_only_where_nothing_cancels(apart, tied, always_paired):
    means = apart * np.random.default_rng(0).normal(size=(4, 30))
    shapes = [turned(np.linspace(0.5, 2, 30), 0 if tied else seed) for seed in range(4)]
    model, rows = gaussians(means, shapes)
    assert bool(whiteners(model, rows, Precision.SINGLE).shared) == (apart == 1)
    assert_agrees_with_textbook(model, rows)


def test_long_tables_are_paired_and_far_rows_keep_their_digits():
    rows = blobs(0, 12_000, 40, 4, apart=0.2)
    model = shardfuse.fit(rows, components=4, restarts=1, max_iter=2, detail=False)
    rows[:3] *= np.array([[1e3], [1e25], [1e90]])
    assert whiteners(model, rows, Precision.DOUBLE).shared
    expected = logsumexp(
        [
            np.log(weight) + stats.multivariate_normal(*component(model, k).values()).logpdf(rows)
            for k, weight in enumerate(model.weights)
        ],
        axis=0,
    )
    for laid_out in (rows, np.asfortranarray(rows), np.repeat(rows, 2, axis=1)[:, ::2]):
        np.testing.assert_allclose(model.logpdf(laid_out), expected, rtol=1e-11)


@pytest.mark.parametrize("broader", [1.2, 1e3, 1e7])
def test_sums_taken_as_a_remainder_lose_no_digits_to_a_broader_component(broader):
    shapes = [np.eye(30), np.eye(30), np.diag([broader, *np.ones(29)])]
    means = np.random.default_rng(0).normal(size=(3, 30)) / 5
    assert_agrees_with_textbook(*gaussians(means, shapes))


def test_weighted_rows_are_not_taken_for_a_remainder():
    rows = blobs(0, 2000, 30, 3, apart=0.2)
    model = shardfuse.fit(rows, components=3, restarts=1, max_iter=2, detail=False)
    counts = 1 + (np.arange(len(rows)) % 50 == 0)
    with limit_cores():
        weighted = sweep_of(model, rows, counts.astype(float)).step(model)
        repeated = sweep_of(model, rows.repeat(counts, axis=0)).step(model)
    assert_same_model(*(Mixture.estimate(model.family, s.statistics) for s in (weighted, repeated)))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("kind", ["diag", "spherical"])
@pytest.mark.parametrize("name", AWKWARD)
def test_scoring_wide_independent_columns(name, kind, order):
    rows = awkward(name, 100, 2001).copy(order)
    model = shardfuse.fit(rows, components=3, covariance=kind, restarts=1, max_iter=3, detail=False)
    means, variances = model.parameters["mean"], model.parameters["covariance"].reshape(-1, 1, 1)
    spreads = np.sqrt(variances).reshape(len(means), 1, -1)
    joint = stats.norm.logpdf(rows, means[:, None], spreads).sum(2).T + np.log(model.weights)
    np.testing.assert_allclose(model.logpdf(rows), logsumexp(joint, 1), atol=1e-7)
    np.testing.assert_array_equal(model.predict(rows), joint.argmax(1))
