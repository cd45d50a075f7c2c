"""Rows drawn from `auto` are valid, keep their associations, and are no copies."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import shardfuse


def slopes(rows):
    design = np.column_stack([np.ones(len(rows)), rows.age, rows.smoker]).astype(float)
    return np.linalg.lstsq(design, rows.pressure, rcond=None)[0][1:]


def test_draws_are_valid_and_have_the_real_marginals(combined, people):
    real, drawn = people(0, 3000), combined.sample(20_000, frame="pandas")
    assert drawn.age.dtype == np.int64 and drawn.age.between(18, 90).all()
    assert set(drawn.sex) == {"F", "M"} and set(drawn.smoker) == {0, 1}
    assert drawn.claim.min() == 0 and (drawn.claim.round(2) == drawn.claim).all()
    assert (drawn.claim == 0).mean() == pytest.approx((real.claim == 0).mean(), abs=0.015)
    assert (drawn.births.isna() == (drawn.sex == "M")).mean() > 0.99
    for name in ("age", "pressure", "claim"):
        assert stats.ks_2samp(real[name], drawn[name]).statistic < 0.025


def test_regression_coefficients_survive(combined, people):
    drawn = combined.sample(20_000, frame="pandas")
    np.testing.assert_allclose(slopes(drawn), slopes(people(0, 3000)), rtol=0.1)


def test_a_weak_association_between_labels_survives():
    rng = np.random.default_rng(0)
    treated = np.arange(600) % 2 == 0
    event = np.arange(600) // 2 < np.where(treated, 27, 51)
    rows = pd.DataFrame({"age": rng.integers(20, 80, 600), "arm": treated, "event": event})
    drawn = shardfuse.fit(rows, "auto").sample(40_000, frame="pandas")
    rates = drawn.event.groupby(drawn.arm).mean()
    np.testing.assert_allclose(rates, [0.17, 0.09], atol=0.02)


def test_draws_are_hardly_nearer_to_the_fitted_rows_than_to_new_ones():
    fitted, fresh = np.random.default_rng(0).lognormal(size=(2, 500, 4))
    drawn = shardfuse.fit(fitted, "auto").sample(1500)
    near, far = (np.abs(drawn[:, None] - rows).sum(2).min(1) for rows in (fitted, fresh))
    assert near.min() > 0 and np.mean(near < far) < 0.56


def test_a_listed_value_keeps_all_its_digits():
    thirds = np.arange(400) % 4 / 3
    model = shardfuse.fit(thirds, "auto")
    assert set(model.sample(200)[:, 0]) == set(thirds)
    assert shardfuse.impute(model, np.array([np.nan]))[0, 0] in set(thirds)


def test_given_values_condition_the_draws(combined):
    drawn = combined.sample(4000, given={"sex": "M", "age": 70, "smoker": 1}, frame="pandas")
    assert set(drawn.age) == {70} and drawn.births.isna().mean() > 0.9
    assert drawn.pressure.mean() == pytest.approx(147, abs=2.5)
    assert list(drawn.sex.cat.categories) == ["F", "M"]
    with pytest.raises(shardfuse.ShardfuseError, match="whole numbers"):
        combined.sample(1, given={"age": 70.5})


def test_imputed_cells_are_valid_and_intervals_cover(combined, people):
    rows = people(1, 1500)
    holes = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.2)
    for draw in (False, True):
        filled = shardfuse.impute(combined, holes, draw=draw)
        assert filled.notna().all(axis=None) and (filled.age % 1 == 0).all()
        assert filled.claim.min() == 0 and set(filled.smoker) == {0, 1}
    result = shardfuse.impute(combined, rows, target="pressure")
    covered = rows.pressure.between(result.pressure_low, result.pressure_high).mean()
    assert covered == pytest.approx(0.9, abs=0.03)
    assert (result.pressure_predicted - rows.pressure).std() < 6.6  # the noise alone is 6


def test_the_overall_summary_is_that_of_the_rows(combined, people):
    real, facts = people(0, 3000), shardfuse.describe(combined, overall=True)["overall"]
    for name in ("age", "claim", "births"):
        own = facts["columns"][name]
        assert own["missing"] == pytest.approx(real[name].isna().mean(), abs=1e-3)
        assert own["mean"] == pytest.approx(real[name].mean(), rel=0.04)
        assert own["std"] == pytest.approx(real[name].std(), rel=0.08)
        assert own["quantiles"]["0.5"] == pytest.approx(real[name].median(), abs=1)
    assert facts["columns"]["sex"]["labels"]["F"] == pytest.approx((real.sex == "F").mean(), 1e-3)
    correlation = facts["correlations"]["age"]["pressure"]
    assert correlation == pytest.approx(real.age.corr(real.pressure), abs=0.04)


def test_marginals_are_exact_whatever_the_components(sites, people):
    coarse = shardfuse.combine(list(sites.values()), components=3)
    drawn = coarse.sample(60_000, frame="pandas")
    assert stats.ks_2samp(people(0, 3000).age, drawn.age).statistic < 0.008


def test_a_wild_value_spoils_nothing(people):
    rows, test = people(0, 800), people(1, 800)
    wild = rows.assign(pressure=[1e140, *rows.pressure[1:]])
    clean, model = (shardfuse.fit(table, "auto", 8) for table in (rows, wild))
    assert model.logpdf(test).mean() > clean.logpdf(test).mean() - 0.2
    assert model.sample(5000, frame="pandas").pressure.max() < 250


def test_values_stay_on_their_grid():
    parts = np.random.default_rng(0).lognormal(4, 0.6, (2, 150, 2)).round() * [5, 0.25]
    model = shardfuse.combine([shardfuse.fit(rows, "auto") for rows in parts])
    filled = shardfuse.impute(model, np.where(np.eye(2), np.nan, parts[0, :2]))
    for rows in (model.sample(2000), filled):
        assert not (rows % [5, 0.25]).any()
