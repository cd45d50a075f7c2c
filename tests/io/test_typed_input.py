import io
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from shardfuse.errors import ShardfuseError, ShardfuseWarning
from shardfuse.io.tables.reading import read_table, stream_table
from shardfuse.table import Selection

ROWS = np.arange(12.0).reshape(4, 3)


def npy_bytes(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def parquet_bytes(columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("array", [ROWS, np.asfortranarray(ROWS), ROWS.astype(">i4")])
def test_npy_is_mapped(tmp_path, array):
    (path := tmp_path / "no-suffix").write_bytes(npy_bytes(array))
    table = read_table(path, Selection(columns=("2", "0"), weight="1"))
    assert not table.source.flags.owndata and not table.source.flags.writeable
    assert_array_equal(table.rows(), ROWS[:, [2, 0]])
    assert_array_equal(table.weights, ROWS[:, 1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npy_bytes(ROWS)[:-1], "cut short"),
        (npy_bytes(ROWS)[:20], "unreadable"),
        (npy_bytes(ROWS) * 2, "one array"),
        (npy_bytes(ROWS.astype(object)), "never unpickled"),
        (npy_bytes(ROWS[:0]), "no rows"),
        (npy_bytes(ROWS[:, :0]), "no columns"),
        (npy_bytes(ROWS[None]), "reshape"),
        (parquet_bytes({"a": [1]})[:-5], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_files(tmp_path, content, message):
    (path := tmp_path / "data").write_bytes(content)
    with pytest.raises(ShardfuseError, match=message):
        read_table(path)


@pytest.mark.parametrize("format", ["text", "npy", "parquet"])
def test_pipes_and_one_spelling_of_labels(format):
    content = {
        "text": b"1.0\n2.50\n1\n",
        "npy": npy_bytes(np.float32([1, 2.5, 1])),
        "parquet": parquet_bytes({"0": [1, 2.5, 1]}),
    }[format]
    reader, writer = os.pipe()
    os.write(writer, content)
    os.close(writer)
    table = read_table(f"/dev/fd/{reader}", Selection(rest_labelled=True))
    os.close(reader)
    assert (table.labels, table.rows().tolist()) == ({"0": ("1", "2.5")}, [[0], [1], [0]])


def test_arrays():
    assert read_table(ROWS).source is ROWS
    assert read_table([True, False]).rows().tolist() == [[1], [0]]
    assert_array_equal(read_table(np.ma.masked_equal([1, 2], 2)).rows(), [[1], [np.nan]])
    ids = read_table(np.array([2**60, 2**60 + 1]), Selection(rest_labelled=True))
    assert ids.labels == {"0": (str(2**60), str(2**60 + 1))}
    mixed = read_table([["a", 1.5], [np.nan, 2]], Selection(labelled=("0",)))
    assert_array_equal(mixed.rows(), [[0, 1.5], [np.nan, 2]])
    weighted = read_table(ROWS, Selection(weight="0"))
    assert (len(weighted), weighted.locate(0), weighted.columns) == (3, "row 2", ("1", "2"))
    *_, last = stream_table(np.zeros((300_000, 1)))
    assert last.locate(len(last) - 1) == "row 300000"


def test_a_model_dictates_unnamed_columns():
    assert_array_equal(read_table(ROWS, Selection(("2",), unnamed_width=3)).rows(), ROWS[:, 2:])
    table = read_table(ROWS, Selection(("c", "b", "a"), labelled=("b",), unnamed_width=3))
    assert (table.columns, table.labels) == (("c", "b", "a"), {"b": ("1", "4", "7", "10")})
    for width in (0, 2):
        with pytest.raises(ShardfuseError, match="header"):
            read_table(ROWS, Selection(("0", "1"), unnamed_width=width))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames(make):
    frame = make({"x": [1, None, 3], "g": ["b", None, "a"], "note": ["p", "q", "r"]})
    with pytest.warns(ShardfuseWarning, match="'note'"):
        table = read_table(frame, Selection(labelled=("G",), keep=("note",)))
    assert (table.columns, table.labels) == (("x", "g"), {"g": ("b", "a")})
    assert_array_equal(table.rows(), [[1, 0], [np.nan, np.nan], [3, 1]])
    assert table.kept.to_pydict() == {"note": ["p", "q", "r"]}


def test_pandas_habits(tmp_path):
    assert read_table(pd.DataFrame(ROWS)).unnamed_width == 3
    assert read_table(pd.Series([1.0])).unnamed_width == 1
    assert read_table(pl.Series("x", [1.0])).columns == ("x",)
    pd.DataFrame({"x": [1.0, 2]}, pd.Index([7, 3], name="id")).to_parquet(tmp_path / "t")
    assert read_table(tmp_path / "t").columns == ("x",)
    with pytest.raises(ShardfuseError, match="row 3, column 'x': 'oops'"):
        read_table(pd.DataFrame({"x": [1, 2, "oops"]}))
    for frame in (
        pd.DataFrame({"g": pd.Categorical(["b", "a"])}),
        pl.DataFrame({"g": ["b", "a"]}, {"g": pl.Categorical}),
    ):
        assert read_table(frame, Selection(rest_labelled=True)).labels == {"g": ("b", "a")}


def test_heavy_libraries_stay_unloaded(tmp_path):
    np.save(tmp_path / "a.npy", ROWS)
    (tmp_path / "b.parquet").write_bytes(parquet_bytes({"x": [1, None], "g": ["a", None]}))
    script = """
import sys
from shardfuse.io.tables.reading import read_table, Selection
read_table("a.npy", Selection(weight="1"))
assert "pyarrow" not in sys.modules
read_table("-", Selection(labelled=("g",), keep=("x",)))
assert "pyarrow.compute" not in sys.modules
read_table("b.parquet", Selection(labelled=("g",)))
assert "pandas" not in sys.modules
"""
    subprocess.run(
        [sys.executable, "-c", script], input=b"x,g\n-1,a\nNA,\n", cwd=tmp_path, check=True
    )
