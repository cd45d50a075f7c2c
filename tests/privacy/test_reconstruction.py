"""Rows cannot be worked out from a covariance, or by subtracting the summary's groups."""

import numpy as np
import pytest

from shardfuse import combine, describe, fit, refine
from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import summarise
from shardfuse.fitting.summary import NestedGroups
from shardfuse.privacy.summary import release_summary
from shardfuse.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::shardfuse.ShardfuseWarning")


def completion_error(moments, rows, n_known):
    """Predict the rest of each row from its first values; return the error in standard units."""
    mean, covariance = moments.mean[0], moments.covariance[0]
    slopes = np.linalg.pinv(covariance[:n_known, :n_known], 1e-9) @ covariance[:n_known, n_known:]
    errors = (rows - mean)[:, n_known:] - (rows - mean)[:, :n_known] @ slopes
    return np.sqrt(np.mean((errors / rows.std(0)[n_known:]) ** 2))


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "n_known"), [(12, 30, 15), (6, 8, 7), (20, 20, 19)]
)
def test_part_of_a_row_does_not_give_the_rest(rng, n_rows, n_columns, n_known):
    rows = rng.normal(size=(n_rows, n_columns)) * rng.uniform(0.1, 100, n_columns)
    start = fit(rows, "gaussian", min_rows=0)
    assert completion_error(start.statistics.blocks[0], rows, n_known) < 1e-6
    for model in (fit(rows), fit(rows, init=start, max_iter=1), refine(start, [rows], 1)):
        moments = model.statistics.blocks[0]
        assert completion_error(moments, rows, n_known) > 0.25
        np.testing.assert_allclose(moments.mean[0], rows.mean(0), rtol=1e-9)
        np.testing.assert_allclose(moments.variance[0], rows.var(0), rtol=1e-9)
        assert describe(model)["disclosure"]["truncated_components"] == 1


@pytest.mark.parametrize(("n_rows", "n_values"), [(200, 8), (40, 12)])
def test_the_rest_of_a_row_does_not_give_its_value_in_a_sparse_column(rng, n_rows, n_values):
    rows = rng.normal(size=(n_rows, 20))
    rows[n_values:, -1] = np.nan
    start, steps = fit(rows, "gaussian"), {"max_iter": 1000, "tol": 0}
    for min_rows, leaks in ((0, True), (5, False)):
        moments = fit(rows, init=start, min_rows=min_rows, **steps).statistics.blocks[0]
        error = completion_error(moments, rows[:n_values], 19)
        assert error < 0.01 if leaks else error > 0.9
    assert completion_error(start.statistics.blocks[0], rows[:n_values], 19) > 0.25


def test_exact_steps_on_wide_shards_still_score_their_rows(rng):
    shards = [rng.normal(size=(30, 40)) + 9.0 * (np.arange(30) % 3)[:, None] for _ in range(3)]
    start, rows = combine([fit(x, components=3) for x in shards]), np.vstack(shards)
    steps = [fit(x, init=start, max_iter=1) for x in shards]
    for model in (refine(start, shards), combine(steps, "pooled")):
        assert model.logpdf(rows).mean() > start.logpdf(rows).mean() - 10


def test_leading_directions_survive_and_enough_rows_stay_exact(rng):
    mixing = rng.normal(size=(2, 30))
    rows = rng.normal(size=(2400, 2)) @ mixing + rng.normal(0, 0.3, (2400, 30))
    train, test = rows[:400], rows[400:]
    central = fit(train, "gaussian").logpdf(test).mean()
    small = [fit(part, "gaussian") for part in np.split(train, 20)]
    assert (
        small[0].logpdf(test).mean() > fit(train, "gaussian", covariance="diag").logpdf(test).mean()
    )
    assert combine(small).logpdf(test).mean() > central - 0.5
    exact = combine([fit(part, "gaussian") for part in np.split(train, 10)])
    np.testing.assert_allclose(exact.parameters["covariance"][0], np.cov(train.T, bias=True))


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("n_rows", [300, 6000])
def test_a_rare_flag_does_not_give_its_row(rng, size, n_rows):
    rows = rng.normal(size=(n_rows, 4)) + 12.0 * (np.arange(n_rows) % 2)[:, None]
    rows[:, 3] = (np.arange(n_rows) == 0) | ((size > 1) & (np.arange(n_rows) % 4 == 1))

    def readable(model):
        for statistics in (model.statistics, model.finest_statistics()):
            moments = statistics.blocks[0]
            with np.errstate(all="ignore"):
                guesses = moments.mean + moments.covariance[:, 3] / moments.mean[:, [3]]
            if np.isclose(guesses, rows[0], atol=0.01).all(1).any():
                return True
        return False

    start = fit(rows[:, :3], components=size)
    groups = start.predict(rows[:, :3])
    own = rows[groups == groups[0]]
    assert readable(fit(own, "gaussian", min_rows=0))
    for model in (fit(own, "gaussian"), fit(rows, components=size)):
        assert not readable(model)
        assert model.statistics.total().blocks[0].mean[0, 3] > 0
        assert describe(model)["disclosure"]["decorrelated_columns"] == ["3"]


def lumpy(rng, n_rows, n_columns):
    """Three clusters that touch, each made of four smaller ones."""
    centres = np.repeat(rng.normal(0, 3, (3, n_columns)), 4, 0) + rng.normal(
        0, 1.5, (12, n_columns)
    )
    return centres[rng.integers(12, size=n_rows)] + rng.normal(0, 0.6, (n_rows, n_columns))


def families_of(model):
    """Find the groups that add up to each component, from their weights alone."""
    totals = np.cumsum(model.detail.weight)
    left, start, found = list(model.statistics.weight), 0, {}
    for end in range(1, len(totals) + 1):
        weight = totals[end - 1] - (totals[start - 1] if start else 0)
        if len(match := np.flatnonzero(np.isclose(left, weight, rtol=1e-7))):
            found[match[0]], start = slice(start, end), end
    return found


@pytest.mark.parametrize(
    ("covariance", "n_missing"), [("diag", 0), ("full", 0), ("full", 1), ("full", 300)]
)
def test_the_summary_adds_up_to_the_components(rng, covariance, n_missing):
    rows = lumpy(rng, 1500, 3)
    rows[:n_missing, 0] = np.nan
    model = fit(rows, components=3, covariance=covariance)
    found = families_of(model)
    assert len(found) == 3 < len(model.detail)
    for component, groups in found.items():
        total, own = model.detail[groups].total().blocks[0], model.statistics.blocks[0]
        for key, values in total.to_arrays().items():
            np.testing.assert_allclose(values[0], own.to_arrays()[key][component], atol=1e-8)
    facts = describe(model)["disclosure"]
    assert facts["smallest_group"] == pytest.approx(model.detail.weight.min())
    assert facts["summary_groups"] == len(model.detail)


def test_a_value_hidden_in_one_group_is_not_left_in_the_difference(rng):
    lump = np.arange(1200) % 4
    rows = rng.normal(0, 0.5, (1200, 3))
    rows[:, 0] += np.array([0, 4, 40, 44])[lump]
    rows[lump == 1, 2], rows[1, 2] = np.nan, 1.875
    model = fit(rows, components=2)
    assert len(model.detail) > 2
    sums = [
        (s.blocks[0].observed * [s.blocks[0].mean ** 0, s.blocks[0].mean])[:, :, 2].sum(1)
        for s in (model.statistics, model.detail)
    ]
    assert abs(sums[0][0] - sums[1][0]) < 1e-6
    observed = model.detail.blocks[0].observed
    assert ((observed == 0) | (observed > 4.999)).all()
    assert np.abs(model.detail.blocks[0].mean[:, 2] - 1.875).min() > 0.5


@pytest.mark.parametrize(("sizes", "n_groups"), [([30, 30, 30, 200], 4), ([30, 100, 200], 2)])
def test_undersized_groups_do_not_show_the_span_of_their_rows(rng, sizes, n_groups):
    """One such group alone is merged, as subtraction would give its covariance back."""
    lump = np.repeat(np.arange(len(sizes)), sizes)
    rows = rng.normal(0, 2, (len(sizes), 40))[lump] + rng.normal(size=(len(lump), 40))
    model = fit(rows, "gaussian")
    data = Dataset(Table("rows", model.columns, rows), model.family, np.zeros(40, bool))
    nested = NestedGroups(summarise(data, lump), np.zeros(len(sizes), int), lump)
    nothing = np.zeros((1, 40), bool)
    detail, _ = release_summary(data, nested, model.statistics, nothing[:, 0], nothing, 5)
    assert len(detail) == n_groups
    np.testing.assert_allclose(detail.total().blocks[0].variance[0], rows.var(0))
    for index in np.flatnonzero(detail.weight < 40):
        own = rows[lump == index]
        assert completion_error(nested.groups.blocks[0][index : index + 1], own, 35) < 1e-6
        assert completion_error(detail.blocks[0][index : index + 1], own, 35) > 0.25


@pytest.mark.parametrize("n_claims", [6, 12, 30])
def test_no_group_of_the_summary_gives_away_a_lone_amount(rng, n_claims):
    rows = np.column_stack([rng.gamma(2, size=(1000, 2)), np.zeros(1000)])
    rows[:n_claims, 2] = amounts = rng.uniform(1, 2, n_claims).round(3)
    for model in (fit(rows, components=2), fit(rows, components=2, covariance="diag")):
        groups = model.detail.blocks[0]
        mean, variance = groups.mean[:, 2], groups.variance[:, 2]
        # With one amount x among zeros, the mean square is x times the mean.
        implied = (variance + mean**2)[mean > 1e-3] / mean[mean > 1e-3]
        totals = (mean * groups.weight)[mean > 1e-3]
        lone = np.isclose(implied[:, None], amounts, rtol=1e-6).any(1)
        assert not (lone | np.isclose(totals, implied, rtol=1e-3)).any()
