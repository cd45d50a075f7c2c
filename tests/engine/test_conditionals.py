"""Conditional distributions, against closed forms and against the models' own draws."""

import numpy as np
import pytest
from family_table import CASES, blobs
from scipy import stats

import shardfuse
from shardfuse.engine.conditionals import Conditionals, cell_checks, from_the_rest

NUMERIC = [case for case in CASES if case.spec not in ("categorical", "multinomial")]


def gaussian_given(mean, covariance, row, column):
    known = np.flatnonzero(~np.isnan(row) & (np.arange(len(row)) != column))
    inner = covariance[np.ix_(known, known)]
    slopes = np.linalg.solve(inner, covariance[known, column])
    centre = mean[column] + slopes @ (row[known] - mean[known])
    spread = np.sqrt(covariance[column, column] - slopes @ covariance[known, column])
    evidence = stats.multivariate_normal(mean[known], inner).pdf(row[known]) if len(known) else 1
    return stats.norm(centre, spread), evidence


@pytest.mark.parametrize("width", [3, 30])
def test_a_gaussian_mixture_matches_the_textbook(width):
    model = shardfuse.fit(blobs(0, 1500, width, apart=0.8), components=3)
    rng = np.random.default_rng(1)
    rows = np.where(rng.random((6, width)) < 0.5, np.nan, blobs(1, 6, width, apart=0.8))
    rows[:, 1] = blobs(1, 6, width, apart=0.8)[:, 1]
    medians, log_tails = cell_checks(model, rows)
    for row, median, log_tail in zip(rows, medians[:, 1], log_tails[:, 1], strict=True):
        parts = [
            gaussian_given(m, c, row, 1) for m, c in zip(*model.parameters.values(), strict=True)
        ]
        weights = model.weights * [evidence for _, evidence in parts]
        below = np.average([p.cdf([median, row[1]]) for p, _ in parts], axis=0, weights=weights)
        assert below[0] == pytest.approx(0.5, abs=1e-6)
        assert np.exp(log_tail) == pytest.approx(2 * min(below[1], 1 - below[1]), abs=1e-6)


def test_a_wild_cell_has_the_smallest_tail_in_its_row():
    rows = blobs(0, 500, 4, size=1)
    model = shardfuse.fit(rows, "gaussian")
    rows[0, 2] = 1e9
    assert cell_checks(model, rows[:1])[1].argmin() == 2


@pytest.mark.parametrize("case", NUMERIC, ids=lambda case: case.spec)
def test_intervals_cover_at_their_stated_rate(case):
    model = case.fit(case.clusters(0, 900), 2)
    rows = model.sample(1500, seed=1)
    if case.spec == "dirichlet":
        rows[:, 1] = np.nan  # or the others would fix it
    prediction = from_the_rest(model, rows, 0)
    low, high, x = prediction.quantile(0.1), prediction.quantile(0.9), rows[:, 0]
    if case.spec == "vonmises":
        low, high, x = 0, (high - low) % (2 * np.pi), (x - low) % (2 * np.pi)
    assert np.mean((low < x) & (x < high)) < 0.84
    assert np.mean((low <= x) & (x <= high)) > 0.76
    assert np.mean(prediction.log_tail(rows[:, 0]) < np.log(0.1)) < 0.13


@pytest.mark.parametrize("case", CASES[:-1], ids=lambda case: case.spec)
def test_redrawing_some_cells_keeps_the_joint_distribution(case):
    model, rng = case.fit(case.clusters(0, 900), 2), np.random.default_rng(2)
    rows = np.concatenate(list(model.sample_blocks(4000)))
    holes = np.where(np.arange(rows.shape[1]) < 1 + (case.spec == "dirichlet"), np.nan, rows)
    drawn = Conditionals(model, holes).drawn(rng)
    np.testing.assert_array_equal(drawn[:, 2:], rows[:, 2:])
    assert stats.ks_2samp(drawn[:, 0], rows[:, 0]).pvalue > 1e-3
    ranks = [stats.spearmanr(x[:, 0], x[:, -1]).statistic for x in (rows, drawn)]
    assert ranks[0] == pytest.approx(ranks[1], abs=0.06)


@pytest.mark.parametrize("case", [*NUMERIC, CASES[-1]], ids=lambda case: case.spec)
def test_the_overall_summary_is_that_of_many_draws(case):
    model = case.fit(case.clusters(0, 900), 2)
    facts, rows = shardfuse.describe(model, overall=True)["overall"], model.sample(40_000)
    first, x = facts["columns"]["0"], rows[:, 0]
    if case.spec == "vonmises":
        assert first["mean"] is None and len(first["quantiles"]) == 5
        return
    assert first["mean"] == pytest.approx(x.mean(), abs=0.03 * x.std())
    assert first["std"] == pytest.approx(x.std(), rel=0.05)
    assert facts["correlations"]["0"]["1"] == pytest.approx(np.corrcoef(rows.T)[0, 1], abs=0.03)
    for level, value in (first["quantiles"] or {}).items():
        assert np.mean(x < value) - 0.01 < float(level) < np.mean(x <= value) + 0.01


def test_a_multinomial_count_is_refused():
    model = CASES[-1].fit(CASES[-1].rows(0, 100))
    with pytest.raises(shardfuse.ShardfuseError, match="row's total"):
        shardfuse.impute(model, np.array([[np.nan, 1, 2, 3]]))
