"""Scores of `auto` are proper, and its size is chosen by them."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from family_table import blobs
from scipy import stats

import shardfuse
from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import e_step
from shardfuse.families.auto.scoring import mean_log_density
from shardfuse.families.auto.sparse import ScoreGaussian, SparseKernel
from shardfuse.families.kernel import Precision
from shardfuse.mixture.mixture import Mixture
from shardfuse.table import Table


@pytest.mark.parametrize("n_sites", [1, 3])
def test_probabilities_sum_to_one_on_a_discrete_table(n_sites):
    rng = np.random.default_rng(0)
    x = rng.binomial(30, 0.5, 1800)
    y = np.where(rng.random(1800) < 0.3, 0, x // 2 + rng.integers(0, 14, 1800))
    rows = pd.DataFrame(
        {"x": x, "y": y, "kind": np.where(x + rng.normal(size=1800) > 15, "a", "b")}
    )
    parts = [rows[i::n_sites] for i in range(n_sites)]
    model = shardfuse.combine(shardfuse.fit_many(parts, "auto", jobs=1))
    grid = pd.DataFrame(product(range(-15, 46), range(-15, 46), "ab"), columns=rows.columns)
    assert np.exp(model.logpdf(grid)).sum() == pytest.approx(1, abs=0.005)


def test_a_continuous_density_integrates_to_one():
    model = shardfuse.fit(np.random.default_rng(0).gamma(2, size=2000), "auto")
    points = np.linspace(-5, 40, 90_001)
    assert np.trapezoid(np.exp(model.logpdf(points)), points) == pytest.approx(1, abs=0.005)


def test_the_probability_of_a_box_is_close_to_scipys():
    covariance = np.array([[1, 0.7, 0.3], [0.7, 1, 0.5], [0.3, 0.5, 1]])
    low, high = np.array([-0.2, 0.1, -1.0]), np.array([0.5, 0.6, 0.0])
    found = mean_log_density(np.zeros((3, 1)), covariance[..., None], low[:, None], high[:, None])
    exact = stats.multivariate_normal(cov=covariance, seed=0).cdf(high, lower_limit=low)
    assert np.exp(found[0]) * np.prod(high - low) == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize("column", ["age", "smoker", "claim", "births"])
@pytest.mark.parametrize("side", [-1, 1])
def test_farther_values_are_less_likely_but_never_impossible(combined, people, column, side):
    real = people(0, 3000)
    rows = pd.concat([real.dropna()[:1]] * 5)
    end = real[column].max() if side > 0 else real[column].min()
    rows[column] = end + side * np.ceil(np.ptp(real[column].dropna())) * np.array(
        [1, 3, 30, 1e6, 1e100]
    )
    scores = combined.logpdf(rows)
    assert np.isfinite(scores).all() and (np.diff(scores) < 0).all()
    assert scores[0] < combined.logpdf(real.dropna()[:1])[0] - 3


def test_a_new_label_and_an_unusual_missing_cell_are_unlikely_but_possible(combined, people):
    rows = people(1, 50)
    usual = combined.logpdf(rows)
    for changed in (rows.assign(sex="X"), rows.assign(smoker=np.nan)):
        scores = combined.logpdf(changed)
        assert np.isfinite(scores).all() and scores.mean() < usual.mean() - 4


def test_the_chosen_size_scores_near_the_best_fixed_one(people):
    rows, test = people(0, 1000), people(1, 3000)
    scores = {k: shardfuse.fit(rows, "auto", k).logpdf(test).mean() for k in ("auto", 1, 6, 16)}
    assert scores["auto"] > max(scores.values()) - 0.25
    assert scores["auto"] > scores[1] + 0.5


def test_independent_columns_get_few_components():
    assert shardfuse.fit(np.random.default_rng(0).normal(size=(2000, 8)), "auto").components <= 12


def test_a_tally_gives_the_model_of_its_rows():
    rng = np.random.default_rng(0)
    x = rng.binomial(60, 0.5, 6000)
    rows = pd.DataFrame({"x": x, "y": x + rng.binomial(20, 0.5, 6000)})
    tallied = shardfuse.fit(rows[:3000].value_counts().reset_index(), "auto", weight_column="count")
    plain = shardfuse.fit(rows[:3000], "auto")
    assert tallied.rows == 3000
    assert tallied.logpdf(rows[3000:]).mean() == pytest.approx(
        plain.logpdf(rows[3000:]).mean(), abs=0.05
    )


def test_weights_count(people):
    rows = people(0, 1500)
    weighted = rows.assign(w=np.where(rows.smoker, 3.5, 1))
    drawn = shardfuse.fit(weighted, "auto", weight_column="w").sample(20_000, frame="pandas")
    for name in ("smoker", "pressure"):
        expected = np.average(rows[name], weights=weighted.w)
        assert drawn[name].mean() == pytest.approx(expected, abs=0.04 * rows[name].std())


def test_a_large_table_is_sampled_and_keeps_its_weight(people, monkeypatch, tmp_path):
    monkeypatch.setattr("shardfuse.privacy.auto.MOST_ROWS", 5000)
    rows = people(0, 20_000)
    shardfuse.fit(rows, "auto", 8).save(tmp_path / "m.json")
    model = shardfuse.load(tmp_path / "m.json")
    assert model.rows == 20_000 and model.statistics.n_samples == pytest.approx(5000, rel=1e-3)
    assert shardfuse.refine(model, [rows], 1).statistics.n_samples == pytest.approx(20_000)


def test_the_sparse_e_step_equals_the_usual_one():
    rows, rng = blobs(0, 400, 20, apart=0.5), np.random.default_rng(0)
    model = shardfuse.fit(rows, components=2)
    absent = rng.random(rows.shape) < 0.8
    absent[:60], absent[60] = absent[0], True
    table = Table("rows", model.columns, np.where(absent, np.nan, rows))
    sparse = replace(model.family, factors=(ScoreGaussian(columns=model.columns),))
    results = []
    for family in (model.family, sparse):
        data = Dataset(table, family, absent.any(0))
        results.append(e_step(data, Mixture(family, model.weights, model.parameters)))
    assert isinstance(data.chunker.plan(Precision.DOUBLE, 2, False).kernels[0], SparseKernel)
    assert results[1].loglik == pytest.approx(results[0].loglik, rel=1e-9)
    for name, values in vars(results[0].statistics.blocks[0]).items():
        np.testing.assert_allclose(
            getattr(results[1].statistics.blocks[0], name), values, atol=1e-8
        )
