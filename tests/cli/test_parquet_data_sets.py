"""Fitting a Parquet data set or its parts leaves it readable, and eval knows it for a table."""

import json

import numpy as np
import pandas as pd
import pytest

import shardfuse
from shardfuse.cli.eval import _sort_out
from shardfuse.cli.outputs import plan_models


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("the working folder is no data set")
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 2)), columns=["x", "y"])
    rows["site"] = list("abc") * 30
    rows.to_parquet("events", partition_cols=["site"], basename_template="data_{i}.parquet")
    for name in ("table.parquet/one.parquet", "dask/part.0.parquet", "loose/north.parquet"):
        (tmp_path / name).parent.mkdir()
        rows[["x", "y"]].to_parquet(name)
    return rows


def test_parts_with_one_name(cli, tmp_path):
    parts = [f"events/site={site}/data_0.parquet" for site in "abc"]
    cli("fit", *parts, "-k", 1)
    assert len(pd.read_parquet("events")) == 90
    assert shardfuse.combine("events.models").rows == 90
    cli("fit", *parts, "-k", 1, "-o", "events/_models")
    assert len(pd.read_parquet("events")) == 90
    assert shardfuse.combine("events/_models").rows == 90


def test_a_whole_folder_is_fitted_and_evaluated(cli, frame):
    cli("fit", "events/", "-k", 1)
    assert [shard.name for shard in shardfuse.load("events.json").shards] == ["events"]
    frame.to_json("rows.jsonl", orient="records", lines=True)
    [result] = json.loads(cli("eval", "events.json", "events", "rows.jsonl", "--json").stdout)
    assert [(t["table"], t["rows"]) for t in result["tables"]] == [
        ("events", 90),
        ("rows.jsonl", 90),
    ]


@pytest.mark.parametrize(
    ("shard", "model"),
    [
        ("table.parquet/", "table.json"),
        ("events", "events.json"),
        ("events/site=a", "events.models/site=a.json"),
        ("events/site=a/data_0.parquet", "events.models/site=a.data_0.json"),
        ("table.parquet/one.parquet", "table.models/one.json"),
        ("dask/part.0.parquet", "dask.models/part.0.json"),
        ("loose/north.parquet", "loose/north.json"),
    ],
)
def test_default_names(tmp_path, shard, model):
    assert tmp_path / plan_models([shard], None)[1][shard] == tmp_path / model


@pytest.mark.parametrize("shard", ["events", "events/site=a/data_0.parquet"])
@pytest.mark.parametrize("output", ["events/models/", "events/site=b/m.json"])
def test_an_output_inside_the_data_set_is_refused(shard, output):
    with pytest.raises(shardfuse.ShardfuseError, match="unreadable"):
        plan_models([shard], output)


def test_eval_tells_tables_from_models(frame, tmp_path):
    model = shardfuse.fit("loose/north.parquet", "gaussian")
    for name in ("loose/north.json", "bare", "piped.jsonl"):
        model.save(name)
    (tmp_path / "damaged.json").write_text('{"form')
    for name, count in (("rows.jsonl", 1), ("rows.json", 5), ("export", 5)):
        frame[:count].to_json(name, orient="records", lines=True)
    models = ["loose", "bare", "piped.jsonl", "damaged.json"]
    tables = ["events", "table.parquet/", "rows.jsonl", "rows.json", "export"]
    assert _sort_out([*tables, *models]) == (models, tables)
