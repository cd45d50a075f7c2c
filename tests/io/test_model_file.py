"""Model files that people wrote, edited or damaged, and ones that an earlier release wrote."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from family_table import blobs
from hypothesis import given, settings
from hypothesis import strategies as st

import shardfuse
from shardfuse import ShardfuseError, ShardfuseWarning
from shardfuse.families.registry import FAMILIES
from shardfuse.io.models.files import model_bytes

STORED = Path(__file__).parent / "format_v1"
PLAIN = {"mean": [[0, 0], [3, 1]], "covariance": [[[1, 0], [0, 1]], [[2, 0.5], [0.5, 1]]]}


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"weights": [-0.25, 1.25]}, "weights"),
        ({"weights": [0.25, 0.25]}, "weights"),
        ({"parameters": PLAIN | {"covariance": [[[1, 0.5], [0, 1]]] * 2}}, "covariance"),
        ({"parameters": PLAIN | {"covariance": [[[1, 2], [2, 1]]] * 2}}, "covariance"),
        ({"parameters": PLAIN | {"mean": [[0, np.nan], [3, 1]]}}, "mean"),
        ({"parameters": PLAIN | {"mean": [0, 0]}}, "mean"),
        ({"parameters": PLAIN | {"mean": [[0], [3, 1]]}}, "mean"),
        ({"parameters": PLAIN | {"mean": [["0", 0], [3, 1]]}}, "mean"),
        ({"version": 999}, "version"),
        ({"rows": 0}, "rows"),
        ({"family": "cauchy"}, "family"),
        ({"columns": ["x", "X"]}, "columns"),
    ],
)
def test_a_bad_key_is_named(written, change, key):
    with pytest.raises(ShardfuseError, match=f"json: .*'{key}'"):
        written(**{"parameters": PLAIN, "weights": [0.25, 0.75], "columns": "xy", **change})


def test_hand_written_labels_keep_their_order(written):
    labels = {"x": ["b", "a"]}
    model = written({"probability": [[0.9, 0.1]]}, family="categorical", labels=labels)
    combined = shardfuse.combine(
        [model, shardfuse.fit(pd.DataFrame({"x": ["a"] * 100}), "categorical")]
    )
    np.testing.assert_allclose(np.exp(combined.logpdf(np.array(["a", "b"]))), [0.55, 0.45])


def test_edited_parameters_win_over_stale_statistics(tmp_path):
    document = json.loads(model_bytes(shardfuse.fit([1.0, 2, 3] * 2, "gaussian")))
    document["parameters"]["mean"] = [[12]]
    (tmp_path / "edited.json").write_text(json.dumps(document, indent=2), encoding="utf-16")
    with pytest.warns(ShardfuseWarning, match="edited"):
        combined = shardfuse.combine(
            [tmp_path / "edited.json", shardfuse.fit([3.0, 4, 5] * 2, "gaussian")]
        )
    assert combined.parameters["mean"].item() == pytest.approx(8)


@pytest.mark.parametrize("content", [b"", b"x,y\n1,2\n", b'{"format": "sha', b'{"a":' * 10**5])
def test_other_files_are_refused(content, tmp_path):
    (tmp_path / "m.json").write_bytes(content)
    with pytest.raises(ShardfuseError, match=r"m\.json: "):
        shardfuse.load(tmp_path / "m.json")


@pytest.mark.filterwarnings("ignore::shardfuse.ShardfuseWarning")
@settings(max_examples=300)
@given(
    path=st.sampled_from(sorted(STORED.glob("*.json"))),
    route=st.lists(st.integers(0, 99), min_size=1, max_size=7),
    value=st.sampled_from([None, True, "x", -1, 0, 1e308, 1e-320, 10**30, np.nan, [], {}, [[1]]]),
)
def test_a_damaged_file_is_refused_or_works(path, route, value, tmp_path):
    node = document = json.loads(path.read_text())
    for step in route:
        if isinstance(node, dict | list) and node:
            parent, key = (
                node,
                (list(node) if isinstance(node, dict) else range(len(node)))[step % len(node)],
            )
            node = parent[key]
    parent[key] = value
    (tmp_path / "m.json").write_text(json.dumps(document))
    whole = shardfuse.load(path)
    try:
        model = shardfuse.load(tmp_path / "m.json")
        densities = shardfuse.combine([model], components=1).logpdf(whole.sample(5))
    except ShardfuseError:
        return
    assert not np.isnan(densities).any()


@pytest.mark.parametrize("path", sorted(STORED.glob("*.json")), ids=lambda path: path.stem)
def test_version_one_files_keep_opening(path):
    """These files are never regenerated. Each has rows and their log-densities beside it."""
    model, expected = shardfuse.load(path), pd.read_csv(path.with_suffix(".csv"))
    np.testing.assert_allclose(model.logpdf(path.with_suffix(".csv")), expected.loglik, atol=1e-8)
    assert json.loads(model_bytes(model)) == json.loads(path.read_text()) | {"version": 2}


@pytest.mark.filterwarnings("ignore::shardfuse.ShardfuseWarning")
@pytest.mark.parametrize("path", sorted(STORED.glob("*.json")), ids=lambda path: path.stem)
def test_version_one_files_take_updates(path, tmp_path):
    old, history = shardfuse.load(path), tmp_path / "history.model"
    history.write_bytes(path.read_bytes())
    rows = pd.DataFrame(old.sample(400), columns=old.columns).infer_objects()
    new = shardfuse.fit(rows, init=old, name="tonight")
    shardfuse.combine([new], output=history, update=True)
    updated = shardfuse.load(history)
    assert json.loads(history.read_text())["version"] == 2
    assert updated.rows == pytest.approx(old.rows + new.rows)
    assert set(updated.shards) == {*old.shards, *new.shards}
    assert updated.disclosure.unchecked_shards == len(old.shards)
    assert updated.logpdf(rows).mean() > old.logpdf(rows).mean() - 0.1


def test_unknown_keys_are_ignored_and_the_disclosure_record_is_checked(written):
    known = {"parameters": PLAIN, "weights": [0.25, 0.75], "columns": "xy", "version": 2}
    model = written(**known, later=[1], record={"later": 1}, disclosure={"min_rows": 7, "later": 1})
    assert model.disclosure.min_rows == 7
    for key, value in {"min_rows": -1, "smallest_group": "x", "pooled_columns": [1]}.items():
        with pytest.raises(ShardfuseError, match=f"'{key}'"):
            written(**known, disclosure={"min_rows": 5, key: value})


def test_every_family_has_a_stored_file():
    assert {path.stem for path in STORED.glob("*.json")} >= set(FAMILIES) - {"auto"}


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_give_their_column_names(frame):
    x, y, z = blobs(0, 200).T
    model = shardfuse.fit(frame({"x": x, "y": y}), components=2)
    assert model.columns == ("x", "y")
    expected = model.logpdf(np.column_stack([x, y]))
    np.testing.assert_allclose(model.logpdf(frame({"z": z, "Y": y, "x": x})), expected)
    assert list(model.to_sklearn().feature_names_in_) == ["x", "y"]
    assert shardfuse.from_sklearn(model.to_sklearn(), 200).columns == ("x", "y")
