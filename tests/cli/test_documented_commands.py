"""The shell blocks in the docs run as they are written."""

import gzip
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import shardfuse

ROOT = Path(__file__).parents[2]


def blocks(page, heading):
    section = (ROOT / page).read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    found = re.findall(r"^```sh\n(.*?)^```", section, re.DOTALL | re.MULTILINE)
    assert found, f"{page} has no sh block under {heading}"
    return found


@pytest.fixture
def bash(cli):
    def run(script, *flags, status=0):
        path = [cli.folder / "bin", Path(cli.program).parent, os.environ["PATH"]]
        done = subprocess.run(
            ["bash", *flags, "-c", script],
            cwd=cli.folder,
            env=os.environ | {"PATH": os.pathsep.join(map(str, path))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return run


def test_nightly_job(bash, shard, tmp_path):
    [script] = blocks("docs/recipes.md", "A nightly job with an alert")
    script = script.replace("north south west", "north south")
    (tmp_path / "days/north").mkdir(parents=True)
    for day in range(1, 10):
        shard(f"old/{day}.csv", day)
        shardfuse.fit(tmp_path / f"old/{day}.csv", "auto").save(tmp_path / f"days/north/{day}.json")

    rows = shard("incoming/north/10.csv", 10)
    np.savetxt(
        tmp_path / "incoming/north/10.csv", rows * [1, 100], "%g", ",", header="x,y", comments=""
    )
    alert = bash(script, status=3)
    assert "10.csv: " in alert
    assert "(y): y " in alert
    assert "south: silent" in alert
    assert shardfuse.load(tmp_path / "current.model").rows == 1800

    shard("incoming/north/10.csv", 10)  # corrected, while the other site stays silent
    assert bash(script) == ""
    assert shardfuse.load(tmp_path / "current.model").rows == 2000

    shard("incoming/north/11.csv", 10)
    assert "copy: the rows are mostly those of days/north/10.json" in bash(script, status=3)
    assert not list((tmp_path / "incoming/north").iterdir())
    assert not (tmp_path / "days/north/11.json").exists()


def test_sites_over_ssh(bash, shard, tmp_path):
    [script] = blocks("docs/recipes.md", "Sites reached over ssh")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ssh").write_text('#!/bin/sh\ncd "$2" || exit 255\nshift 2\nexec "$@"\n')
    (tmp_path / "bin/ssh").chmod(0o755)
    shard("north/data.csv", 0)
    bash(script, status=3)
    assert not (tmp_path / "fleet.model").exists()
    shard("south/data.csv", 1), shard("west/data.csv", 2)
    bash(script)
    assert shardfuse.load(tmp_path / "fleet.model").rows == 600


def test_rounds_through_files(bash, shard, tmp_path):
    [script] = blocks("docs/recipes.md", "More rounds through files")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ssh").write_text('#!/bin/sh\ncd "$1" || exit 255\nshift\nexec "$@"\n')
    (tmp_path / "bin/ssh").chmod(0o755)
    paths = [tmp_path / site / "data.csv" for site in ("north", "south", "west")]
    for seed, path in enumerate(paths):
        shard(str(path.relative_to(tmp_path)), seed)
    start = shardfuse.fit(paths[0], components=2)
    start.save(tmp_path / "fleet.model")
    assert bash(script.replace("in 1 2 3", "in 1 2")) == ""
    found, exact = shardfuse.load(tmp_path / "fleet.model"), shardfuse.refine(start, paths, 2)
    assert found.logpdf(paths[1]) == pytest.approx(exact.logpdf(paths[1]))


def test_a_large_file(bash, shard, tmp_path):
    rows = shard("rows.csv", count=2000)
    (tmp_path / "big.csv.gz").write_bytes(gzip.compress((tmp_path / "rows.csv").read_bytes()))
    for script in blocks("docs/recipes.md", "A file larger than memory"):
        bash(script)
    whole, parts = (shardfuse.load(tmp_path / name) for name in ("big.json", "refined.model"))
    assert parts.logpdf(rows).mean() == pytest.approx(whole.logpdf(rows).mean(), abs=1e-3)


def test_readme(bash, tmp_path):
    shutil.copytree(ROOT / "sample_data", tmp_path / "sample_data")
    assert "loglik" in bash("".join(blocks("README.md", "Use")), "-e", "-o", "pipefail")


def test_mixed_table(bash, tmp_path):
    shutil.copytree(ROOT / "sample_data", tmp_path / "sample_data")
    shown = bash("".join(blocks("docs/families.md", "A mixed table")), "-e")
    assert "vonmises:period=360" in shown
    assert len(shardfuse.load(tmp_path / "mixed.model").family.labels["month"]) == 12


def test_python_page(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "sample_data", tmp_path / "sample_data")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/python.md").read_text()
    exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)), {})
    assert shardfuse.load("blobs.model").components == 3
