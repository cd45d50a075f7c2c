"""A column that never varies has the floor of how its value was written, missing cells or not."""

import numpy as np
import pytest
from family_table import blobs

import shardfuse

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*no spread"),
    pytest.mark.filterwarnings("error:.*not settled"),
    pytest.mark.parametrize("kind", ["full", "tied"]),
]


def shard(seed, gaps):
    rows = blobs(seed, 300, 3, 2, apart=12)
    rows[:, 0] = np.where(np.random.default_rng(seed).random(300) < gaps, np.nan, 7)
    return rows


def assert_floored(model):
    np.testing.assert_allclose(model.parameters["mean"][:, 0], 7)
    np.testing.assert_allclose(model.parameters["covariance"][:, 0, 0], 1 / 12)
    for component in shardfuse.describe(model)["components"]:
        assert component["spread"]["0"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("size", [1, 2, "auto"])
def test_in_a_fit(kind, size):
    with pytest.warns(shardfuse.ShardfuseWarning, match="no spread in '0'"):
        model = shardfuse.fit(shard(0, 0.3), components=size, covariance=kind)
    assert model.components == (1 if size == 1 else 2)
    assert_floored(model)


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("gaps", [(0, 1), (0.3, 0.9)])
def test_through_files_and_further_rounds(kind, size, gaps, tmp_path):
    shards = [shard(seed, share) for seed, share in enumerate(gaps)]
    for index, rows in enumerate(shards):
        shardfuse.fit(rows, components=size, covariance=kind).save(tmp_path / f"{index}.json")
    for method in ("matched", "reduce", "kl"):
        assert_floored(combined := shardfuse.combine(tmp_path, method))
    assert_floored(shardfuse.refine(combined, shards, 30))


def test_a_copied_column_with_gaps_settles(kind):
    rows = blobs(0, 1000, 3, 1)
    rows[:, 0] = 2 * rows[:, 1]
    rows[np.random.default_rng(0).random(rows.shape) < 0.2] = np.nan
    assert shardfuse.fit(rows, "gaussian", covariance=kind).record.iterations < 100
