"""A shard that mostly repeats another is refused; rows that repeat by nature are not."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import shardfuse
from shardfuse.io.fingerprint import identify
from shardfuse.mixture.provenance import refuse_duplicates
from shardfuse.mixture.shard import Shard
from shardfuse.table import Table


def shard_of(rows, weights=None):
    rows = np.asarray(rows, dtype=float).reshape(len(rows), -1)
    return identify(Table("rows", tuple(map(str, range(rows.shape[1]))), rows, weights=weights))


def refused(*shards):
    try:
        refuse_duplicates([(f"input {index}", [shard]) for index, shard in enumerate(shards)])
    except shardfuse.ShardfuseError:
        return True
    return False


def bins(shard):
    return np.unpackbits(np.frombuffer(shard.sketch.minhash, np.uint8)).reshape(2, -1)


def fit(rows, name, **settings):
    return shardfuse.fit(rows, "gaussian", name=name, **settings)


@pytest.mark.parametrize("count", [150, 3000, 100_000])
def test_grown_corrected_and_reordered_shards(count):
    rng = np.random.default_rng(count)
    log = rng.normal(size=(2 * count, 3)).round(2)
    log[rng.random(len(log)) < 0.2] = 0  # an idle machine
    first = shard_of(log[:count])
    corrected = log[:count].copy()
    corrected[7, 1] += 1
    for again in (log, log[: count * 3 // 2], corrected, rng.permutation(log[:count])):
        assert refused(first, shard_of(again))
    assert not refused(first, shard_of(log[count:]))
    assert not refused(first, shard_of(log[count * 9 // 10 :]))  # exports that overlap a little


@pytest.mark.parametrize("count", [25, 300, 200_000])
def test_the_sketch_ignores_row_order(count):
    rows = np.random.default_rng(0).integers(0, 600, size=(count, 2))
    assert shard_of(rows).sketch == shard_of(rows[::-1]).sketch
    assert refused(shard_of(rows), shard_of(rows[::-1]))
    counts = np.unique(rows, axis=0, return_counts=True)[1]
    assert shard_of(rows).sketch.singletons == pytest.approx((counts == 1).sum(), rel=0.05)


def test_labels_and_columns_in_another_order():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.normal(size=80), "kind": rng.choice(list("abcde"), 80)})
    copy = frame.sort_values("kind")[["kind", "x"]]
    models = [fit(rows, None, families={"kind": "categorical"}) for rows in (frame, copy)]
    with pytest.raises(shardfuse.ShardfuseError, match="mostly the same rows"):
        shardfuse.combine(models)


@pytest.mark.parametrize("values", [2, 60, 300, 1000, 10_000])
def test_independent_samples_of_coarse_rows_pass(values):
    rng = np.random.default_rng(values)
    samples = [rng.integers(values, size=rng.choice([100, 300, 1000])) for _ in range(150)]
    assert not refused(*map(shard_of, samples))
    if values > 2:
        histograms = [np.unique(sample, return_counts=True) for sample in samples]
        assert not refused(*(shard_of(*histogram) for histogram in histograms))


def test_one_row_leaves_no_more_than_one_bin_of_evidence():
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(5000, 2))  # enough to fill every bin
    whole = bins(shard_of(rows))
    changed = [(bins(shard_of(np.delete(rows, i, 0))) != whole).any(0).sum() for i in range(100)]
    assert max(changed) == 1


def test_a_tiny_shard_stores_nothing_of_its_single_rows():
    rows = np.random.default_rng(3).normal(size=(45, 2))
    assert shard_of(rows[:19]).sketch is None
    whole = bins(shard_of(rows))
    agreement = [(bins(shard_of(np.delete(rows, i, 0))) == whole).mean() for i in range(45)]
    assert np.mean(agreement) == pytest.approx(0.5, abs=0.015)


def test_combine_update_and_refine_name_both_shards(tmp_path):
    log = np.random.default_rng(4).normal(size=(300, 2))
    monday, tuesday = fit(log[:200], "monday"), fit(log, "tuesday")
    history = tmp_path / "history.model"
    shardfuse.combine(monday, output=history, update=True)
    before = history.read_bytes()
    for settings in ({"models": [monday, tuesday]}, {"models": tuesday, "update": True}):
        output = history if "update" in settings else None
        with pytest.raises(shardfuse.ShardfuseError, match=r"'monday'.*'tuesday'.*only the new"):
            shardfuse.combine(**settings, output=output)
    assert history.read_bytes() == before
    assert shardfuse.combine(fit(log[200:], "tuesday"), output=history, update=True).rows == 300
    np.save(tmp_path / "a.npy", log[:200]), np.save(tmp_path / "b.npy", log)
    shards = [tmp_path / "a.npy", tmp_path / "b.npy"]
    with pytest.raises(shardfuse.ShardfuseError, match=r"a\.npy and .*b\.npy have mostly"):
        shardfuse.refine(monday, shards, 1)
    assert shardfuse.refine(monday, shards, 1, allow_duplicates=True).rows == 500


def test_an_allowed_overlap_does_not_block_later_updates(tmp_path):
    rows = np.random.default_rng(5).normal(size=(400, 2))
    update = {"output": tmp_path / "history.model", "update": True}
    shardfuse.combine([fit(rows[:200], "a"), fit(rows[:300], "b")], allow_duplicates=True, **update)
    assert shardfuse.combine(fit(rows[300:], "c"), **update).rows == 600


def test_a_shard_without_a_sketch_is_still_recognised():
    rows = np.arange(200.0).reshape(100, 2) ** 2
    model = fit(rows, "a")
    assert model.shards[0].fingerprint == "ae2114fe9b706cc0ae8157da2d29b302"  # as in version 1
    old = replace(model, shards=(Shard("a", model.shards[0].fingerprint),))
    assert shardfuse.combine([shardfuse.combine(old), model]).rows == 100
    with pytest.raises(shardfuse.ShardfuseError, match="the same content"):
        shardfuse.combine([old, fit(rows, "b")])


@pytest.mark.parametrize("value", ["5:AAAA", f"0:{'A' * 86}==", "é:é", 1])
def test_a_bad_sketch_is_named(tmp_path, value):
    path = tmp_path / "a.json"
    fit(np.random.default_rng(6).normal(size=(100, 2)), "a").save(path)
    document = json.loads(path.read_text())
    document["shards"][0]["sketch"] = value
    path.write_text(json.dumps(document))
    with pytest.raises(shardfuse.ShardfuseError, match="'sketch' must be"):
        shardfuse.load(path)
