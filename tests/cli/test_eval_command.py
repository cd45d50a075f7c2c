import json

import numpy as np
import pytest
from scipy.stats import multivariate_normal, sem

import shardfuse
from shardfuse.diagnostics import tally


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def oracle(fitted_on, rows):
    return multivariate_normal(fitted_on.mean(0), np.cov(fitted_on.T, bias=True)).logpdf(rows)


def test_values_for_every_model_and_split(cli, fitted, shard, tmp_path):
    a, b, held = fitted("a", 0), fitted("b", 1), shard("held.npy", 2)
    (tmp_path / "b.json").rename(tmp_path / "b")
    line = "eval a.json b held.npy --train a.npy b.npy --json --test=held.npy b.npy"
    run = cli(*line.split())
    splits = {"train": np.r_[a, b], "test": np.r_[held, b], "data": held}
    expected = [
        (m, s, oracle(x, y)) for m, x in (("a.json", a), ("b", b)) for s, y in splits.items()
    ]
    for found, (model, split, scores) in zip(strict(run.stdout), expected, strict=True):
        assert (found["model"], found["split"], found["rows"]) == (model, split, len(scores))
        measured = [found[key] for key in ("loglik", "stderr", "total")]
        assert measured == pytest.approx([scores.mean(), sem(scores), scores.sum()])
    assert run.stderr.count("\n") == 1
    assert "b was fitted on 'b.npy'" in run.stderr


def test_stored_score(cli, fitted, tmp_path):
    rows = fitted("a")
    header, line = cli("eval", "a.json", "--fail-below", -10).stdout.splitlines()
    shown = dict(zip(header.split(), line.split(), strict=True))
    assert float(shown["loglik"]) == pytest.approx(oracle(rows, rows).mean(), abs=1e-4)
    assert "is below -1" in cli("eval", "a.json", "--fail-below", -1, status=3).stderr
    shardfuse.combine(tmp_path / "a.json", output=tmp_path / "c.model")
    assert "give data" in cli("eval", "c.model", status=1).stderr


def test_stdin_serves_models_with_columns_in_any_order(cli, shard, tmp_path):
    rows = shard("a.csv")
    for order in ("xy", "yx"):
        model = shardfuse.fit(tmp_path / "a.csv", components=1, columns=list(order))
        model.save(tmp_path / f"{order}.json")
    run = cli("eval", "xy.json", "yx.json", "-", "--json", stdin=(tmp_path / "a.csv").read_text())
    assert [r["loglik"] for r in strict(run.stdout)] == pytest.approx(
        [oracle(rows, rows).mean()] * 2
    )


def test_an_impossible_row_is_not_averaged_away(cli, tmp_path):
    (tmp_path / "a.csv").write_text("label\na\na\nb\nc\n")
    shardfuse.fit(tmp_path / "a.csv", "categorical", min_rows=0).save(tmp_path / "a.json")
    line = ["eval", "a.json", "-", "--json", "--fail-below", -99]
    run = cli(*line, stdin="label\na\nd\nb\n", status=3)
    [found] = strict(run.stdout)
    assert [found[key] for key in ("rows", "impossible", "loglik", "total")] == [3, 1, None, None]
    assert found["possible_loglik"] == pytest.approx(np.log([0.5, 0.25]).mean())
    assert "1 row(s) are impossible" in run.stderr


def test_a_dead_sensor_at_one_site_fails_the_check(cli, shard, tmp_path):
    shard("a.csv")
    shardfuse.fit(tmp_path / "a.csv").save(tmp_path / "a.json")
    (tmp_path / "dead.csv").write_text("x,y\n1,\n2,\n")
    run = cli("eval", "a.json", "a.csv", "dead.csv", "--json", "--fail-below", -99, status=3)
    assert [(r["gaps"], r["empty_columns"]) for r in strict(run.stdout)] == [(2, ["y"])]


def test_weights_and_dropped_rows(shard):
    rows = shard("a.npy")
    model, copies = shardfuse.fit(rows, components=1), np.arange(len(rows)) % 3
    weighted = np.c_[rows, copies]
    weighted[1, 0], copies[1] = np.nan, 0
    [found] = shardfuse.evaluate(model, weighted, weight_column=2, missing="drop")
    scores = oracle(rows, rows.repeat(copies, axis=0))
    assert (found.rows, found.dropped) == (len(scores), 1)
    assert (found.loglik, found.stderr) == pytest.approx((scores.mean(), sem(scores)))


def test_many_blocks_equal_one(shard, monkeypatch):
    monkeypatch.setattr(tally, "BATCH_CELLS", 2**18)
    rows = shard("a.npy", count=300_000)
    model = shardfuse.fit(rows, components=1)
    with pytest.warns(shardfuse.ShardfuseWarning, match="was fitted on"):
        [found] = shardfuse.evaluate(model, test=rows)
    scores = oracle(rows, rows)
    assert (found.loglik, found.stderr) == pytest.approx((scores.mean(), sem(scores)))
    rows[200_000, 1] = 1e200
    with pytest.raises(shardfuse.ShardfuseError, match="row 200001"):
        shardfuse.evaluate(model, rows)
