import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import shardfuse
from shardfuse.diagnostics import leave_one_out as others

pytestmark = pytest.mark.filterwarnings("ignore::shardfuse.ShardfuseWarning")


def gaussian_kl(rows, other):
    own, theirs = (np.atleast_2d(np.cov(x.T, bias=True)) for x in (rows, other))
    shift, ratio = rows.mean(0) - other.mean(0), np.linalg.solve(theirs, own)
    distance = shift @ np.linalg.solve(theirs, shift)
    return (np.trace(ratio) + distance - len(own) - np.log(np.linalg.det(ratio))) / 2


@pytest.mark.parametrize("count", [2, 40])
def test_one_component_is_exact(count):
    rng = np.random.default_rng(0)
    shards = [rng.normal(size=(20 + i, 3)) @ rng.normal(size=(3, 3)) for i in range(count)]
    found = {d.model: d for d in shardfuse.diff([shardfuse.fit(x, "gaussian") for x in shards])}
    for i, rows in enumerate(shards):
        rest, one = np.concatenate(shards[:i] + shards[i + 1 :]), found[f"models[{i}]"]
        assert (one.exact, one.stderr) == (True, 0)
        assert one.kl == pytest.approx(gaussian_kl(rows, rest))
        assert one.columns["1"] == pytest.approx(gaussian_kl(rows[:, [1]], rest[:, [1]]))


def test_mixtures_agree_with_quadrature(written):
    means, rows = np.array([[0, 4], [1, 3], [-1, 7]]), np.array([100, 300, 50])
    paths = [
        written(f"{i}.json", "x", [0.3, 0.7], rows=int(n), mean=m[:, None], covariance=[[[1]]] * 2)
        for i, (m, n) in enumerate(zip(means, rows, strict=True))
    ]
    x = np.linspace(-12, 18, 3001)
    densities = stats.norm.pdf(x[:, None, None], means) @ [0.3, 0.7]
    found = shardfuse.diff(paths)
    assert found == shardfuse.diff(paths[::-1])
    for one in found:
        own = np.array([str(path) == one.model for path in paths])
        p, q = densities @ own, densities @ (rows * ~own) / rows[~own].sum()
        assert 0 < one.stderr < 0.05
        assert one.kl == pytest.approx(
            integrate.trapezoid(p * np.log(p / q), x), abs=4 * one.stderr
        )


def test_merging_distant_models_changes_little(monkeypatch):
    rng = np.random.default_rng(0)
    base = shardfuse.fit(rng.normal(8 * rng.integers(0, 3, (300, 1)), 1, (300, 2)), components=3)
    shifts = rng.normal(0, 0.2, (90, 3, 2))
    shifts[17, :, 1] += 4
    models = [
        replace(base, statistics=None, parameters=base.parameters | {"mean": mean})
        for mean in base.parameters["mean"] + shifts
    ]
    merged = shardfuse.diff(models, samples=300)
    monkeypatch.setattr(others, "EXACT_COMPONENTS", 1000)
    whole = {one.model: one.kl for one in shardfuse.diff(models, samples=300)}
    assert (merged[0].model, next(iter(merged[0].columns))) == ("models[17]", "1")
    assert all(one.kl == pytest.approx(whole[one.model], rel=0.1, abs=0.02) for one in merged)


@pytest.mark.parametrize("components", [1, 2])
def test_every_family_finds_the_odd_shard(family_case, draw_rows, components):
    family = family_case[0]
    shards = [draw_rows(family, *scales) for scales in [(1, 2), (2, 1), (5, 6), (1, 2, 1)]]
    found = shardfuse.diff(
        [shardfuse.fit(rows, family, components, restarts=1) for rows in shards], samples=500
    )
    assert found[0].model == "models[2]"
    assert max(found[0].columns.values()) > max(found[1].columns.values())


@pytest.mark.parametrize("family", ["gaussian", "gmm"])
def test_celsius_is_blamed_and_an_empty_column_is_not(cli, sample_data, tmp_path, family):
    tables = {p.stem[-3:]: pd.read_csv(p) for p in (sample_data / "weather").glob("airport*")}
    shards = {name: table[::16] for name, table in tables.items()}
    shards["celsius"] = tables["JFK"][5::16].assign(temp=lambda t: (t.temp - 32) / 1.8)
    shards["dead"] = tables["LGA"][5::16].assign(temp=np.nan)
    for name, rows in shards.items():
        shardfuse.fit(rows, family).save(tmp_path / f"{name}.json")
    found = json.loads(cli("diff", ".", "--json", "--fail-above", 100, status=3).stdout)
    assert (found[0]["model"], next(iter(found[0]["columns"]))) == ("celsius.json", "temp")
    assert found[1]["kl"] < 100
    dead = next(one for one in found if one["model"] == "dead.json")
    assert dead["skipped"] == ["temp"]
    assert "temp" not in dead["columns"]


def test_a_label_of_its_own_is_finitely_far(cli, tmp_path):
    for name, labels in {"a": "xxyy", "b": "xyyy", "c": "xyzz"}.items():
        model = shardfuse.fit(pd.DataFrame({"tag": list(labels)}), "categorical", min_rows=0)
        model.save(tmp_path / f"{name}.json")
    first, *_ = json.loads(cli("diff", ".", "--json").stdout, parse_constant=pytest.fail)
    assert first["model"] == "c.json"
    assert first["kl"] == first["columns"]["tag"] > 3
    failed = cli("diff", ".", "--fail-above", 3, status=3)
    assert "c.json" in failed.stderr
    assert "a.json" not in failed.stderr
    with pytest.raises(shardfuse.ShardfuseError, match="at least two"):
        shardfuse.diff(tmp_path / "a.json")
