"""Each stage of a fit earns its place: with it switched off, the model is measurably worse."""

from dataclasses import replace

import numpy as np
import pytest
from family_table import blobs

import shardfuse
from shardfuse.fitting import fit
from shardfuse.fusion import combine
from shardfuse.fusion.task import Outcome

pytestmark = pytest.mark.filterwarnings("ignore:.*(component|no spread)")


def unchanged(statistics, *_):
    return statistics


def few_rows_many_columns(seed):
    rows = blobs(seed, 2400, 20, 4, apart=0.45)
    return rows[:400], rows[400:], {"components": 4}


def sparse_column(seed):
    rows = blobs(seed, 2300, 12, 2, apart=4)
    rows[32:300, 0] = np.nan
    return rows[:300], rows[300:], {"components": 2}


def wide_and_incomplete(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(560, 40)) + rng.normal(size=(560, 1))
    rows[rng.random(rows.shape) < 0.3] = np.nan
    return rows[:60], rows[60:], {}


def many_clusters(seed):
    rows = blobs(seed, 3500, 8, 20, apart=2)
    return rows[:1500], rows[1500:], {"components": 20}


def plateau(seed):
    rng = np.random.default_rng(seed)
    rows = np.r_[rng.normal(0, 1, 1600), rng.normal(1.8, 1, 400)]
    return rows, rows, {"components": 2}


STAGES = {
    "shrinkage": (
        "families.gaussian.full.shrink_covariances",
        unchanged,
        few_rows_many_columns,
        0.2,
    ),
    "leave-one-out EM": (
        "fitting.search.is_undersampled",
        lambda *_: False,
        few_rows_many_columns,
        0.1,
    ),
    "ridge prior": ("mixture.estimation.with_ridge_prior", unchanged, sparse_column, 0.05),
    "shrinkage inside EM": (
        "fitting.fit.with_correlations_shrunk",
        unchanged,
        wide_and_incomplete,
        0.2,
    ),
    "overfitting the start": (
        "fitting.initialise._Initialiser._fine_size",
        lambda _, size: size,
        many_clusters,
        0.03,
    ),
    "strict iterations": ("fitting.budgets.MAX_STRICT_ITER", 0, plateau, 1e-4),
}


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_raises_the_score(stage, monkeypatch):
    target, stub, make, least_gain = STAGES[stage]

    def mean_score():
        cases = map(make, range(3))
        return np.mean([shardfuse.fit(x, **how).logpdf(test).mean() for x, test, how in cases])

    with_stage = mean_score()
    monkeypatch.setattr(f"shardfuse.{target}", stub)
    assert with_stage - mean_score() > least_gain


def test_a_run_that_broke_down_gives_way_to_one_component(monkeypatch):
    rows, run_em = blobs(0, 500), fit._run_em
    rows[:100, 0] = np.nan

    def inflated(*arguments):
        run, schedule = run_em(*arguments)
        blocks = (block.widened(np.full(3, 1e12)) for block in run.statistics.blocks)
        return replace(run, statistics=run.statistics.with_blocks(blocks)), schedule

    monkeypatch.setattr(fit, "_run_em", inflated)
    with pytest.warns(shardfuse.ShardfuseWarning, match="broke down"):
        model = shardfuse.fit(rows, components=3)
    np.testing.assert_allclose(model.parameters["covariance"][0].diagonal(), np.nanvar(rows, 0))


def test_an_average_that_loses_the_moments_gives_way_to_the_reduction(monkeypatch):
    models = [shardfuse.fit(blobs(seed, 300), components=3) for seed in range(3)]

    def inflated(task):
        found = combine.METHODS["reduce"](task).statistics
        return Outcome(found.with_blocks(block.widened(np.full(3, 1e12)) for block in found.blocks))

    monkeypatch.setitem(combine.METHODS, "kl", inflated)
    with pytest.warns(shardfuse.ShardfuseWarning, match="plain reduction"):
        model = shardfuse.combine(models)
    test = blobs(9, 1000)
    expected = shardfuse.combine(models, "reduce").logpdf(test).mean()
    assert model.logpdf(test).mean() == pytest.approx(expected, abs=0.01)


def test_shrinkage_leaves_a_column_that_is_constant_in_one_component_at_its_floor(rng):
    rows = rng.normal(0, 50, (300, 8)).round(6)
    rows[:150, 0], rows[:150, 1] = 0, rows[:150, 1] + 1000
    model = shardfuse.fit(rows, "gmm", components=2)
    least = model.parameters["covariance"][:, 0, 0].min()
    assert least == pytest.approx(model.family.resolution[0] ** 2 / 12, rel=1e-3)
