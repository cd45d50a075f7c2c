"""`impute` and `sample --given`: what they change in a table, and what they leave alone."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

import shardfuse


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    tall = rng.random(600) < 0.5
    height = rng.normal(160 + 30 * tall, 4).round(1)
    return pd.DataFrame(
        {
            "note": [f"row {i}" for i in range(600)],
            "height": height,
            "mass": (height / 2 + rng.normal(size=600)).round().astype(int),
            "group": np.where(tall, "tall", "short"),
        }
    )


@pytest.fixture(scope="module")
def model(people):
    return shardfuse.fit(people, components=2, exclude="note", families={"group": "categorical"})


def test_only_missing_cells_change_in_a_text_file(model, tmp_path, cli):
    model.save(tmp_path / "m.json")
    lines = ["note;height;mass;group", "007;190,50;;tall", "b c;;80;short", ";160,0;80;"]
    (tmp_path / "new.csv").write_text("\n".join(lines) + "\n")
    out = cli("impute", "m.json", "new.csv").stdout.splitlines()
    for before, after in zip(lines, out, strict=True):
        assert all(a == b for a, b in zip(before.split(";"), after.split(";"), strict=True) if a)
    filled = pd.read_csv(io.StringIO("\n".join(out)), sep=";", decimal=",")
    assert filled.mass[0] == pytest.approx(95.25, abs=0.3)
    assert filled.height[1] == pytest.approx(160, abs=0.5)
    assert filled.group[2] == "short" and pd.isna(filled.note[2])


def test_a_frame_keeps_its_index_and_types(model, people):
    holes = people.astype({"mass": "Int16", "group": "category", "height": "float32"})[::-3].copy()
    holes.iloc[0, 1] = holes.iloc[1, 2] = holes.iloc[2, 3] = np.nan
    filled = shardfuse.impute(model, holes)
    assert not filled.isna().any(axis=None) and holes.isna().sum().sum() == 3
    pd.testing.assert_frame_equal(filled.mask(holes.isna()), holes)
    as_polars = shardfuse.impute(model, pl.from_pandas(holes))
    assert as_polars["mass"].dtype == pl.Int16 and as_polars["mass"][1] == filled.mass.iloc[1]


def test_an_array_comes_back_as_an_array(people):
    rows = people[["height", "mass"]].to_numpy(copy=True)
    plain = shardfuse.fit(rows, "gaussian")
    slope, intercept = np.polyfit(*rows.T, 1)
    rows[:5, 1] = np.nan
    expected = np.where(np.isnan(rows), intercept + slope * rows[:, :1], rows)
    np.testing.assert_allclose(shardfuse.impute(plain, rows), expected, rtol=1e-7)


def test_a_target_is_predicted_without_its_own_value(model, people):
    result = shardfuse.impute(model, people, target="MASS", level=0.8)
    assert result.mass.between(result.mass_low, result.mass_high).mean() == pytest.approx(
        0.8, abs=0.05
    )
    blind = shardfuse.impute(model, people.drop(columns="mass"), target="mass", level=0.8)
    pd.testing.assert_frame_equal(blind, result.drop(columns="mass"))
    labels = shardfuse.impute(model, people, target="group")
    assert (labels.group_predicted == people.group).all() and labels.group_probability.min() > 0.5


def test_a_column_that_the_table_lacks_counts_as_missing(model, people):
    holes = people.assign(height=np.nan)
    with pytest.warns(shardfuse.ShardfuseWarning, match="no column 'group'"):
        filled = shardfuse.impute(model, holes.drop(columns="group"))
    assert filled.height.equals(shardfuse.impute(model, holes.assign(group=None)).height)
    with pytest.raises(shardfuse.ShardfuseError, match="no column"):
        shardfuse.impute(model, people[["note"]])


def test_an_unlisted_label_is_kept_and_named(model, people):
    with pytest.warns(shardfuse.ShardfuseWarning, match=r"does not list.*'TALL'"):
        filled = shardfuse.impute(model, people.assign(group="TALL", height=np.nan))
    assert set(filled.group) == {"TALL"} and filled.height.corr(people.height) > 0.95


def test_draws_follow_the_seed(model, people):
    holes = people.assign(height=np.nan)
    first, again, other = (shardfuse.impute(model, holes, draw=True, seed=s) for s in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    assert (first.height - 2 * first.mass).std() == pytest.approx(2.1, abs=0.3)


def test_given_values_condition_the_draws(model, tmp_path, cli):
    model.save(tmp_path / "m.json")
    out = cli("sample", "m.json", "-n", "500", "--given", "group=tall,height=186").stdout
    rows = pd.read_csv(io.StringIO(out))
    assert set(rows.group) == {"tall"} and set(rows.height) == {186}
    assert rows.mass.mean() == pytest.approx(93, abs=0.3)


@pytest.mark.parametrize(
    ("given", "message"),
    [({"group": "giant"}, "does not list"), ({"height": "x"}, "a number"), ({"z": 1}, "model has")],
)
def test_bad_given_values_are_named(model, given, message):
    with pytest.raises(shardfuse.ShardfuseError, match=message):
        model.sample(1, given=given)
