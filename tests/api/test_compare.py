import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import shardfuse
from shardfuse.io.tables import spool


def test_shards_are_aligned_by_name_and_label(monkeypatch, tmp_path):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100)
    rng = np.random.default_rng(0)
    first, second, test = (
        pd.DataFrame({"x": rng.normal(size=n), "tag": np.resize(list(tags), n)})
        for n, tags in [(30, "aab"), (60, "bcca"), (20, "ba")]
    )
    for rows in (first, second, test):
        rows["w"] = rng.integers(1, 4, len(rows))

    def copies(rows):
        return rows.reset_index(drop=True).pipe(lambda r: r.loc[r.index.repeat(r.w)])

    def loglik(train, rows):
        train, rows = copies(train), copies(rows)
        chance = rows.tag.map(train.tag.value_counts(normalize=True))
        return np.mean(stats.norm(*stats.norm.fit(train.x)).logpdf(rows.x) + np.log(chance))

    settings = {"families": {"tag": "categorical"}, "weight_column": "w", "min_rows": 0}
    trials = shardfuse.compare([first, second[["w", "tag", "x"]]], test, "gaussian", **settings)
    found, both = {trial.method: trial for trial in trials}, pd.concat([first, second])
    for method in ("central", "kl", "pooled"):
        assert found[method].train == pytest.approx(loglik(both, both))
        assert found[method].test == pytest.approx(loglik(both, test))
    local = (loglik(first, test) + loglik(second, test)) / 2
    assert found["local"].loss == pytest.approx(loglik(both, test) - local)
    assert found["local"].train == -np.inf  # the first shard has no c
    assert "impossible" in found["local"].note
    assert found["central"].bytes == 90 * 3 * 8


def test_the_command_reports_every_method(cli, sample_data, tmp_path):
    shards, test = sorted((sample_data / "blobs").glob("shard*")), sample_data / "blobs/test.npy"
    out = cli("compare", *shards, "--test", test, "-k", 3, "--json", "--plot", "c.svg").stdout
    found = {trial["method"]: trial for trial in json.loads(out, parse_constant=pytest.fail)}
    models = [shardfuse.fit(shard, components=3) for shard in shards]
    for index, model in enumerate(models):
        model.save(tmp_path / f"{index}.json")
    assert found["kl"]["bytes"] == sum(path.stat().st_size for path in tmp_path.glob("*.json"))
    assert found["kl"]["test"] == pytest.approx(shardfuse.combine(models).logpdf(test).mean())
    assert abs(found["kl"]["loss"]) < 0.01 < 1 < found["local"]["loss"]
    assert found["pooled"]["test"] is None
    assert "one component" in found["pooled"]["note"]
    assert all(method in (tmp_path / "c.svg").read_text() for method in found)
    table = cli("compare", *shards, "--test", test, "--family", "gaussian").stdout.splitlines()
    assert [line.split()[0] for line in table[1:]] == list(found)
    assert table[-1].split()[4] == "0.0000"


def test_a_shard_must_be_readable_twice():
    with pytest.raises(shardfuse.ShardfuseError, match="must be a file"):
        shardfuse.compare(["-", "b.csv"], "test.csv")
