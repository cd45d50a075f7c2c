import gzip
import json
import os
from pathlib import Path

import numpy as np
import pytest

import shardfuse
from shardfuse.parallel import processes as local


def test_default_names_and_exact_values(cli, shard, tmp_path):
    rows = shard("site/a.csv")
    (tmp_path / "site/b.v2.csv.gz").write_bytes(
        gzip.compress((tmp_path / "site/a.csv").read_bytes())
    )
    cli("fit", "site/a.csv", "site/b.v2.csv.gz", "--family", "gaussian")
    for name in ("a.json", "b.v2.json"):
        parameters = json.loads((tmp_path / "site" / name).read_text())["parameters"]
        np.testing.assert_allclose(parameters["mean"], [rows.mean(0)])
        np.testing.assert_allclose(parameters["covariance"], [np.cov(rows.T, bias=True)])


def test_options_reach_the_fit(cli):
    table = "made today\nid;n;angle;v;w\n1;1;350;0,5;1\n2;2;10;1,5;1\n3;6;0;2,5;2\n4;NA;90;9;1\n"
    line = (
        "fit - --skip-rows 1 --delimiter ; --decimal , --header --exclude id --weight-column w "
        "--missing drop --as n=poisson --as angle=vonmises:period=360 -k 1 --covariance diag "
        "--min-rows 0"
    )
    run = cli(*line.split(), stdin=table)
    model = json.loads(run.stdout)
    assert (model["columns"], model["rows"]) == (["n", "angle", "v"], 4)
    assert "period=360" in run.stdout
    assert "[[3.75]]" in run.stdout
    assert "dropped 1 row" in run.stderr


def test_init_and_detail(cli, fitted, shard, tmp_path):
    fitted("start", 0, 2), shard("a.npy", 1)
    cli("fit", "a.npy", "--init", "start.json", "--max-iter", 3, "--tol", 0, "-o", "out.model")
    assert shardfuse.load(tmp_path / "out.model").record.iterations == 3
    shard("wide.npy", 2, 3000)
    cli("fit", "wide.npy", "-k", 2, "--no-detail")
    assert shardfuse.load(tmp_path / "wide.json").detail is None


def test_outputs_do_not_depend_on_company_or_order(cli, shard, tmp_path):
    shard("a.npy", 0), shard("b.npy", 1)
    cli("fit", "a.npy", "-o", "one/")
    cli("fit", "b.npy", "-o", "one", "--jobs", 1)
    cli("fit", "b.npy", "a.npy", "-o", "deep/both")
    alone = [(tmp_path / "one" / name).read_text() for name in ("a.json", "b.json")]
    assert [(tmp_path / "deep/both" / name).read_text() for name in ("a.json", "b.json")] == alone
    assert cli("fit", "b.npy", "a.npy", "-o", "-").stdout == "".join(alone)


def test_one_bad_shard_does_not_stop_the_others(cli, shard, tmp_path):
    shard("b.csv", 0), shard("c.csv", 1), shard("d.csv", 2)
    (tmp_path / "a.csv").write_text("x,y\n1,2\n3,4\n5,oops\n6,7\n")
    (tmp_path / "c.json").write_text('{"mine": 1}')
    errors = cli("fit", "a.csv", "b.csv", "c.csv", "d.csv", status=1).stderr.splitlines()
    assert len(errors) == 2
    assert "c.json exists and is not a shardfuse model" in errors[0]
    assert all(part in errors[1] for part in ("a.csv", "line 4", "'y'", "oops"))
    assert (tmp_path / "c.json").read_text() == '{"mine": 1}'
    assert sorted(path.name for path in tmp_path.glob("*.json")) == ["b.json", "c.json", "d.json"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("fit a.csv a.npy", "both be written to a.json"),
        ("fit a.csv sub/a.csv -o out", "both be written to out/a.json"),
        ("fit a.csv -o link", "also an input"),
        ("fit a.csv m.npy -o m.json", "must name a folder"),
        ("fit absent.csv -o out/", "cannot read absent.csv"),
        ("fit dead/*.csv", "cannot read dead/*.csv"),
        ("fit sub", "name the tables in it"),
        ("refine m.json m.npy -o ./m.npy", "also an input"),
    ],
)
def test_refusals_change_nothing(cli, shard, fitted, tmp_path, line, said):
    def everything():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    shard("a.csv"), shard("a.npy"), shard("sub/a.csv"), fitted("m")
    (tmp_path / "link").symlink_to("a.csv")
    before = everything()
    assert said in cli(*line.split(), status=1).stderr
    assert everything() == before


def test_processes_start_only_when_they_pay():
    assert local.processes_pay(left=1000, cores=2, wall=0.02, busy=0.02, timed=1)
    assert not local.processes_pay(left=8, cores=2, wall=0.02, busy=0.02, timed=1)
    assert not local.processes_pay(left=1000, cores=1, wall=0.02, busy=0.02, timed=1)
    assert not local.processes_pay(left=100, cores=2, wall=5, busy=10, timed=1)  # threads suffice


def test_processes_give_the_same_bytes_and_relay_messages(shard, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "processes_pay", lambda *_: True)
    monkeypatch.chdir(tmp_path)
    names = [f"{seed}.csv" for seed in range(6)]
    for seed, name in enumerate(names):
        shard(name, seed)
    for name, model in zip(names, shardfuse.fit_many(names, jobs=2), strict=True):
        model.save(f"{name}.together"), shardfuse.fit(name).save(f"{name}.alone")
        assert Path(f"{name}.together").read_bytes() == Path(f"{name}.alone").read_bytes()
    (tmp_path / "4.csv").write_text("x,note\n1,a\n2,b\n4,c\n1,a\n2,b\n4,c\n")
    (tmp_path / "5.csv").write_text("x\n1\n")
    with (
        pytest.warns(shardfuse.ShardfuseWarning, match=r"4\.csv: left out"),
        pytest.raises(shardfuse.ShardfuseError, match=r"5\.csv: 1 row"),
    ):
        shardfuse.fit_many(names, jobs=2)


def test_split_then_refine_equals_a_central_fit(cli, shard, fitted, tmp_path):
    rows = shard("all.npy", 5, 300)
    fitted("start", 0, 2)
    cli("split", "all.npy", "--shards", 3, "-o", "parts")
    parts = [f"parts/{name}" for name in sorted(os.listdir(tmp_path / "parts"))]  # noqa: PTH208
    cli("refine", "start.json", *parts, "--rounds", 2)
    refined = shardfuse.load(tmp_path / "refined.model")
    central = shardfuse.fit(rows, init=tmp_path / "start.json", max_iter=2, tol=0)
    assert len(refined.shards) == 3
    np.testing.assert_allclose(refined.logpdf(rows), central.logpdf(rows), rtol=1e-9)
    backwards = cli("refine", "start.json", *parts[::-1], "--rounds", 2, "-o", "-").stdout
    assert backwards == (tmp_path / "refined.model").read_text()
