"""Large fits whose clusters are too faint for a small sample to tell apart."""

import numpy as np
import pytest
from family_table import blobs
from sklearn.mixture import GaussianMixture

import shardfuse
from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import summarise
from shardfuse.engine.em import Schedule, em
from shardfuse.fitting import fit as fitting
from shardfuse.fitting.initialise import Start
from shardfuse.fitting.search import Search
from shardfuse.fitting.split_merge import move_redundant
from shardfuse.fusion.methods import kl
from shardfuse.mixture.mixture import Mixture
from shardfuse.parallel.threads import limit_cores
from shardfuse.table import Table

SHARES = [0.5, 0.42, 0.08]


def nested(count, columns=16):
    """Clusters that share a centre and differ in shape. Returns the rows and their clusters."""
    rng = np.random.default_rng(0)
    scales = np.exp(0.45 * rng.normal(size=(3, columns)))
    which = rng.choice(3, count, p=SHARES)
    return rng.normal(size=(count, columns)) * scales[which], which


def test_a_spare_component_goes_to_the_cluster_that_has_none():
    rows, which = nested(12_000)
    family = shardfuse.fit(rows, "gaussian").family
    data = Dataset(Table("rows", family.columns, rows), family, np.zeros(16, dtype=bool))
    misled = np.where(which == 0, rows[:, 0] > 0, 2)
    with limit_cores():
        stuck = em(data, Mixture.estimate(family, summarise(data, misled)), Schedule(6, 1e-3))
        found = move_redundant(Search(data, np.random.default_rng(0), 3), stuck, 1e-3)
    assert stuck.mixture.weights.min() > 0.2
    np.testing.assert_allclose(np.sort(found.mixture.weights), sorted(SHARES), atol=0.015)


def test_the_kl_average_moves_a_component_from_a_poor_start():
    rng = np.random.default_rng(0)
    which = rng.choice(3, 3000, p=SHARES)
    rows = rng.normal(size=(3000, 2)) + np.array([[0, 0], [30, 0], [30, 8]])[which]
    family = shardfuse.fit(rows, "gaussian").family
    data = Dataset(Table("rows", family.columns, rows), family, np.zeros(2, dtype=bool))
    misled = summarise(data, np.where(which == 0, rows[:, 0] > 0, 2))
    with limit_cores():
        found = kl._best_start(Search(data, rng, 5), [misled], margin=0)
    np.testing.assert_allclose(np.sort(found.mixture.weights), sorted(SHARES), atol=0.02)


def test_too_many_components_cost_less_than_in_scikit_learn():
    rows, test = np.split(np.random.default_rng(0).normal(size=(32_000, 14)), [12_000])
    best = shardfuse.fit(rows, "gaussian").logpdf(test).mean()
    theirs = GaussianMixture(5, random_state=0).fit(rows).score(test)
    model = shardfuse.fit(rows, components=5)
    assert len(np.unique(model.parameters["mean"], axis=0)) == 5
    assert best - model.logpdf(test).mean() < (best - theirs) / 3
    mean = model.weights @ model.parameters["mean"]
    np.testing.assert_allclose(mean, rows.mean(0), atol=1e-6)


def test_a_rare_cluster_among_many_columns_is_not_drawn_in():
    rows = np.random.default_rng(0).normal(size=(12_000, 14))
    rows[:30, 0] += 15
    model = shardfuse.fit(rows, components=4)
    rare = model.parameters["mean"][:, 0] > 5
    mean = np.average(model.parameters["mean"][rare], 0, model.weights[rare])
    np.testing.assert_allclose(mean, rows[:30].mean(0), atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_finer_summary_keeps_a_rare_cluster(seed):
    rng = np.random.default_rng(0)
    t = rng.uniform(-3, 3, 100_000)
    rows = np.column_stack([t, np.sin(2 * t), t**2]) + 0.1 * rng.normal(size=(len(t), 3))
    rows[:20] = rows[:20] * 0.1 + 150
    detail = shardfuse.fit(rows, components=3, seed=seed).detail
    assert detail.effective_n[detail.blocks[0].mean[:, 0].argmax()] == pytest.approx(20)


def test_a_component_that_dwindles_away_is_replaced(monkeypatch):
    rows = blobs(0, 2000, 3, 3, apart=12)
    elsewhere = shardfuse.fit(np.vstack([rows, rows[:500] + 1e3]), components=4)
    start = Mixture(elsewhere.family, elsewhere.weights, elsewhere.parameters)
    monkeypatch.setattr(fitting, "find_start", lambda *_: Start(start))
    assert shardfuse.fit(rows, components=4).components == 4


def test_a_single_component_has_none_to_spare():
    rows = blobs(0, 500, 1, 1)
    family = shardfuse.fit(rows, "gaussian").family
    data = Dataset(Table("rows", family.columns, rows), family, np.zeros(1, dtype=bool))
    with limit_cores():
        alone = em(data, Mixture.estimate(family, summarise(data)), Schedule(2, 1e-3))
        assert move_redundant(Search(data, np.random.default_rng(0), 3), alone, 1e-3) is alone
