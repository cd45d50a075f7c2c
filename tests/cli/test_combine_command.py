"""Each shard counts once, and history is never lost."""

import shutil

import numpy as np
import pytest

import shardfuse


@pytest.fixture(autouse=True)
def rows(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return {stem: fitted(stem, seed) for seed, stem in enumerate("abc")}


def made(output, *inputs, **settings):
    shardfuse.combine(inputs, output=output, **settings)


def assert_holds(path, *shards):
    model, together = shardfuse.load(path), np.concatenate(shards)
    assert (model.rows, len(model.shards)) == (len(together), len(shards))
    np.testing.assert_allclose(model.parameters["mean"], [together.mean(0)])
    np.testing.assert_allclose(model.parameters["covariance"], [np.cov(together.T, bias=True)])


def refused(cli, *args, status=1):
    before = {path: path.read_bytes() for path in cli.folder.glob("*.model")}
    message = cli("combine", *args, status=status).stderr
    assert {path: path.read_bytes() for path in cli.folder.glob("*.model")} == before
    assert message.count("\n") == 1
    return message


def test_an_earlier_result_gives_way(cli, rows):
    made("ab.json", "a.json", "b.json", method="linear")
    cli("combine", ".", "--expect", 3)
    assert_holds("combined.model", *rows.values())


def test_overlap_is_refused_with_both_names(cli):
    made("ab.model", "a.json", "b.json"), made("bc.model", "b.json", "c.json")
    message = refused(cli, "ab.model", "bc.model")
    assert "ab.model" in message
    assert "bc.model" in message


def test_the_same_content_under_two_names(cli, rows):
    shardfuse.fit(shutil.copy("a.npy", "copy.npy"), components=1).save("copy.json")
    assert "--allow-duplicates" in refused(cli, "a.json", "copy.json")
    cli("combine", "a.json", "copy.json", "--allow-duplicates")
    assert_holds("combined.model", rows["a"], rows["a"])


def test_the_same_name_with_different_content(cli, fitted):
    sites = fitted("north/data", 7), fitted("south/data", 8)
    cli("combine", "north", "south")
    assert_holds("combined.model", *sites)


def test_update_creates_adds_and_skips(cli, rows):
    cli("combine", "a.json", "--update", "--expect", 1)
    cli("combine", "a.json", "b.json", "c.json", "--update", "--expect", 2)
    assert_holds("combined.model", *rows.values())
    assert "found 0" in refused(cli, "c.json", "--update", "--expect", 1, status=3)
    assert "built by --update" in refused(cli, "a.json", "b.json", "c.json")


def test_an_output_with_shards_of_its_own_needs_update(cli):
    made("combined.model", "a.json", "b.json")
    assert "--update" in refused(cli, "combined.model", "c.json")


def test_an_older_version_of_a_shard_is_refused(cli, fitted):
    made("old.model", "a.json", "b.json")
    fitted("a", 9)
    assert "a different 'a.npy'" in refused(cli, "old.model", "a.json")


def test_a_dead_site_is_noticed(cli):
    assert "expected 3" in refused(cli, "a.json", "b.json", "--expect", 3, status=3)


def test_same_bytes_in_any_order_and_through_a_pipe(cli, fitted, tmp_path):
    names = [f"{stem}.json" for stem in "abc"]
    for seed, stem in enumerate("abc"):
        fitted(stem, seed, 2)
    cli("combine", *names)
    stream = b"".join((tmp_path / name).read_bytes() for name in reversed(names))
    assert cli("combine", "-", stdin=stream).stdout == (tmp_path / "combined.model").read_text()


def test_outliers_are_dropped_and_named(cli, rows, fitted):
    more = fitted("d", 3), fitted("e", 4)
    shardfuse.fit(rows["a"] * 1.8 + 32, components=1, name="odd.npy").save("odd.json")
    assert "odd.json" in cli("combine", ".", "--drop-outliers").stderr
    assert_holds("combined.model", *rows.values(), *more)
