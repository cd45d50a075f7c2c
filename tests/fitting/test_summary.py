"""The finer summary's groups: what they set apart, and what that buys in `combine`."""

import numpy as np
import orjson
import pytest
from family_table import blobs

import shardfuse
from shardfuse import ShardfuseError, combine, fit
from shardfuse.fitting.partition import Partition
from shardfuse.statistics.low_rank import LowRankGroups

pytestmark = pytest.mark.filterwarnings("ignore::shardfuse.ShardfuseWarning")


def heaped(rng, count):
    rows = rng.normal(50, 10, (count, 2)).round(2)
    rounded = rng.random(count) < 0.5
    rows[rounded, 0] = rows[rounded, 0].round(-1)
    return rows


def bent_and_incomplete(rng, count):
    rows = rng.normal(size=(count, 2)) * [3, 0.1]
    rows[:, 1] += np.abs(rows[:, 0] % 4 - 2)
    rows[rng.random(count) < 0.6, 1] = np.nan
    return rows


@pytest.mark.parametrize(
    ("split", "table", "gain"),
    [("_by_heap", heaped, 0.5), ("_by_missing", bent_and_incomplete, 0.05)],
)
def test_each_kind_of_split_earns_its_place(rng, monkeypatch, split, table, gain):
    shards, test = [table(rng, 800) for _ in range(4)], table(rng, 3000)

    def score():
        return (
            combine([fit(rows, components=2) for rows in shards], components=8).logpdf(test).mean()
        )

    with_split = score()
    monkeypatch.setattr(Partition, split, lambda *_: None)
    assert with_split > score() + gain


def test_a_heap_gets_a_summary_even_where_bic_saw_no_more_structure(rng, monkeypatch):
    monkeypatch.setattr("shardfuse.fitting.select_k.Descent.is_coarse", lambda *_: False)
    assert fit(heaped(rng, 800)).detail is not None
    assert fit(rng.normal(0, 2, (800, 2)).round()).detail is None


@pytest.fixture(scope="module")
def wide():
    return fit(blobs(0, 1200, 30, 12, apart=1.5), components=3)


def test_wide_rows_get_low_rank_groups_that_add_up_and_round_trip(wide, tmp_path):
    assert isinstance(wide.detail, LowRankGroups)
    assert len(wide.detail) > 40
    totals, own = wide.detail.merge(wide.detail.parents).blocks[0], wide.statistics.blocks[0]
    np.testing.assert_allclose(totals.mean, own.mean, atol=1e-4)
    np.testing.assert_allclose(totals.variance, own.variance, rtol=1e-4)
    wide.save(path := tmp_path / "wide.json")
    assert path.read_bytes().count(b",") < 1200 * 30 / 2
    np.testing.assert_allclose(
        shardfuse.load(path).detail.blocks[0].covariance, wide.detail.blocks[0].covariance, 0, 1e-9
    )


def test_low_rank_groups_keep_fewer_directions_than_their_rows_allow():
    model = fit(blobs(0, 3000, 120, 6, apart=1), components=2, min_rows=15)
    (factors,) = model.detail.factors
    ranks = np.count_nonzero(factors.loadings.any(2), axis=1)
    assert ranks.any()
    assert (ranks <= model.detail.effective_n - 15).all()


@pytest.mark.parametrize(
    ("key", "value"), [("parents", 7), ("scales", -1), ("loadings", 1e300), ("loadings", "x")]
)
def test_damaged_low_rank_groups_are_refused_by_name(wide, tmp_path, key, value):
    wide.save(path := tmp_path / "wide.json")
    document = orjson.loads(path.read_bytes())
    place = document["detail"] if key == "parents" else document["detail"]["moments"][0]
    place[key] = np.full(np.shape(place[key]), value).tolist()
    path.write_bytes(orjson.dumps(document))
    with pytest.raises(ShardfuseError, match=key):
        shardfuse.load(path)
