import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import shardfuse

pytest.importorskip("matplotlib")


def test_curves_and_ellipses_are_the_models_own(written):
    covariance = np.array([[4, 1, 1], [1, 9, 0], [1, 0, 1]])
    path = written("m.json", "xyz", mean=[[1, 2, 3]], covariance=[covariance])
    rows = shardfuse.load(path).sample(2000)
    rows[0, 0] = 1e6
    plane, z, x = shardfuse.plot(path, rows, columns=["z", "x"]).axes
    for axes, mean, spread in ((z, 3, 1), (x, 1, 2)):
        points, curve = axes.lines[0].get_data()
        np.testing.assert_allclose(curve, stats.norm.pdf(points, mean, spread))
        assert axes.get_xlim()[1] < mean + 5 * spread
    (ellipse,) = plane.patches
    turn = np.linspace(0, 6, 20)
    rim = ellipse.get_patch_transform().transform(np.column_stack([np.cos(turn), np.sin(turn)]))
    shift = rim - [3, 1]
    np.testing.assert_allclose(np.vecdot(shift @ np.linalg.inv([[1, 1], [1, 4]]), shift), 4)


def test_every_family_follows_its_data(family_case):
    family, rows, model = family_case
    panels = shardfuse.plot(model, rows).axes[-rows.shape[1] :]
    assert [axes.get_xlabel() for axes in panels] == list(rows)
    for axes in panels:
        if not axes.lines:  # no exact marginal, so a histogram of draws
            heights, edges, _ = axes.patches[-1].get_data()
            mass = heights @ np.diff(edges)
        elif axes.get_ylabel() == "probability":
            mass = axes.lines[0].get_ydata().sum()
        else:
            mass = np.trapezoid(*axes.lines[0].get_data()[::-1])
        assert mass == pytest.approx(1, abs=0.06), family


def test_names_stay_text_and_bytes_repeat(cli, awkward, tmp_path):
    rows, model = awkward
    model.save(tmp_path / "_$m^$.json")
    rows.to_parquet(tmp_path / "rows.parquet")
    cli("plot", "_$m^$.json", "--data", "rows.parquet", "-o", "a.svg", env={"DISPLAY": ""})
    shardfuse.plot(tmp_path / "_$m^$.json", rows, output=tmp_path / "b.svg")
    drawn = (tmp_path / "a.svg").read_text()
    assert drawn == (tmp_path / "b.svg").read_text()
    assert ElementTree.fromstring(drawn).tag.endswith("svg")
    assert all(text in drawn for text in ("[red]$x_{$", "_$m^$", "\\x1b[2J"))


def test_shards_stand_beside_the_combined_model(sample_data, tmp_path):
    for index in range(3):
        shardfuse.fit(sample_data / f"blobs/shard{index}.npy", "gaussian").save(
            tmp_path / f"{index}.json"
        )
    shardfuse.combine(tmp_path, output=tmp_path / "0-all.model")
    figure = shardfuse.plot(tmp_path, output=tmp_path / "a.png")
    assert [axes.get_title() for axes in figure.axes[:4]] == ["0", "1", "2", "0-all"]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_refusals(awkward, monkeypatch, tmp_path):
    for settings, message in [
        ({"output": tmp_path / "a.txt"}, "must end in"),
        ({"columns": "nope"}, "no column 'nope'"),
        ({"columns": "dead"}, "empty in every shard"),
    ]:
        with pytest.raises(shardfuse.ShardfuseError, match=message):
            shardfuse.plot(awkward[1], **settings)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(shardfuse.ShardfuseError, match=r"git URL with \[plot\]"):
        shardfuse.plot(awkward[1])
