"""Each shortcut in a pass, against plain float64 on awkward data."""

import numpy as np
import pytest
from family_table import assert_same_model, blobs, component
from scipy import stats
from scipy.special import logsumexp
from textbook import textbook_step

import shardfuse
from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import _prepare, e_step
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


def dataset_of(model, rows, weights=None):
    table = Table("rows", model.columns, rows, weights=weights)
    return Dataset(table, model.family, np.isnan(rows).any(0))


def whiteners(model, rows, precision):
    with limit_cores():
        return _prepare(dataset_of(model, rows), model, precision, False)[1][0].arrays


def assert_agrees_with_textbook(model, rows):
    densities, weights, means, spreads = textbook_step(model, rows)
    np.testing.assert_allclose(model.logpdf(rows), densities, atol=1e-6)
    data = dataset_of(model, rows)
    for single, error in ((False, 1e-5), (True, 2e-3)):
        with limit_cores():
            step = e_step(data, model, single)
        ours = Mixture.estimate(model.family, step.statistics)
        assert step.loglik == pytest.approx(densities.mean(), abs=error / 20)
        np.testing.assert_allclose(ours.weights, weights, rtol=error)
        white = np.linalg.inv(np.linalg.cholesky(spreads))
        assert np.abs(white @ (ours.parameters["mean"] - means)[..., None]).max() < error
        relative = white @ step.statistics.blocks[0].covariance @ white.transpose(0, 2, 1)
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
    data = dataset_of(model, rows)
    for single, error in ((False, 1e-6), (True, 2e-3)):
        assert 0 < len(whiteners(model, rows, Precision(not single)).screen) < 4
        with limit_cores():
            ours = Mixture.estimate(model.family, e_step(data, model, single).statistics)
        np.testing.assert_allclose(ours.weights, weights, rtol=error)
        assert (np.abs(ours.parameters["mean"] - means) < error * rows.std(0)).all()


@pytest.mark.parametrize("apart", [0.3, 10, 3e3])
def test_tied_components_share_a_whitener_only_where_nothing_cancels(apart):
    rng = np.random.default_rng(0)
    rows = blobs(0, 2000, 30, 1) + apart * rng.normal(size=(4, 30))[rng.integers(4, size=2000)]
    model = shardfuse.fit(rows, components=4, covariance="tied", detail=False)
    assert (whiteners(model, rows, Precision.SINGLE).tied_means is not None) == (apart < 1)
    assert_agrees_with_textbook(model, rows)


def test_far_rows_keep_their_digits_in_any_memory_order():
    rows = blobs(0, 12_000, 40, 4, apart=0.2)
    model = shardfuse.fit(rows, components=4, restarts=1, max_iter=2, detail=False)
    rows[:3] *= np.array([[1e3], [1e25], [1e90]])
    expected = logsumexp(
        [
            np.log(weight) + stats.multivariate_normal(*component(model, k).values()).logpdf(rows)
            for k, weight in enumerate(model.weights)
        ],
        axis=0,
    )
    for laid_out in (rows, np.asfortranarray(rows), np.repeat(rows, 2, axis=1)[:, ::2]):
        np.testing.assert_allclose(model.logpdf(laid_out), expected, rtol=1e-11)


def test_weighted_wide_rows_equal_repeated_ones():
    rows = blobs(0, 2000, 30, 3, apart=0.2)
    model = shardfuse.fit(rows, components=3, restarts=1, max_iter=2, detail=False)
    counts = 1 + (np.arange(len(rows)) % 50 == 0)
    with limit_cores():
        weighted = e_step(dataset_of(model, rows, counts.astype(float)), model)
        repeated = e_step(dataset_of(model, rows.repeat(counts, axis=0)), model)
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


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("columns", [2, 6, 60])
def test_grouping_rows_by_what_they_lack_changes_nothing(rng, monkeypatch, columns, single):
    rows = blobs(0, 3000, columns, 4, apart=1)
    mixture = shardfuse.fit(rows, components=4, detail=False)
    rows[:1200, 0] = rows[900:1500, -1] = np.nan
    rows[rng.random(rows.shape) < 0.1 / columns] = np.nan
    found = []
    for least in (0, np.inf):
        monkeypatch.setattr("shardfuse.families.gaussian.kernels.patterns.MIN_PAIRS", least)
        table = Table("rows", mixture.columns, rows)
        found.append(e_step(Dataset(table, mixture.family, np.isnan(rows).any(0)), mixture, single))
    assert found[0].loglik == pytest.approx(found[1].loglik, rel=1e-5 if single else 1e-11)
    for key, values in vars(found[0].statistics.blocks[0]).items():
        other = getattr(found[1].statistics.blocks[0], key)
        np.testing.assert_allclose(
            values, other, rtol=1e-3 if single else 1e-7, atol=1e-4 * single + 1e-8
        )
