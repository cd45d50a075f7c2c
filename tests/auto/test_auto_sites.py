"""Sites that agreed on nothing, the model file, and the other commands."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shardfuse
from shardfuse import ShardfuseError, ShardfuseWarning


def test_the_combined_model_beats_every_site_and_nears_the_central_fit(sites, combined, people):
    test = people(1, 2000)
    score = combined.logpdf(test).mean()
    assert score > max(site.logpdf(test).mean() for site in sites.values()) + 1
    assert score > shardfuse.fit(people(0, 3000), "auto").logpdf(test).mean() - 0.3


def test_sites_may_differ_in_columns_labels_resolution_and_coding():
    rng = np.random.default_rng(0)
    first = pd.DataFrame({"n": rng.integers(0, 4, 500), "kind": "a", "u": rng.normal(size=500)})
    second = pd.DataFrame(
        {"KIND": rng.choice(["b", "c"], 500), "n": rng.uniform(0, 30, 500).round(1)}
    )
    with pytest.warns(ShardfuseWarning, match="lacks count as missing.*'u'"):
        model = shardfuse.combine([shardfuse.fit(rows, "auto") for rows in (first, second)])
    drawn = model.sample(8000, frame="pandas").rename(columns=str.lower)
    of_first = drawn.kind == "a"
    assert (drawn.u.notna() == of_first).all() and of_first.mean() == pytest.approx(0.5, abs=0.03)
    assert set(drawn.n[of_first]) == {0, 1, 2, 3} and drawn.n.between(0, 31).all()
    assert drawn.n[~of_first].mean() == pytest.approx(second.n.mean(), abs=0.6)


def test_text_against_numbers_and_auto_against_gmm_are_refused():
    numbers = pd.DataFrame({"grade": np.arange(60) % 3, "x": np.linspace(0, 1, 60)})
    model = shardfuse.fit(numbers, "auto")
    with pytest.raises(ShardfuseError, match=r"'grade' holds text in .* and numbers in"):
        shardfuse.combine([model, shardfuse.fit(numbers.assign(grade=list("abc") * 20), "auto")])
    with pytest.raises(ShardfuseError, match="same --family"):
        shardfuse.combine([model, shardfuse.fit(numbers + 1, "gaussian")])


def test_a_column_that_is_empty_at_one_site_may_be_text_at_another(people):
    rows = people(0, 600)
    models = [shardfuse.fit(part, "auto") for part in (rows[:300].assign(sex=np.nan), rows[300:])]
    drawn = shardfuse.combine(models).sample(2000, frame="pandas")
    assert drawn.sex.isna().mean() == pytest.approx(0.5, abs=0.05)


def test_reducing_keeps_the_marginals(sites, combined):
    small = shardfuse.combine(list(sites.values()), components=6)
    before, after = (
        shardfuse.describe(m, overall=True)["overall"]["columns"] for m in (combined, small)
    )
    assert small.components == 6
    for name in ("age", "claim", "births"):
        assert after[name]["mean"] == pytest.approx(before[name]["mean"], rel=0.05)
        assert after[name]["missing"] == pytest.approx(before[name]["missing"], abs=1e-3)


def test_as_overrides_and_unusable_columns_are_named(people):
    rows = people(0, 300).assign(
        day=pd.date_range("2020-01-01", periods=10).repeat(30),
        note=[f"seen on round {i}" for i in range(300)],
        patient_id=[f"P{i // 10}" for i in range(300)],
        species_id=list("abc") * 100,
    )
    families = {"births": "poisson", "smoker": "categorical"}
    with pytest.warns(ShardfuseWarning) as caught:
        parts = [shardfuse.fit(rows[i::2], "auto", families=families) for i in (0, 1)]
    assert all(
        name in str([str(w.message) for w in caught]) for name in ("day", "note", "patient_id")
    )
    model = shardfuse.combine(parts)
    assert set(model.labels) == {"sex", "smoker", "species_id"} and len(model.columns) == 7
    assert shardfuse.describe(model)["families"]["births"] == "poisson"
    assert shardfuse.impute(model, rows).births.notna().all()


def test_the_file_gives_back_the_model_and_ignores_row_order(people, tmp_path):
    rows = people(0, 600)
    model = shardfuse.fit(rows, "auto", families={"pressure": "gamma"})
    model.save(tmp_path / "m.json")
    np.testing.assert_allclose(shardfuse.load(tmp_path / "m.json").logpdf(rows), model.logpdf(rows))
    assert model.record.loglik == pytest.approx(model.logpdf(rows).mean())
    assert (
        shardfuse.fit(rows[::-1], "auto", families={"pressure": "gamma"}).digest() == model.digest()
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d["codings"]["age"]["values"].reverse(), "coding of 'age'"),
        (lambda d: d["codings"]["claim"].update(bin_counts=[1]), "bin_counts"),
        (lambda d: d["codings"].pop("smoker"), "smoker"),
        (lambda d: d["labels"]["sex"].pop(), "pool"),
        (lambda d: d.pop("statistics"), "statistics"),
        (lambda d: d["statistics"]["moments"][0]["mean"][0].__setitem__(0, 7), "shares"),
        (lambda d: d["weights"].reverse(), "edit"),
    ],
)
def test_a_damaged_file_is_refused(combined, tmp_path, edit, message):
    combined.save(path := tmp_path / "m.json")
    edit(document := json.loads(path.read_text()))
    path.write_text(json.dumps(document))
    with pytest.raises(ShardfuseError, match=message):
        shardfuse.load(path)


def test_every_command_takes_these_models(people, tmp_path, cli):
    for i in range(3):
        rows = people(i, 300)
        rows.assign(age=rows.age + 25 * (i == 2)).to_csv(tmp_path / f"s{i}.csv", index=False)
    assert not cli("fit", "s0.csv", "s1.csv", "s2.csv", "--family", "auto", "-j", "1").stderr
    models, shards = ([tmp_path / f"s{i}.{kind}" for i in range(3)] for kind in ("json", "csv"))
    for path in models:
        history = shardfuse.combine([path], output=tmp_path / "all.model", update=True)
    assert history.rows == 900 and "auto" in cli("show", "all.model").stdout
    oddest = shardfuse.diff(models)[0]
    assert oddest.model.endswith("s2.json") and next(iter(oddest.columns)) == "age"
    refined = shardfuse.refine(history, shards, 3, jobs=1)
    before, after = shardfuse.evaluate([history, refined], shards, jobs=1)
    assert after.loglik > before.loglik
    trials = {t.method: t for t in shardfuse.compare(shards[:2], people(9, 500), "auto", jobs=1)}
    assert trials["kl"].test > trials["local"].test and "only by" in trials["linear"].note
    assert shardfuse.plot([*models, history], data=shards[0]).axes


@pytest.mark.parametrize("family", ["gmm", "gaussian:covariance=diag", "gamma"])
def test_other_families_combine_with_overlapping_columns(family):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        rng.normal(size=(2000, 1)) + rng.normal([10, 20, 30], 0.5, (2000, 3)), columns=list("abc")
    )
    first, second = (
        shardfuse.fit(rows[:1000][["a", "b"]], family),
        shardfuse.fit(rows[1000:][["c", "b"]], family),
    )
    with pytest.warns(ShardfuseWarning, match="lacks count as missing"):
        model = shardfuse.combine([first, second])
    for name, facts in shardfuse.describe(model, overall=True)["overall"]["columns"].items():
        assert facts["missing"] == pytest.approx(0 if name == "b" else 0.5, abs=0.01)
        assert facts["mean"] == pytest.approx(rows[name].mean(), abs=0.1)
        assert facts["std"] == pytest.approx(rows[name].std(), rel=0.1)
    with pytest.raises(ShardfuseError, match="no column in common"):
        shardfuse.combine([first, shardfuse.fit(rows[["c"]], family)])


def test_unnamed_columns_must_be_the_same():
    rows = np.random.default_rng(0).normal(size=(40, 3))
    with pytest.raises(ShardfuseError, match="no names to match"):
        shardfuse.combine([shardfuse.fit(rows[:20]), shardfuse.fit(rows[20:, :2])])


def test_a_constant_without_a_resolution_gets_that_of_its_digits():
    """Version 1 stored a resolution of 0 for a constant column."""
    models = [shardfuse.fit(np.c_[np.arange(20) % 7 + i, [2.5] * 20], "gaussian") for i in (0, 1)]
    old = [
        replace(m, family=replace(m.family, resolution=np.array([1.0, 0])), disclosure=None)
        for m in models
    ]
    assert shardfuse.combine(old).family.resolution.tolist() == [1, 0.1]


def test_the_default_points_to_auto_in_one_warning(people):
    rows = people(0, 200).drop(columns="births")
    for table in (rows, rows[["age", "claim"]], rows[["age", "smoker"]]):
        with pytest.warns(ShardfuseWarning, match="--family auto") as caught:
            shardfuse.fit(table)
        assert len(caught) == 1


def test_a_stored_file_keeps_its_scores():
    """Its parameters are implied, so the prior is part of the format and must never change."""
    stored = Path(__file__).parent / "stored"
    rows = pd.read_csv(stored / "scores.csv")
    np.testing.assert_allclose(shardfuse.load(stored / "auto.json").logpdf(rows), rows.loglik, 1e-6)
