import bz2
import gzip
import lzma

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shardfuse.errors import ShardfuseError, ShardfuseWarning, UsageError
from shardfuse.io.tables import opening, spool
from shardfuse.io.tables.options import ReadOptions
from shardfuse.io.tables.reading import read_table, stream_table
from shardfuse.limits import MAX_CATEGORIES, MAX_COLUMNS, MAX_LINE_BYTES
from shardfuse.table import Selection

pytestmark = pytest.mark.filterwarnings("error")

NAN = np.nan
PLAIN = "a,b\n0.5,2\n-3,4.25\n"
VALUES = [[0.5, 2], [-3, 4.25]]


@pytest.fixture
def read(tmp_path):
    def read(content, options=None, **selection):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, Selection(**selection), ReadOptions(**options or {}))

    return read


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.rstrip(),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", "|"),
        PLAIN.replace(",", ", "),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", ",\n"),
        PLAIN.replace("\n", "\n\n"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("utf-8-sig"),
        gzip.compress(PLAIN.encode()),
        bz2.compress(PLAIN.encode()),
        lzma.compress(PLAIN.encode()),
        "Monthly report\n\n" + PLAIN,
        "Report,\n" + PLAIN,
        "# made by: me, today\n" + PLAIN,
        "sep=;\n" + PLAIN.replace(",", ";"),
        "# a b\n  0.5    2 \n -3   4.25\n",
        '"a" "b"\n"1" 0.5 2\n"2" -3 4.25\n',
        '"a","b"\n"0,5","2"\n"-3","4,25"\n',
        ",a,b\n0,0.5,2\n1,-3,4.25\n",
        ",Unnamed: 0,a,b\n0,0,0.5,2\n1,1,-3,4.25\n",
        "a,b\n0.5,2,\n-3,4.25,\n",
    ],
    ids=lambda content: ascii(content[:24]) if isinstance(content, str) else "bytes",
)
def test_forms_of_one_table(read, content):
    table = read(content)
    assert (table.columns, table.unnamed_width) == (("a", "b"), None)
    assert_array_equal(table.rows(), VALUES)


@pytest.mark.parametrize(
    ("content", "columns", "rows"),
    [
        (",0,1\n0,2,3\n", ("0", "1"), [[2, 3]]),
        ("1,2,3", ("0", "1", "2"), [[1, 2, 3]]),
        ("1\n2\n3\n", ("0",), [[1], [2], [3]]),
        ("NA,1\n2,3\n", ("0", "1"), [[NAN, 1], [2, 3]]),
        (",1\n2,3\n", ("0", "1"), [[NAN, 1], [2, 3]]),
        ('"0","1"\n2,3\n', ("0", "1"), [[2, 3]]),
        ("wind speed\n1,5\n", ("wind speed",), [[1.5]]),
        ("a\n1\n\n3\n\n\n", ("a",), [[1], [NAN], [3]]),
        ("a,b\n1,\n2,#N/A\n", ("a", "b"), [[1, NAN], [2, NAN]]),
        ('"a\nb",c\n1,2\n', ("a\nb", "c"), [[1, 2]]),
    ],
)
def test_header_and_missing_value_rules(read, content, columns, rows):
    table = read(content)
    assert table.columns == columns
    assert_array_equal(table.rows(), rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("a,b\n1", "line 2.*1 cell"),
        ("a,b\n1,2\n\n3,oops\n5,6\n", "line 4, column 'b': 'oops'"),
        ("1,oops\n3,4\n5,6\n", "line 1, column '1'.*--header"),
        ("a,b\n1,2\n3,4\n5", "line 4.*1 cell"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3.*3 cell"),
        ('a,b\n1,1\n2,"2\n3,3\n', "line 3: a quote"),
        ('a,b\n1,1\n2,"2\n3,"3"\n', "line 3: a quote"),
        ('a,b\n"1,234",1\n"2,500",2\n', "line 2.*--decimal"),
        ("1,5\n-0,25\n", "--decimal"),
        ("a, A \n1,2\n", "both named"),
        ("a,b\nx,y\nz,w\n", "no numeric columns"),
        (gzip.compress(PLAIN.encode() * 50)[:-9], "cut short"),
        ('[\n  {"a": 1}\n]', "JSON Lines"),
        (b"PK\x03\x04abcd", "Excel"),
        (b"a\n" + b"1" * (MAX_LINE_BYTES + 1), "line 2: longer than the limit"),
        (b"1," * MAX_COLUMNS + b"1\n", "transpose"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_refusals(read, content, message):
    with pytest.raises(ShardfuseError, match=message):
        read(content)


def test_options_override_the_rules(read):
    options = {"delimiter": ":", "decimal": ",", "skip_rows": 2, "header": True}
    table = read("9\n9\n1:2\n3,5:4\n", options)
    assert (table.columns, table.rows().tolist(), table.locate(0)) == (
        ("1", "2"),
        [[3.5, 4]],
        "line 4",
    )
    assert read("é,b\n1,2\n".encode("cp850"), {"encoding": "cp850"}).columns == ("é", "b")
    assert read("é,b\n1,2\n".encode("cp1252")).columns == ("é", "b")


@pytest.mark.parametrize(
    "bad", [{"delimiter": "ab"}, {"decimal": "x"}, {"encoding": "hex"}, {"skip_rows": -1}]
)
def test_bad_options(bad):
    with pytest.raises(UsageError):
        ReadOptions(**bad)


def test_what_is_left_out_is_named(read):
    content = "a,day,ok,town\n1,2024-01-02,true,Oslo\n2,2024-01-03,FALSE,Rome\n"
    with pytest.warns(ShardfuseWarning, match="'day', 'ok';") as caught:
        assert read(content, exclude=("Town",)).columns == ("a",)
    assert len(caught) == 1
    assert read(content, columns=("ok", "a")).rows().tolist() == [[1, 1], [0, 2]]
    with pytest.warns(ShardfuseWarning, match="line 3"):
        assert len(read("a,b\n1,2\n,\n3,4\n")) == 2
    with pytest.raises(ShardfuseError, match="line 4: the last row looks like totals"):
        read("g,a\nx,1\ny,2\nTotal,3\n", exclude=("g",))
    with pytest.warns(ShardfuseWarning, match="as a header"):
        assert read("g,2019,2020\nx,1,2\n", exclude=("g",)).columns == ("2019", "2020")
    with pytest.warns(ShardfuseWarning, match="--no-header"):
        assert len(read("0,1\n1.0,2.5\n")) == 1


def test_identifiers_are_left_out_unless_asked_for(read):
    with pytest.warns(ShardfuseWarning, match="identifiers: 'userId'"):
        assert read("userId,x\n7,1.5\n").columns == ("x",)
    assert read("userId,x\n7,1.5\n", numeric=("userid",)).columns == ("userId", "x")


def test_labels_weights_and_kept_text(read):
    table = read(
        "g,w,x\nzero,0,1\n EU ,1,1.50\n1.0,2,2\n,1,3\n1,1,4\n12345678901234567891,1,5\n",
        labelled=("g",),
        weight="w",
        missing="drop",
        keep=("x",),
    )
    assert table.labels == {"g": ("EU", "1", "12345678901234567891")}
    assert table.rows().tolist() == [[0, 1.5], [1, 2], [1, 4], [2, 5]]
    assert (table.weights.tolist(), table.dropped) == ([1, 2, 1, 1], 1)
    assert table.kept.to_pydict() == {"x": ["1.50", "2", "4", "5"]}
    assert [table.locate(i) for i in range(4)] == ["line 3", "line 4", "line 6", "line 7"]


@pytest.mark.parametrize("weight", ["-1", "inf", ""])
def test_bad_weights(read, weight):
    with pytest.raises(ShardfuseError, match=r"line 3, column 'w'.*weight"):
        read(f"x,w\n1,1\n2,{weight}\n", weight="w")


def test_late_faults(read, monkeypatch):
    monkeypatch.setattr(opening, "PIECE_BYTES", 256)
    start = "a,b\n" + "1,\n" * 500
    with pytest.raises(ShardfuseError, match="line 502, column 'b': 'oops'"):
        read(start + "2,oops\n")
    with pytest.raises(ShardfuseError, match=r"line 502.*--encoding"):
        read((start + "2,é\n").encode("cp1252"), labelled=("b",))
    with pytest.raises(ShardfuseError, match="line 2, column 'b': the value is missing"):
        read(start, missing="error")
    assert read(start + "2,3\n" + start[4:], missing="drop").dropped == 1000


def test_too_many_labels(read):
    with pytest.raises(ShardfuseError, match="limit"):
        read("town\n" + "".join(f"u{i}\n" for i in range(MAX_CATEGORIES + 1)), rest_labelled=True)


@pytest.mark.parametrize("piece", [7, 100, 2**20])
def test_block_size_changes_nothing(tmp_path, monkeypatch, piece):
    monkeypatch.setattr(opening, "PIECE_BYTES", piece)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 500)
    random = np.random.default_rng(0)
    spellings = {"b": "b", '"x\n,""y"""': 'x\n,"y"', '5" nail': '5" nail', "é": "é"}
    text, lines, labels = "Title\nn,g\n", [], []
    for i, cell in enumerate(random.choice(list(spellings), 150)):
        text += "\n" * random.integers(2)
        lines.append(f"line {text.count(chr(10)) + 1}")
        labels.append(spellings[cell])
        text += f"{i},{cell}\n"
    path = tmp_path / "data.csv"
    path.write_text(text, encoding="utf-8")
    selection = Selection(labelled=("g",))
    whole, blocks = read_table(path, selection), list(stream_table(path, selection))
    order = tuple(dict.fromkeys(labels))
    assert isinstance(whole.source, np.memmap)
    assert whole.labels == blocks[-1].labels == {"g": order}
    assert whole.rows().tolist() == [[i, order.index(g)] for i, g in enumerate(labels)]
    assert_array_equal(np.concatenate([block.rows() for block in blocks]), whole.rows())
    assert [whole.locate(i) for i in range(150)] == lines
    assert [block.locate(i) for block in blocks for i in range(len(block))] == lines
