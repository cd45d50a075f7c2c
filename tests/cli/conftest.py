import numpy as np
import pytest

import shardfuse


def two_blobs(seed, count=200):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, 2)) + 8 * rng.integers(2, size=(count, 1))


@pytest.fixture
def shard(tmp_path):
    """`shard("a.csv", seed)` writes two blobs in columns x and y, and returns the rows."""

    def write(name, seed=0, count=200):
        rows, path = two_blobs(seed, count), tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".npy"):
            np.save(path, rows)
        else:
            np.savetxt(path, rows, "%.17g", ",", header="x,y", comments="")
        return rows

    return write


@pytest.fixture
def fitted(tmp_path, shard):
    """`fitted("a", seed)` writes a.npy and its model a.json, and returns the rows."""

    def write(stem, seed=0, components=1):
        rows = shard(f"{stem}.npy", seed)
        model = shardfuse.fit(tmp_path / f"{stem}.npy", components=components)
        model.save(tmp_path / f"{stem}.json")
        return rows

    return write
