import io
import json

import numpy as np
import pandas as pd
import pytest

import shardfuse
from shardfuse.api.sampling import sample_columns
from shardfuse.io.tables.writing import write_table


def test_every_family_reads_its_own_sample_back(family_case, tmp_path):
    family, _, model = family_case
    write_table(path := tmp_path / "drawn.csv", sample_columns(model, 200))
    logliks = shardfuse.score(model, path)["loglik"]
    assert np.isfinite(logliks).all()
    np.testing.assert_allclose(logliks, model.logpdf(model.sample(200)))
    assert shardfuse.fit(path, family).rows == 200


def test_formats_hold_the_same_shuffled_rows(cli, written, tmp_path):
    written("m.json", "x", [0.25, 0.75], mean=[[0], [100]], covariance=[[[1]], [[4]]])
    for name in ("a.npy", "a.parquet"):
        cli("sample", "m.json", "-n", 4001, "-o", name)
    text = io.StringIO(cli("sample", "m.json", "-n", 4001).stdout)
    x = pd.read_csv(text, converters={"x": float}).x
    assert list(x) == list(np.load(tmp_path / "a.npy")[:, 0])
    assert list(x) == list(pd.read_parquet(tmp_path / "a.parquet").x)
    assert len(x) == 4001
    assert (x[:1000] > 50).mean() == pytest.approx(0.75, abs=0.05)
    assert x[x > 50].std() == pytest.approx(2, rel=0.05)
    assert cli("sample", "m.json", "-n", 0).stdout == "x\n"


def test_names_and_labels_stay_text_and_come_back(cli, awkward, tmp_path):
    awkward[1].save(tmp_path / "m.json")
    drawn = cli("sample", "m.json", "-n", 100).stdout
    cells = pd.read_csv(io.StringIO(drawn), header=None, dtype=str).fillna("").to_numpy().ravel()
    assert "'=1+1" in cells
    assert not any(cell.startswith("=") or "\x1b" in cell for cell in cells)
    scored = pd.read_csv(io.StringIO(cli("score", "m.json", "-", stdin=drawn).stdout))
    np.testing.assert_allclose(scored.loglik, awkward[1].logpdf(awkward[1].sample(100)))
    shown = cli("show", "m.json").stdout
    assert "\x1b" not in shown
    assert all(text in shown for text in ("[red]$x_{$", "\\x1b[2J", "poisson", "empty", "yes"))


def test_show_fits_a_terminal_and_loses_no_digits(cli, written):
    names = [f"a_rather_long_name_for_sensor_{i}" for i in range(100)]
    mean = 1.7e9 + np.arange(1000).reshape(10, 100)
    family = "gaussian:covariance=diag"
    written("m.json", names, [0.1] * 10, family, mean=mean, covariance=np.full((10, 100), 4))
    shown = cli("show", "m.json", env={"COLUMNS": "100"}).stdout
    assert max(map(len, shown.splitlines())) <= 100
    assert all(f"{value:.2f} ± 2.00" in shown for value in mean.ravel())
    facts = json.loads(cli("show", "m.json", "--json").stdout)
    assert (facts["family"], facts["rows"], facts["columns"]) == (family, 100, names)
    assert facts["components"][3]["centre"][names[5]] == mean[3, 5]
    assert facts["components"][3]["spread"][names[5]] == 2
