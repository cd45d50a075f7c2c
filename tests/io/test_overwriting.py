"""An output replaces only an earlier version of itself."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shardfuse
from shardfuse.io.overwriting import guard_picture, guard_table

SHARDS = ["a.csv", "b.csv", "c.csv"]


def frame(seed):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(60, 2)), columns=["x", "y"])


def fit(rows, **settings):
    return shardfuse.fit(rows, "gaussian", **settings)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(SHARDS):
        frame(seed).to_csv(name, index=False)
        fit(name).save(f"{name[0]}.json")
    shardfuse.combine(["a.json", "b.json"], output="history.model", update=True)
    shardfuse.combine(["a.json", "b.json", "c.json"], output="all.model")
    frame(5).to_parquet("rows.parquet"), np.save("rows.npy", frame(6))
    frame(7).to_json("lines.json", orient="records", lines=True)
    frame(8).to_json("records.json", orient="records")
    Path("rows.csv.gz").write_bytes(gzip.compress(b"x,y\n1,2\n", mtime=0))
    Path("both.json").write_bytes(Path("a.json").read_bytes() + Path("b.json").read_bytes())
    Path("link.json").symlink_to("history.model")


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


def assert_refused(write, path):
    before = contents()
    with pytest.raises(shardfuse.ShardfuseError, match=f"^{path} .*choose another output"):
        write(path)
    assert contents() == before


def test_no_model_replaces_a_history_a_table_or_another_shards_model():
    tables = ["a.csv", "rows.parquet", "rows.npy", "rows.csv.gz", "lines.json", "records.json"]
    combined = shardfuse.combine(["b.json", "c.json"])
    for path in ["history.model", "link.json", "both.json", "a.json", *tables]:
        for model in (fit("c.csv"), fit(frame(9)), combined):
            assert_refused(model.save, path)
        assert_refused(lambda to: shardfuse.combine(["a.json", "b.json"], output=to), path)
    assert_refused(fit("a.csv").save, "all.model")


def test_a_history_is_not_rolled_back():
    earlier = shardfuse.load("history.model")
    earlier.save("history.model")
    shardfuse.combine("c.json", output="history.model", update=True)
    assert_refused(earlier.save, "history.model")


def test_combine_keeps_an_input_without_a_name():
    fit(frame(10)).save("piped0.json"), fit(frame(11)).save("piped1.json")
    inputs = ["piped0.json", "piped1.json"]
    assert_refused(lambda path: shardfuse.combine(inputs, output=path), "piped0.json")


def test_reruns_replace_their_own_output():
    frame(12)[:50].to_csv("a.csv", index=False)
    fit("a.csv").save("a.json")
    assert shardfuse.load("a.json").rows == 50
    fit("b.csv", name="renamed.csv").save("b.json")
    shardfuse.combine(["a.json", "c.json"], output="all.model")
    assert shardfuse.load("all.model").rows == 110
    Path("scratch.json").touch()
    arrays = [fit(frame(13)), fit(frame(14))]
    for model in (*arrays, shardfuse.combine(arrays), arrays[0]):
        model.save("scratch.json")
        assert shardfuse.load("scratch.json").shards == model.shards


def test_a_damaged_model_is_replaced_unless_it_is_a_history():
    for name in ("a.json", "history.model"):
        Path(name).write_bytes(Path(name).read_bytes()[:-20])
    fit("a.csv").save("a.json")
    assert shardfuse.load("a.json").rows == 60
    assert_refused(fit("a.csv").save, "history.model")


def test_refine_does_not_shrink_a_model_in_place(cli):
    assert_refused(shardfuse.refine("all.model", SHARDS[:2]).save, "all.model")
    cli("refine", "all.model", *SHARDS, "-o", "all.model")
    cli("refine", "history.model", *SHARDS[:2], "-o", "all.model")  # a rerun on its own output
    before = contents()
    error = cli("refine", "all.model", "a.csv", "c.csv", "-o", "all.model", status=1).stderr
    assert "holds 2 shard(s)" in error
    assert contents() == before


def test_tables_and_pictures_replace_only_their_like():
    for path in ("history.model", "a.json", "both.json", "a.csv", "rows.parquet", "rows.npy"):
        assert_refused(lambda to: guard_table(to, ["loglik"], among_others=True), path)
        assert_refused(lambda to: guard_table(to, ["x", "y", "z"]), path)
        assert_refused(guard_picture, path)


@pytest.mark.parametrize(
    ("line", "rerun", "protected"),
    [
        ("score all.model c.csv --keep x -o", "scores.csv.gz", "a.csv"),
        ("sample all.model -n 5 -o", "drawn.jsonl", "a.csv"),
    ],
)
def test_commands_rerun_and_refuse(cli, line, rerun, protected):
    cli(*line.split(), rerun), cli(*line.split(), rerun)
    before = contents()
    assert "choose another output" in cli(*line.split(), protected, status=1).stderr
    assert contents() == before


def test_split_replaces_only_its_own_shards(cli):
    line = ["split", "a.csv", "--shards", 2, "-o", "parts"]
    cli(*line), cli(*line)
    Path("parts/shard1.csv").write_text(other := "name,age\nA,1\nB,2\n")
    assert "other columns" in cli(*line, status=1).stderr
    assert Path("parts/shard1.csv").read_text() == other


def test_two_shards_with_one_stem(cli):
    Path("a.csv").rename("site.north"), Path("b.csv").rename("site.south")
    cli("fit", "site.north", "-k", 1)
    assert "shard 'site.north'" in cli("fit", "site.south", "-k", 1, status=1).stderr
    assert shardfuse.load("site.json").shards[0].name == "site.north"
