"""The profile holds nothing that rests on too few rows, and nothing that a reader must trust."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import shardfuse
from shardfuse import fit
from shardfuse.io.models.files import model_bytes

pytestmark = pytest.mark.filterwarnings("ignore::shardfuse.ShardfuseWarning")


def people(count=300):
    rng = np.random.default_rng(0)
    pay = rng.lognormal(10, 0.5, count)
    columns = {"pay": pay, "age": np.log(pay) * 4 + rng.normal(size=count)}
    return pd.DataFrame(columns | {"ward": rng.choice(["a", "b"], count), "who": np.arange(count)})


def profile_of(rows, **options):
    settings = {"families": {"ward": "categorical"}, "exclude": "who"} | options
    return json.loads(model_bytes(fit(rows, "gaussian", **settings))).get("profile")


def test_the_statistics_match_scipy():
    rows = people()
    [outline] = profile_of(rows)["outlines"]
    assert outline["level"][0] == pytest.approx(stats.trim_mean(rows.pay, 0.1), rel=1e-3)
    error = stats.mstats.trimmed_stde(rows.pay, (0.1, 0.1))
    assert outline["level_sd"][0] / np.sqrt(300) == pytest.approx(error, rel=0.05)
    assert outline["correlations"][0] == round(stats.spearmanr(rows.pay, rows.age).statistic, 3)
    assert outline["labels"] == {"ward": rows.ward.value_counts().to_dict()}


@pytest.mark.parametrize("count", [30, 300])
@pytest.mark.parametrize(("visits", "options"), [(1, {}), (12, {"id_column": "who"})])
def test_an_outline_is_the_same_however_extreme_one_person_is(count, visits, options):
    def outline(pay):
        person = pd.DataFrame([{"pay": pay, "age": 99, "ward": "kuru", "who": -1}] * visits)
        rows = pd.concat([people(count), person]).assign(
            **{c: np.tile(0, count + visits) for c in "uvw"}
        )
        return profile_of(rows, families={"ward": "categorical"}, **options)["outlines"]

    assert outline(1e6) == outline(7e8)
    assert "kuru" not in json.dumps(outline(1e6))


def test_a_heavy_row_counts_as_one():
    rows = people().assign(w=1.5)
    rows.loc[0, ["pay", "ward", "w"]] = 987654, "kuru", 30
    text = json.dumps(profile_of(rows, weight_column="w"))
    assert "kuru" not in text
    assert "98765" not in text


def test_a_higher_threshold_widens_every_group():
    profile = profile_of(people(), min_rows=20)
    assert "high" not in profile["outlines"][0]  # the rows beyond it would be twelve
    assert 20 / np.e / 301 < profile["scores"]["shares"][0] < 10 / 300


def test_the_order_of_rows_does_not_matter():
    rows = people(20_000)
    first, second = profile_of(rows), profile_of(rows.sample(frac=1, random_state=0))
    assert first["outlines"] == second["outlines"]
    assert first["scores"]["held_out"] == pytest.approx(second["scores"]["held_out"], abs=2e-4)


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        ("outlines", "missing", [2, 0, 0]),
        ("outlines", "level", [1, 2]),
        ("outlines", "spread", [-1, "x", None]),
        ("outlines", "pairs", [1, 2, 9]),
        ("outlines", "labels", {"ward": {"a": 301}}),
        ("outlines", "sampled", 0),
        ("scores", "shares", [0.5, 0.1]),
        ("scores", "held_out", [0]),
        ("scores", "shards", 0),
    ],
)
def test_a_damaged_profile_is_refused_by_name(tmp_path, part, key, value):
    document = json.loads(
        model_bytes(fit(people(), families={"ward": "categorical"}, components=1))
    )
    entry = document["profile"][part]
    (entry[0] if part == "outlines" else entry)[key] = value
    (tmp_path / "m.json").write_text(json.dumps(document))
    with pytest.raises(shardfuse.ShardfuseError, match=f"in 'profile', .*'{key}'"):
        shardfuse.load(tmp_path / "m.json")
