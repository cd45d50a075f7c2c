"""Labels under the threshold lose their names, and an unlisted label stays possible."""

import json

import numpy as np
import pandas as pd
import pytest

from shardfuse import ShardfuseWarning, combine, compare, describe, evaluate, fit, refine
from shardfuse.io.models.files import model_bytes


def causes(**counts):
    return pd.DataFrame({"cause": np.repeat(list(counts), list(counts.values()))})


def chances(model, *labels):
    return np.exp(model.logpdf(pd.DataFrame({"cause": labels})))


ROWS = causes(heart=60, stroke=31, falls=5, kuru=1, rabies=3)


@pytest.mark.parametrize(
    ("min_rows", "named"), [(5, ["falls", "heart", "stroke"]), (50, ["heart"])]
)
def test_rare_labels_are_pooled_and_the_others_stay_exact(min_rows, named):
    model = fit(ROWS, "categorical", min_rows=min_rows)
    assert json.loads(model_bytes(model))["labels"] == {"cause": [*named, ""]}
    np.testing.assert_allclose(chances(model, *named), ROWS.cause.value_counts()[named] / 100)
    np.testing.assert_allclose(chances(model, "kuru", "plague"), 1 / 100)
    assert model.record.loglik == pytest.approx(model.logpdf(ROWS).mean())
    assert set(model.sample(2000)[:, 0]) == set(named)
    facts = describe(model)["disclosure"]
    assert facts["pooled_labels"] == ["cause"]
    assert facts["rarest_label"] == pytest.approx(5 if min_rows == 5 else 60)


def test_a_column_of_only_rare_labels_names_and_invents_none():
    model = fit(causes(**{f"name{i}": 1 for i in range(20)}), "categorical")
    assert b"name1" not in model_bytes(model)
    assert model.sample(3).tolist() == [[None]] * 3
    np.testing.assert_allclose(chances(combine([model, fit(ROWS, "categorical")]), "heart"), 0.5)


def test_a_new_label_is_unlikely_and_eval_names_it(cli, tmp_path):
    model, new = fit(causes(heart=60, stroke=40), "categorical"), causes(heart=5, plague=2)
    assert 0 < chances(model, "plague")[0] < 1e-5
    with pytest.warns(ShardfuseWarning, match="'plague' in column 'cause'"):
        [result] = evaluate(model, new)
    assert (result.unlisted, result.impossible) == (2, 0)
    assert result.unlisted_labels == {"cause": {"plague": 2}}
    assert result.loglik == pytest.approx(np.log(chances(model, *new.cause)).mean())
    fit(ROWS, "categorical").save(tmp_path / "m.json")
    run = cli("eval", "m.json", "-", stdin=new.to_csv(index=False))
    assert "unlisted in 'cause': 'plague'" in run.stdout
    assert not run.stderr


def test_labels_count_by_weight_and_by_person():
    rng = np.random.default_rng(0)
    rows = causes(heart=200, kuru=8).assign(x=rng.normal(size=208), w=1.5, who=np.arange(208))
    rows.loc[200, "w"], rows.loc[200:, "who"] = 25, [900, 901] * 4
    settings = {"families": {"cause": "categorical"}, "columns": ["cause", "x"]}
    assert b"kuru" in model_bytes(fit(rows, "gaussian", **settings))
    for counting in ({"weight_column": "w"}, {"id_column": "who"}):
        assert b"kuru" not in model_bytes(fit(rows, "gaussian", **settings, **counting))


def test_a_tally_counts_its_weights_as_rows():
    tally = ROWS.cause.value_counts().reset_index()
    model = fit(tally, "categorical", weight_column="count")
    np.testing.assert_allclose(chances(model, "heart", "falls", "kuru"), [0.6, 0.05, 0.01])


def test_a_step_does_not_tell_a_rare_label_from_an_absent_one():
    start = fit(causes(heart=9, kuru=9, rabies=9), "categorical")
    step = fit(causes(heart=30, kuru=1), init=start, max_iter=1)
    assert step.family.labels == {"cause": ("heart", "")}


def test_refine_counts_a_label_over_all_shards():
    shards = [causes(heart=20, falls=3, kuru=1), causes(heart=30, falls=3, stroke=9)]
    model = refine(fit(shards[0], "categorical"), shards, 1)
    central = fit(pd.concat(shards), "categorical")
    assert (
        model.family.labels == central.family.labels == {"cause": ("falls", "heart", "stroke", "")}
    )
    np.testing.assert_allclose(model.parameters["probability"], central.parameters["probability"])


@pytest.mark.filterwarnings("ignore::shardfuse.ShardfuseWarning")
def test_a_label_column_that_is_empty_in_one_shard():
    rng = np.random.default_rng(0)
    full = causes(heart=60, stroke=40).assign(x=rng.normal(size=100))
    empty = full.assign(cause=None, x=rng.normal(size=100))
    settings = {"families": {"cause": "categorical"}}
    model = combine([fit(rows, "gaussian", **settings) for rows in (full, empty)], "bootstrap")
    assert model.family.labels == {"cause": ("heart", "stroke")}
    np.testing.assert_allclose(model.parameters["0.probability"], [[0.6, 0.4]], atol=0.06)
    trials = compare([full, empty], full, "gaussian", **settings)
    assert np.isfinite([trial.test for trial in trials]).all()


@pytest.mark.filterwarnings("ignore::shardfuse.ShardfuseWarning")
def test_a_label_of_a_suppressed_column_stays_possible():
    rng = np.random.default_rng(0)
    open_site = causes(heart=60).assign(x=rng.normal(size=60), who=np.arange(60))
    # One person has most of this site's labels, although six people have that label.
    shut_site = causes(falls=60).assign(x=rng.normal(size=60), who=np.maximum(np.arange(60), 19))
    shut_site.loc[25:, "cause"] = None
    settings = {"families": {"cause": "categorical"}, "id_column": "who"}
    models = [fit(rows, "gaussian", **settings) for rows in (open_site, shut_site)]
    assert models[1].unseen().tolist() == [True, False]
    assert np.isfinite(combine(models).logpdf(shut_site)).all()
