"""Each format keeps its values and its types, and its damage is noticed."""

import bz2
import gzip
import json
import lzma
import uuid
from datetime import timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from xopen import xopen

import shardfuse
from shardfuse import ShardfuseError, ShardfuseWarning
from shardfuse.io.models.sniffing import looks_like_model
from shardfuse.io.tables import typed
from shardfuse.io.tables.reading import read_table
from shardfuse.io.tables.splitting import split
from shardfuse.io.tables.writing import write_table
from shardfuse.table import Selection

NAN = np.nan
HALVES = b"a,b\n1,2\n", b"3,4\n"


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "data"
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            pq.write_table(pa.table(content), path)
        return path

    return write


@pytest.mark.parametrize("library", [gzip, bz2, lzma])
def test_every_compressed_stream_is_read_or_refused(file, library):
    first, second = map(library.compress, HALVES)
    assert read_table(file(first + second)).rows().tolist() == [[1, 2], [3, 4]]
    for damaged in (b"?" + second[1:], second[:12] + b"????" + second[16:], second[:-1]):
        with pytest.raises(ShardfuseError, match="damaged or cut short"):
            read_table(file(first + damaged))


def test_padded_xz_and_skippable_zstandard_frames(file, tmp_path):
    assert len(read_table(file(b"".join(lzma.compress(x) + bytes(8) for x in HALVES)))) == 2
    with xopen(tmp_path / "t.zst", "wb", threads=0) as out:
        out.write(b"".join(HALVES))
    skippable = b"\x50\x2a\x4d\x18\x04\0\0\0size"
    assert len(read_table(file(skippable + (tmp_path / "t.zst").read_bytes()))) == 2


@pytest.mark.parametrize("whole_folder", [False, True])
def test_page_checksums(tmp_path, whole_folder):
    path, values = tmp_path / "t.parquet", np.arange(50.0)
    pq.write_table(pa.table({"x": values}), path, compression="none", write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(values[20].tobytes(), values[21].tobytes()))
    with pytest.raises(ShardfuseError, match="checksum"):
        read_table(tmp_path if whole_folder else path)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_are_seconds(file, unit):
    waits = np.array([90, "NaT"], "m8[s]").astype(f"m8[{unit}]")
    for source in (waits, pd.DataFrame({"w": waits}), file({"w": waits})):
        assert_array_equal(read_table(source).rows()[:, 0], [90, NAN])


def test_durations_in_minutes():
    assert read_table(np.array([2], "m8[m]")).rows().tolist() == [[120]]


def test_a_column_may_have_the_name_of_a_method():
    assert read_table(pd.DataFrame({"compute": [1], "collect_schema": [2]})).rows().size == 2


def test_decimals_are_as_exact_as_text(file):
    texts = ["15", "0.3", "123456.789", "0.000000007"]
    path = file({"d": pa.array(map(Decimal, texts), pa.decimal128(38, 9))})
    assert read_table(path).rows()[:, 0].tolist() == list(map(float, texts))


def test_types_decide_alike_in_a_frame_and_in_parquet(file):
    frame = pd.DataFrame({"zip": ["01234", "98765"], "size": [3, 5], "ok": [True, False]})
    frame = frame.astype({"size": "category"}).assign(month=pd.period_range("2021-03", periods=2))
    for source in (frame, file(frame), pl.from_pandas(frame[["zip", "ok"]]).with_columns(size=3)):
        with pytest.warns(ShardfuseWarning, match="not numeric: 'zip', 'ok'"):
            assert read_table(source).columns == ("size",)
        table = read_table(source, Selection(columns=("zip", "ok"), labelled=("ok",)))
        assert (table.rows()[0, 0], table.labels) == (1234, {"ok": ("True", "False")})


class Subclass(pd.DataFrame):
    pass


class Exporter:
    def __init__(self, columns):
        self.__arrow_c_stream__ = pa.table(columns).__arrow_c_stream__


def dask_frame(columns):
    return pytest.importorskip("dask.dataframe").from_dict(columns, npartitions=2)


def wide_integers(columns):
    return pl.DataFrame(columns).cast(pl.Int128)


@pytest.mark.parametrize("make", [Subclass, Exporter, dask_frame, pl.LazyFrame, wide_integers])
def test_any_frame_is_matched_by_name(make):
    frame = make({"b": [1, 2], "a": [3, 4]})
    table = read_table(frame, Selection(columns=("a", "b"), unnamed_width=2))
    assert table.rows().tolist() == [[3, 1], [4, 2]]


@pytest.mark.filterwarnings("ignore:Stored array")
@pytest.mark.parametrize("names", [("雨量", "é"), tuple(f"column{i}" for i in range(4000))])
def test_npy_field_names(tmp_path, names):
    np.save(tmp_path / "t.npy", np.ones(2, [(name, "f4") for name in names]))
    shard, _ = split(tmp_path / "t.npy", tmp_path / "out", shards=2)
    assert read_table(tmp_path / "t.npy").columns == read_table(shard).columns == names


def test_a_folder_of_parts_is_one_table(tmp_path):
    parts = {
        "year=2020/site=a/data_0": {"x": [1, 2]},
        "year=2020/site=b/data_0.parquet": {"x": [0.5], "y": [7]},
        "year=2021/site=a/data_0.parquet": {"x": pa.array([], pa.string())},
        "_temporary/data_0.parquet": {"x": [99]},
    }
    for name, columns in parts.items():
        (path := tmp_path / "t" / name).parent.mkdir(parents=True)
        pq.write_table(pa.table(columns), path)
    for name in ("_SUCCESS", ".crc", "empty.parquet"):
        (tmp_path / "t" / name).touch()
    table = read_table(tmp_path / "t", Selection(labelled=("site",)))
    assert (table.columns, table.labels) == (("x", "y", "year", "site"), {"site": ("a", "b")})
    assert_array_equal(table.rows(), [[1, NAN, 2020, 0], [2, NAN, 2020, 0], [0.5, 7, 2020, 1]])
    shards = split(tmp_path / "t", tmp_path / "out", by="site")
    assert [len(pq.read_table(shard)) for shard in shards] == [2, 1]
    with pytest.raises(ShardfuseError, match="inside the input"):
        split(tmp_path / "t", tmp_path / "t" / "out", shards=1)
    (tmp_path / "t" / "_delta_log").mkdir()
    with pytest.raises(ShardfuseError, match="deleted"):
        read_table(tmp_path / "t")
    (tmp_path / "out" / "more.csv").write_text("x\n1\n")
    with pytest.raises(ShardfuseError, match="not a folder of Parquet"):
        read_table(tmp_path / "out")


def test_json_lines_whose_types_and_keys_come_late(file, tmp_path, monkeypatch):
    monkeypatch.setattr(typed, "JSON_BYTES", 1)
    rows = [{"x": 1, "day": "2020-01-02"}, {"x": NAN, "day": "NaN"}, {"y": 4, "x": 2.5}]
    path = file(gzip.compress("\n\n".join(map(json.dumps, rows)).encode()))
    (shard,) = split(path, tmp_path / "out", shards=1)
    for source in (path, shard):
        table = read_table(source, Selection(labelled=("day",)))
        assert table.labels == {"day": ("2020-01-02", "NaN")}
        assert_array_equal(table.rows(), [[1, 0, NAN], [NAN, 1, NAN], [2.5, NAN, 4]])
    assert shard.suffix == ".jsonl"
    assert not looks_like_model(shard)
    for content in (b'{"x": 1}\n{"x": "one"}\n', b'{"x": 1}\n{"x": 2'):
        with pytest.raises(ShardfuseError, match="one type"):
            read_table(file(content))


def test_split_copies_views_to_any_folder(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    views = {"g": pa.array("aba", pa.string_view())}
    views["all"] = pa.array([["x"]] * 3, pa.list_(pa.string_view()))
    first, _ = split(file(views), "night-T02:15", by="g")
    assert pq.read_table(first.absolute()).to_pydict() == {"g": ["a", "a"], "all": [["x"]] * 2}


def test_kept_columns_keep_their_values_and_types(cli, file, tmp_path):
    key = uuid.UUID(int=5)
    kept = {
        "month": pa.array(pd.period_range("2021-03", periods=1, freq="M").array),
        "wait": [timedelta(seconds=90.5)],
        "key": pa.array([key.bytes], pa.uuid()),
        "id": [2**60 + 1],
    }
    path, model = (
        file(kept | {"x": [1.0]}),
        shardfuse.fit(pd.DataFrame({"x": range(9)}), "gaussian"),
    )
    model.save(tmp_path / "m.json")
    for name in ("s.csv", "s.parquet", "s.jsonl"):  # a new process does not know pandas' types
        cli("score", "m.json", path, "--keep", ",".join(kept), "-o", name)
    assert pq.read_table(tmp_path / "s.parquet", columns=list(kept)) == pa.table(kept)
    values = ["2021-03", 90.5, str(key), 2**60 + 1]
    assert list(json.loads((tmp_path / "s.jsonl").read_text()).values())[:4] == values
    assert ",".join(map(str, values)) in (tmp_path / "s.csv").read_text()
    found = shardfuse.score(model, path, keep=list(kept))
    expected = [pd.Period("2021-03"), np.timedelta64(90_500, "ms"), key, 2**60 + 1]
    assert [found[name][0] for name in kept] == expected


def test_the_suffix_chooses_the_format(tmp_path):
    block = {"x": np.array([1.5, NAN]), "g": (np.array([0, NAN]), ("=a",))}
    write_table(tmp_path / "t.tsv", [block])
    assert (tmp_path / "t.tsv").read_text() == "x\tg\n1.5\t'=a\n\t\n"
    write_table(tmp_path / "t.jsonl.gz", [block])
    lines = gzip.decompress((tmp_path / "t.jsonl.gz").read_bytes()).splitlines()
    assert list(map(json.loads, lines)) == [{"x": 1.5, "g": "=a"}, {"x": None, "g": None}]
    for name in ("t.xlsx", "t.json", "t.parquet.gz"):
        with pytest.raises(ShardfuseError, match="unknown format"):
            write_table(tmp_path / name, [block])
        assert not (tmp_path / name).exists()


def test_a_variational_mixture_is_refused():
    from sklearn.mixture import BayesianGaussianMixture

    fitted = BayesianGaussianMixture(init_params="random").fit(np.arange(9.0)[:, None])
    with pytest.raises(ShardfuseError, match="variational"):
        shardfuse.from_sklearn(fitted, 9)
