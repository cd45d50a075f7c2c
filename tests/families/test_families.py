"""Properties that every family has."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from family_table import CASES, assert_same_model, component
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.special import logsumexp

import shardfuse
from shardfuse.families.registry import FAMILIES, parse_family
from shardfuse.mixture.mixture import Mixture
from shardfuse.statistics.statistics import stack

seeds = st.integers(0, 2**32)


def test_the_table_covers_every_full_family():
    full = {name for name in FAMILIES if parse_family(name).full}
    assert {case.spec.split(":")[0] for case in CASES} == full - {"auto"}  # see tests/auto


@given(seed=seeds)
def test_density_equals_scipys(case, seed):
    model, rows = case.fit(case.rows(seed, 200)), case.rows(seed + 1, 50, 1.0)
    np.testing.assert_allclose(model.logpdf(rows), case.logpdf(component(model), rows), atol=1e-8)


def test_mixture_density_and_posteriors_equal_scipys(case):
    rows = case.clusters(0, 600)
    model = case.fit(rows, 2)
    joint = np.log(model.weights) + np.column_stack(
        [case.logpdf(component(model, k), rows) for k in range(2)]
    )
    np.testing.assert_allclose(model.logpdf(rows), logsumexp(joint, 1), atol=1e-8)
    posteriors = np.exp(joint - logsumexp(joint, 1, keepdims=True))
    np.testing.assert_allclose(model.predict_proba(rows), posteriors, atol=1e-8)
    np.testing.assert_array_equal(model.predict(rows), joint.argmax(1))
    assert model.record.loglik == pytest.approx(logsumexp(joint, 1).mean(), abs=1e-8)


@given(seed=seeds)
def test_the_fit_equals_scipys_or_beats_it(case, seed):
    rows = case.rows(seed, 150)
    model = case.fit(rows)
    assert model.logpdf(rows).mean() >= case.rival(rows).mean() - 1e-10
    assert model.record.loglik == pytest.approx(model.logpdf(rows).mean(), abs=1e-9)


@given(seed=seeds, shift=st.floats(0, 3))
def test_estimate_undoes_expect(case, seed, shift):
    model = case.fit(case.rows(seed, 200, shift))
    expected = model.family.expect(model.parameters, np.array([7.0]))
    assert_same_model(Mixture.estimate(model.family, expected), model)


@given(seed=seeds)
def test_merging_is_associative_and_commutative(case, seed):
    a, b, c = (case.fit(case.rows([seed, i], 300 + 70 * i, i / 2)).statistics for i in range(3))
    together = stack([c, a, b]).total()
    for merged in ((a + b) + c, a + (b + c), (c + a) + b):
        for ours, theirs in zip(merged.blocks, together.blocks, strict=True):
            np.testing.assert_allclose(ours.weight, theirs.weight, rtol=1e-14)
            for key, values in ours.to_arrays().items():
                np.testing.assert_allclose(values, theirs.to_arrays()[key], atol=1e-11)


@given(seed=seeds, sizes=st.lists(st.integers(12, 300), min_size=1, max_size=5))
def test_the_kl_average_of_unlike_shards_is_the_pooled_fit(case, seed, sizes):
    shards = [case.rows([seed, i], size, i * 0.7) for i, size in enumerate(sizes)]
    fit = partial(case.fit, min_rows=0)  # or each shard would pool its own rare labels
    models, central = [fit(rows) for rows in shards], fit(np.concatenate(shards))
    for method in ("kl", "pooled", "reduce"):
        assert_same_model(shardfuse.combine(models, method), central)
    bare = [replace(model, statistics=None) for model in models]
    assert_same_model(shardfuse.combine(bare), central)


@pytest.mark.parametrize("components", [1, 2])
def test_files_round_trip(case, components, tmp_path):
    rows = case.clusters(1, 900)
    model = case.fit(rows, components)
    model.save(tmp_path / "a.json")
    loaded = shardfuse.load(tmp_path / "a.json")
    assert_same_model(loaded, model, rtol=0)
    loaded.save(tmp_path / "b.json")
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()
    assert (loaded.shards, loaded.record, loaded.rows) == (model.shards, model.record, 900)


def test_samples_have_the_expected_statistics(case):
    model = case.fit(case.rows(2, 500, 1.0))
    assert_same_model(case.fit(model.sample(40_000, seed=1)), model, rtol=0.03)


def test_auto_finds_two_clusters_and_one(case):
    for size, rows in ((1, case.rows(3, 1500)), (2, case.clusters(3, 1500))):
        assert case.fit(case.fit(rows, size).sample(1500), "auto").components == size


def test_every_method_combines_mixtures(case):
    shards, test = [case.clusters(seed, 600) for seed in range(4)], case.clusters(9, 3000)
    models = [case.fit(rows, 2) for rows in shards]
    central = case.fit(np.concatenate(shards), 2).logpdf(test).mean()
    for method, loss in (("kl", 0.01), ("reduce", 0.02), ("matched", 0.02), ("bootstrap", 0.05)):
        assert shardfuse.combine(models, method).logpdf(test).mean() > central - loss, method
    assert np.isfinite(shardfuse.combine(models, "linear").logpdf(test)).all()


def test_a_weight_is_that_many_copies(case):
    rows = case.clusters(4, 300)
    weights = np.random.default_rng(0).integers(0, 4, len(rows))
    weighted, column = np.column_stack([rows, weights]), rows.shape[1]
    copies = np.repeat(rows, weights, axis=0)
    assert_same_model(case.fit(weighted, weight_column=column), case.fit(copies))
    steps = {"init": case.fit(rows, 2), "max_iter": 3, "tol": 0}
    weighted = pd.DataFrame(weighted, columns=[*steps["init"].columns, "w"])
    ours = shardfuse.fit(weighted, weight_column="w", **steps)
    assert_same_model(ours, shardfuse.fit(copies, **steps))
    assert ours.rows == len(copies)


def test_a_round_is_one_central_step_by_either_way(case):
    shards = [case.clusters(seed, size) for seed, size in enumerate((90, 300, 600))]
    start = case.fit(shards[0], 2)
    step = {"init": start, "max_iter": 1, "min_rows": 0}
    central = shardfuse.fit(np.concatenate(shards), **step)
    assert_same_model(shardfuse.refine(start, shards, rounds=1), central)
    sent = [shardfuse.fit(rows, **step) for rows in shards]
    assert_same_model(shardfuse.combine(sent, "pooled"), central)
    tree = [shardfuse.combine(sent[:2], "pooled"), sent[2]]
    assert_same_model(shardfuse.combine(tree, "pooled"), central)


def test_columns_are_aligned_by_name(case):
    first, second = case.rows(5, 200), case.rows(6, 100, 2.0)
    names = list("abcdefgh")[: first.shape[1]]
    frames = [pd.DataFrame(rows, columns=names) for rows in (first, second)]
    turned = frames[1][[*names[1:], names[0]]].rename(columns=lambda name: f" {name.upper()}")
    combined = shardfuse.combine([case.fit(rows, min_rows=0) for rows in (frames[0], turned)])
    both = pd.concat(frames)
    np.testing.assert_allclose(
        combined.logpdf(both), case.fit(both, min_rows=0).logpdf(both), atol=1e-8
    )


def test_gaps_and_an_empty_column_do_not_spoil_a_combination(case):
    shards, test = [case.clusters(seed, 900) for seed in range(3)], case.clusters(9, 3000)
    clean = case.fit(np.concatenate(shards), 2).logpdf(test).mean()
    if case.spec not in ("dirichlet", "multinomial"):  # there it would hide the whole shard
        shards[0][:, 0] = np.nan
    shards[1][np.random.default_rng(0).random(shards[1].shape) < 0.1] = np.nan
    models = [case.fit(rows, 2) for rows in shards]
    assert np.isfinite(models[0].logpdf(test)).all()
    assert shardfuse.combine(models).logpdf(test).mean() > clean - 0.03
    assert shardfuse.combine(models, "matched").logpdf(test).mean() > clean - 0.1


def test_von_mises_with_a_period_integrates_to_one():
    degrees = np.degrees(np.random.default_rng(0).vonmises(-0.2, 3, 500)) % 360
    model = shardfuse.fit(degrees, "vonmises:period=360")
    grid = np.linspace(0, 360, 721)
    assert integrate.trapezoid(np.exp(model.logpdf(grid)), grid) == pytest.approx(1)
    assert model.parameters["direction"][0, 0] == pytest.approx(stats.circmean(degrees, 360))


def test_many_labels_take_the_sparse_path_to_the_same_answer():
    rng = np.random.default_rng(0)
    side = rng.integers(2, size=4000)
    frame = pd.DataFrame({"x": rng.normal(size=4000) + 20 * side})
    frame["id"] = [f"n{i}" for i in rng.integers(60, size=4000) + 40 * side]
    frame.loc[::7, "id"] = None
    model = shardfuse.fit(frame, "gaussian", 2, families={"id": "categorical"})
    right = int(model.parameters["0.mean"].argmax())
    shares = frame.id[side == 1].value_counts(normalize=True)
    shares = shares.reindex(model.family.labels["id"], fill_value=0)
    np.testing.assert_allclose(model.parameters["1.probability"][right], shares, atol=1e-6)
    alone = shardfuse.fit(frame[["id"]], "categorical")
    assert alone.logpdf(frame[1:2])[0] == pytest.approx(
        np.log(np.mean(frame.id.dropna() == frame.id[1]))
    )


def test_a_product_is_its_factors_side_by_side():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": rng.normal(size=300), "n": rng.poisson(3, 300), "b": rng.normal(size=300)}
    ).assign(label=rng.choice(["x", "y"], 300), t=rng.gamma(2, size=300))
    families = {"n": "poisson", "label": "categorical", "t": "gamma"}
    model = shardfuse.fit(frame, "gaussian", families=families)
    parts = [shardfuse.fit(frame[[name]], family) for name, family in families.items()]
    parts.append(shardfuse.fit(frame[["a", "b"]], "gaussian"))
    np.testing.assert_allclose(model.logpdf(frame), sum(part.logpdf(frame) for part in parts))


def test_no_row_is_impossible_because_one_component_missed_a_value():
    frame = pd.DataFrame({"kind": ["a", "b"] * 50, "n": [0, 9] * 50, "flag": [1, 0] * 50})
    families = {"kind": "categorical", "n": "poisson", "flag": "bernoulli"}
    model = shardfuse.fit(frame, "gaussian", 2, families=families)
    crossed = pd.DataFrame({"kind": ["a", "b"], "n": [9, 0], "flag": [0, 1]})
    assert np.isfinite(model.logpdf(crossed)).all()
