"""What is written can be loaded, and reaches the disk."""

import os
from dataclasses import replace

import numpy as np
import pytest

import shardfuse
from shardfuse.io.output import atomic_write


def test_a_model_that_load_would_refuse_is_not_written(tmp_path):
    path = tmp_path / "m.json"
    good = shardfuse.fit(np.random.default_rng(0).normal(size=(50, 2)), "gaussian")
    good.save(path)
    before = path.read_bytes()
    broken = {
        "weights": replace(good, weights=np.array([np.nan])),
        "mean": replace(good, parameters=good.parameters | {"mean": np.array([[0, np.inf]])}),
        "covariance": replace(good, parameters=good.parameters | {"covariance": -np.eye(2)[None]}),
        "rows": replace(good, rows=1e150),
    }
    for key, model in broken.items():
        with pytest.raises(shardfuse.ShardfuseError, match=f"not written.*'{key}'"):
            model.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_the_file_is_synced_through_a_writable_descriptor(tmp_path, monkeypatch):
    """Windows refuses any other."""
    synced = []

    def fsync(descriptor):
        os.write(descriptor, b"")
        synced.append(os.fstat(descriptor).st_size)

    monkeypatch.setattr(os, "fsync", fsync)
    with atomic_write(tmp_path / "out") as file:
        file.write(b"whole")
    assert synced == [5]
