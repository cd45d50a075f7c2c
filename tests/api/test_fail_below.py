"""Each table is judged by itself, on a score that missing cells cannot raise."""

import warnings

import numpy as np
import pytest

import shardfuse
from shardfuse.api.evaluate import check_evaluations

DRAW = {
    "gaussian": lambda rng, n: rng.normal(size=(n, 4)) + 2 * rng.normal(size=(n, 1)),
    "gamma": lambda rng, n: rng.gamma(3, size=(n, 4)),
    "poisson": lambda rng, n: rng.poisson(20, size=(n, 4)).astype(float),
    "categorical": lambda rng, n: rng.integers(5, size=(n, 4)).astype(float),
    "dirichlet": lambda rng, n: rng.dirichlet([0.9, 1, 1.2], size=n),
}


def blank(rng, rows, share):
    return np.where(rng.random(rows.shape) < share, np.nan, rows)


def judged(model, rows, **settings):
    [result] = shardfuse.evaluate(model, rows, **settings)
    return result.tables[0]


@pytest.mark.parametrize(
    ("family", "unit"),
    [*((family, 1) for family in DRAW), ("gaussian", 1e9), ("gaussian", 1e-6), ("gamma", 1e9)],
)
def test_missing_cells_never_raise_the_score(family, unit):
    rng = np.random.default_rng(0)
    model = shardfuse.fit(DRAW[family](rng, 1000) * unit, family)
    rows = DRAW[family](rng, 4000) * unit
    complete = judged(model, rows)
    assert complete.adjusted_loglik == complete.loglik
    for share in (0.05, 0.5, 0.8):
        assert judged(model, blank(rng, rows, share)).adjusted_loglik < complete.loglik


@pytest.mark.parametrize("shift", [0, 4])
def test_the_adjustment_restores_the_complete_score(shift):
    """A model from scikit-learn has no usual share, so nothing else is taken off."""
    from sklearn.mixture import GaussianMixture

    rng = np.random.default_rng(1)
    model = shardfuse.from_sklearn(GaussianMixture().fit(1e6 * rng.normal(size=(5000, 3))), 5000)
    rows = 1e6 * (rng.normal(size=(20_000, 3)) + shift)
    half = judged(model, blank(rng, rows, 0.5))
    assert half.loglik > model.logpdf(rows).mean() + 20
    assert half.adjusted_loglik == pytest.approx(model.logpdf(rows).mean(), rel=0.01)


def test_the_usual_missing_cells_cost_nothing():
    rng = np.random.default_rng(2)

    def night(count):
        rows = DRAW["gaussian"](rng, count)
        rows[rng.random(count) < 0.3, :2] = np.nan
        return blank(rng, rows, 0.05)

    model = shardfuse.fit(night(20_000), "gaussian")
    [result] = shardfuse.evaluate(model, [night(2000) for _ in range(8)])
    check_evaluations([result], result.loglik - 0.25)
    worse = shardfuse.evaluate(model, blank(rng, night(2000), 0.3))
    with pytest.raises(shardfuse.CheckFailed, match="more cells are missing"):
        check_evaluations(worse, result.loglik - 0.25)


def test_weights_count_as_copies():
    rng = np.random.default_rng(3)
    model = shardfuse.fit(DRAW["gaussian"](rng, 1000), "gaussian")
    rows = DRAW["gaussian"](rng, 6000)
    rows[:600, :2] = np.nan
    copies = np.where(np.arange(6000) < 600, 9, 1)
    weighted = judged(model, np.c_[rows, copies], weight_column=4).adjusted_loglik
    assert weighted == pytest.approx(judged(model, rows.repeat(copies, 0)).adjusted_loglik, abs=0.1)


def test_a_column_unseen_in_training():
    rng = np.random.default_rng(4)
    empty = np.c_[rng.normal(size=100), np.full(100, np.nan)]
    with warnings.catch_warnings(action="ignore"):
        model = shardfuse.fit(empty, "gaussian")
    filled = np.c_[empty[:, 0], rng.choice([-1e9, 1e9], 100)]
    for function in (shardfuse.score, shardfuse.Model.logpdf, shardfuse.evaluate):
        with pytest.warns(shardfuse.ShardfuseWarning, match="'1' are not scored"):
            results = function(model, filled)
    with pytest.raises(shardfuse.CheckFailed, match="fitted without values in '1'"):
        check_evaluations(results, -99)
    with warnings.catch_warnings(action="error"):
        check_evaluations(shardfuse.evaluate(model, empty), -99)


def test_one_bad_table_among_good_ones_is_named(cli, tmp_path):
    rng = np.random.default_rng(5)
    shardfuse.fit(rng.normal(size=(500, 2)), "gaussian").save(tmp_path / "m.json")
    for name, count, shift in (("east", 2000, 0), ("north", 50, 3), ("west", 2000, 0)):
        np.save(tmp_path / f"{name}.npy", rng.normal(size=(count, 2)) + shift)
    run = cli("eval", "m.json", "east.npy", "north.npy", "west.npy", "--fail-below", -4, status=3)
    assert [name in run.stderr for name in ("east", "north", "west")] == [False, True, False]
