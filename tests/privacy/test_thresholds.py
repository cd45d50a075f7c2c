"""What --min-rows counts, and what becomes of shards, components and columns under it."""

import numpy as np
import pandas as pd
import pytest

import shardfuse
from shardfuse import ShardfuseError, ShardfuseWarning, combine, describe, fit, refine

quietly = pytest.mark.filterwarnings("ignore::shardfuse.ShardfuseWarning")


def clusters(rng, sizes, n_columns=2):
    centres = np.repeat(8.0 * np.arange(len(sizes)), sizes)
    return rng.normal(size=(sum(sizes), n_columns)) + centres[:, None]


@pytest.mark.parametrize("count", [3, 4])
def test_a_tiny_shard_is_refused(rng, count):
    rows, start = rng.normal(size=(count, 8)), fit(rng.normal(size=(50, 8)), "gaussian")
    for work in (fit, lambda x: fit(x, init=start), lambda x: refine(start, [x])):
        with pytest.raises(ShardfuseError, match="--min-rows 5"):
            work(rows)


def test_the_resolution_is_no_difference_between_people():
    salaries = [41250.0, 58300, 61775, 70013, 93127]
    visits = pd.DataFrame({"who": np.repeat(list("abcde"), 12), "salary": np.repeat(salaries, 12)})
    for model in (fit(salaries, "gaussian"), fit(visits, "gaussian", id_column="who")):
        assert np.log10(model.family.resolution[0]).is_integer()


def test_a_dominant_weight_is_refused(rng):
    rows = np.column_stack([rng.normal(size=(1000, 2)), np.r_[1e7, np.ones(999)]])
    start = fit(rows[:, :2], "gaussian")
    for work in (fit, lambda x, **more: refine(start, [x], **more)):
        with pytest.raises(ShardfuseError, match="by their weights the rows count as 1"):
            work(rows, weight_column=2)


def test_a_weight_that_dominates_one_column_hides_that_column(rng):
    rows = pd.DataFrame({"x": rng.normal(size=2000), "y": np.nan, "w": rng.uniform(50, 150, 2000)})
    rows.loc[:19, ["y", "w"]] = np.column_stack([rng.normal(size=20), np.full(20, 0.01)])
    rows.loc[0, ["y", "w"]] = 777.0, 5000.0
    with pytest.warns(ShardfuseWarning, match="'y' treated as empty"):
        model = fit(rows, "gaussian", weight_column="w")
    assert model.unseen().tolist() == [False, True]
    assert model.statistics.blocks[0].mean[0, 1] == 0
    assert model.record.loglik == pytest.approx(
        np.average(model.logpdf(rows.assign(y=np.nan)), weights=rows.w)
    )


def test_people_are_counted_and_not_visits(rng):
    def visits(counts):
        who = np.repeat(np.arange(len(counts)), counts)
        return pd.DataFrame({"who": who, "x": rng.normal(size=len(who))})

    with pytest.raises(ShardfuseError, match=r"4 person\(s\) are fewer"):
        fit(visits([30] * 4), id_column="who")
    with pytest.raises(ShardfuseError, match="one person has most"):
        fit(visits([100] + [1] * 9), id_column="who")
    model = fit(visits([9, 7, 5, 3, 1]), "gaussian", id_column="who")
    assert (model.columns, model.rows) == (("x",), 25)
    assert describe(model)["disclosure"]["fewest_people"] == 5
    with pytest.raises(ShardfuseError, match="cannot be modelled"):
        fit(visits([1] * 9), id_column="who", columns=["who", "x"])


@quietly
def test_no_component_is_a_few_people(rng):
    who = np.repeat(np.arange(40), 12)
    rows = pd.DataFrame(rng.normal(size=(40, 2))[who] + rng.normal(0, 0.02, (480, 2)))
    assert fit(rows, components=20).components == 20
    model = fit(rows.assign(who=who), components=20, id_column="who")
    assert model.components > 2
    assert model.statistics.weight.min() > 4.5 * 12  # five people, of whom a few are shared


@quietly
@pytest.mark.parametrize("family", ["gaussian", "gaussian:covariance=diag", "gamma"])
def test_a_column_that_is_rare_in_every_component_is_pooled(rng, family):
    rows = clusters(rng, [100] * 3, 3) + 10
    rows[np.arange(300) % 100 >= 3, 2] = np.nan
    start = fit(rows, family, 3, min_rows=0)
    for model in (fit(rows, family, 3), refine(start, [rows], 1), fit(rows, init=start)):
        centres, _ = model.family.describe(model.parameters)
        np.testing.assert_allclose(centres[:, 2], np.nanmean(rows[:, 2]), rtol=1e-6)
        if family != "gamma":
            np.testing.assert_allclose(
                model.statistics.blocks[0].variance[:, 2], np.nanvar(rows[:, 2])
            )
        assert sorted(model.family.observed(model.statistics)[:, 2]) == pytest.approx([0, 0, 9])
        assert describe(model)["disclosure"]["pooled_columns"] == ["2"]


def test_refine_hides_a_components_only_value(rng):
    rows = clusters(rng, [100, 100])
    start = fit(rows, components=2, covariance="diag")
    rows[101:, 1], rows[100, 1] = np.nan, 8.625
    model = refine(start, [rows])
    assert model.unknown().sum() == 1
    assert np.abs(model.statistics.blocks[0].mean[:, 1] - 8.625).min() > 5


@quietly
@pytest.mark.parametrize("missing", [0, 0.1])
def test_a_round_through_files_is_an_em_step_where_nothing_is_suppressed(rng, missing):
    shards = [clusters(rng, [60, 90]) for _ in range(3)]
    for rows in shards:
        rows[rng.random(len(rows)) < missing, 0] = np.nan
    start = fit(shards[0], components=2)
    pooled = combine([fit(rows, init=start, max_iter=1) for rows in shards], "pooled")
    for name, expected in refine(start, shards, 1).parameters.items():
        np.testing.assert_allclose(pooled.parameters[name], expected, rtol=1e-9)


@quietly
def test_a_round_keeps_what_one_site_had_too_little_of(rng):
    shards = [clusters(rng, sizes) for sizes in ([200, 200, 200], [200, 200, 2], [200, 200, 200])]
    shards[2][402:, 0] = np.nan
    start = fit(shards[0], components=3)
    steps = [fit(rows, init=start, max_iter=1) for rows in shards]
    assert [(step.components, step.unknown().sum()) for step in steps] == [(3, 0), (2, 0), (3, 1)]
    pooled, test = combine(steps, "pooled"), clusters(rng, [500] * 3)
    assert pooled.rows == sum(map(len, shards))
    assert pooled.logpdf(test).mean() > refine(start, shards, 1).logpdf(test).mean() - 0.1
    np.testing.assert_allclose(np.sort(pooled.parameters["mean"][:, 0]), [0, 8, 16], atol=0.3)


@quietly
def test_a_combined_model_has_no_component_under_its_inputs_threshold(rng):
    models = [fit(rng.standard_t(2, (150, 2)), components=4, min_rows=20) for _ in range(2)]
    for method in ("kl", "bootstrap"):
        facts = describe(combine(models, method, 12))["disclosure"]
        assert facts["min_rows"] == 20
        assert facts["smallest_group"] > 19.99


@pytest.mark.parametrize("name", ["id", "ID", "patient_id", "userId", "Record No", "subjectid"])
def test_an_identifier_is_left_out_by_its_name(rng, name):
    rows = pd.DataFrame({name: rng.integers(9, size=40)})
    rows[["paid", "grid", "lipid", "idle"]] = rng.normal(size=(40, 4))
    with pytest.warns(ShardfuseWarning, match=f"identifiers: '{name}';"):
        assert fit(rows, "gaussian").columns == ("paid", "grid", "lipid", "idle")
    assert name in fit(rows, "gaussian", columns=[name, "paid"]).columns
    assert name in fit(rows, "gaussian", families={name: "poisson"}).columns


def test_a_running_key_is_left_out_in_any_order_and_with_holes(rng, tmp_path):
    rows = pd.DataFrame(
        {
            "ticket": 7000 + rng.permutation(3000)[:300],
            "pay": np.sort(rng.choice(10**6, 300, replace=False)),
            "age": rng.integers(18, 90, 300),
        }
    )
    with pytest.warns(ShardfuseWarning, match="identifiers: 'ticket';"):
        model = fit(rows, "gaussian")
    np.testing.assert_allclose(model.parameters["mean"][0], rows[["pay", "age"]].mean())
    with pytest.warns(ShardfuseWarning, match="fitted on"):
        shardfuse.evaluate(model, test=rows)
    assert "ticket" in fit(rows, "gaussian", families={"ticket": "gamma"}).columns
    assert fit(rows[["ticket"]], "gaussian").columns == ("ticket",)
