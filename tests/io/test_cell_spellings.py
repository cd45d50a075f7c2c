"""Missing values, captions and formatted numbers give the clean table's values."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import shardfuse
from shardfuse import ReadOptions, ShardfuseError, ShardfuseWarning
from shardfuse.io.tables import opening
from shardfuse.io.tables.reading import read_table, stream_table
from shardfuse.table import Selection

pytestmark = pytest.mark.filterwarnings("error")

NAN = np.nan
DEPTHS = np.random.default_rng(0).normal(30, 4, 60).round(1)


@pytest.fixture
def read(tmp_path):
    def read(content, options=None, **selection):
        (path := tmp_path / "data.csv").write_text(content, encoding="utf-8")
        return read_table(path, Selection(**selection), ReadOptions(**options or {}))

    return read


def column(cells, delimiter=","):
    return f"n{delimiter}v\n" + "".join(f'{i}{delimiter}"{c}"\n' for i, c in enumerate(cells))


def labels_of(table):
    names = table.labels["v"]
    return [None if np.isnan(code) else names[int(code)] for code in table.rows()[:, -1]]


@pytest.mark.parametrize("marker", ["?", ".", "***", "---", "\u2014", " ? ", r"\N"])
@pytest.mark.parametrize("before", [0, 400])
def test_punctuation_is_missing(read, monkeypatch, marker, before):
    monkeypatch.setattr(opening, "PIECE_BYTES", 256)
    found = read(column([1.5] * before + [marker, marker, 2.5])).rows()[before:, 1]
    assert_array_equal(found, [NAN, NAN, 2.5])


def test_punctuation_with_no_numbers_is_text(read):
    assert labels_of(read(column("+-+"), labelled=("v",))) == ["+", "-", "+"]
    with pytest.warns(ShardfuseWarning, match="not numeric: 'v'"):
        read(column("+-+"))


def saved(kind, values, folder):
    frame = pd.DataFrame({"0": values})
    if kind == "csv":
        (folder / "t").write_text("\n".join(map(str, values)))
    elif kind == "parquet":
        frame.astype("float32").to_parquet(folder / "t")
    return {"array": values, "float32": np.float32(values), "frame": frame}.get(kind, folder / "t")


@pytest.mark.parametrize("kind", ["csv", "parquet", "array", "float32", "frame"])
@pytest.mark.parametrize("code", [-99.99, -999, -999.9])
def test_far_runs_of_nines_are_missing(tmp_path, kind, code):
    source = saved(kind, np.r_[code, DEPTHS, code], tmp_path)
    with pytest.warns(ShardfuseWarning, match=f"{code} is far.*read as missing"):
        whole, (block,) = read_table(source), stream_table(source)
        assert read_table(source, Selection(missing="drop")).dropped == 2
    for table in (whole, block):
        np.testing.assert_allclose(table.rows()[:, 0], np.r_[NAN, DEPTHS, NAN], 1e-6)
    real = read_table(source, options=ReadOptions(sentinels=False))
    assert real.rows()[0, 0] == pytest.approx(code)


@pytest.mark.parametrize(
    "values", [np.r_[DEPTHS * 100 - 3500, -999, -999], [-99, -98.5, -97], [-999], [-9, 1, 2, 3]]
)
def test_nines_among_their_like_are_values(values):
    assert_array_equal(read_table(np.array(values)).rows()[:, 0], values)


def test_two_codes_and_a_dead_sensor():
    rows = np.c_[np.r_[-999, -9999, DEPTHS], np.full(62, -9999)]
    with pytest.warns(ShardfuseWarning):
        assert np.isnan(read_table(rows).rows()).sum(0).tolist() == [2, 62]
    assert rows[0, 0] == -999  # the caller's array is left alone


@pytest.mark.parametrize("kind", ["csv", "parquet", "array"])
@pytest.mark.parametrize("code", [9999, -777.7])
def test_other_far_values_get_a_warning_whose_remedy_works(tmp_path, kind, code):
    source = saved(kind, np.r_[code, DEPTHS, code], tmp_path)
    with pytest.warns(ShardfuseWarning, match=f"{code} is far.*--na-values"):
        assert not np.isnan(read_table(source).rows()).any()
    rows = read_table(source, options=ReadOptions(na_values=code)).rows()
    assert np.flatnonzero(np.isnan(rows)).tolist() == [0, 61]


def test_a_model_remembers_its_na_values(cli, tmp_path):
    rows = "".join(f"{depth},{'ab'[i % 2]}\n" for i, depth in enumerate(DEPTHS))
    (tmp_path / "t.csv").write_text("v,g\nlost,a\n-1.0,lost\n" + rows)
    cli("fit", "t.csv", "-k", 1, "--as", "g=categorical", "--na-values", "-1,lost")
    model = shardfuse.load(tmp_path / "t.json")
    assert list(model.family.labels["g"]) == ["a", "b"]
    assert model.logpdf(pd.DataFrame({"v": [-1], "g": ["lost"]})) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ("1 NA 2 ? NaN", ["1", None, "2", None, None]),
        ("yes NA no", ["yes", None, "no"]),
        ("DE NA FR NA", ["DE", "NA", "FR", "NA"]),
        ("TRUE true False NA", ["True", "True", "False", None]),
    ],
)
def test_labels(read, cells, labels):
    assert labels_of(read(column(cells.split()), labelled=("v",))) == labels


def test_one_na_with_no_other_sign_of_r_is_a_name(read):
    assert labels_of(read("v,n\nLi,1\nNA,2\n", columns=("v",), labelled=("v",))) == ["Li", "NA"]
    twice = read("v,n\nLi,NA\nNA,2\n", columns=("v",), labelled=("v",))
    assert labels_of(twice) == ["Li", None]


def test_a_model_keeps_its_own_spelling_of_labels(tmp_path):
    (tmp_path / "m.json").write_text(
        '{"format": "shardfuse", "version": 1, "family": "categorical", "columns": ["v"], '
        '"labels": {"v": ["NA", "TRUE"]}, "rows": 100, "weights": [1], '
        '"parameters": {"probability": [[0.25, 0.75]]}}'
    )
    (tmp_path / "t.csv").write_text("v\nNA\nTrue\nTRUE\n")
    scores = shardfuse.load(tmp_path / "m.json").logpdf(tmp_path / "t.csv")
    np.testing.assert_allclose(np.exp(scores), [0.25, 0.75, 0.75], atol=0.02)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,200.50", "-$3.00", "($4.00)", "$ -", "", "0"], [1200.5, -3, -4, 0, NAN, 0]),
        (["$1,200", "$15"], [1200, 15]),
        (["1.200,50", "7,25", "2.000"], [1200.5, 7.25, 2000]),
        (["1\u00a0200,5 €", "\u22123 €"], [1200.5, -3]),
        (["1'200.5", "8"], [1200.5, 8]),
        (["1,234,567", "12,34,567", "1,000"], [1234567, 1234567, 1000]),
        (["12%", "0.5 %"], [12, 0.5]),
    ],
)
def test_formatted_numbers(read, cells, values):
    assert_array_equal(read(column(cells)).rows()[:, 1], values)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["$1", "$2", "€3"], "line 4.*one unit"),
        (["0.1", "0.2", "30%"], "line 4.*no unit"),
        (["1200.5", "2.5", "1,234"], "line 4.*separator"),
        (["1.5", "2.5", "3,5"], "line 4.*--decimal ,"),
        (["1.5", "2.5*", "3.5"], "line 3.*--na-values"),
    ],
)
def test_a_column_that_disagrees_with_itself(read, cells, message):
    with pytest.raises(ShardfuseError, match=message):
        read(column(cells))


@pytest.mark.parametrize(("mark", "value"), [(".", 1234), (",", 1.234)])
def test_an_ambiguous_comma_is_settled_by_either_remedy(read, mark, value):
    with pytest.raises(ShardfuseError, match=f"--decimal {mark}"):
        read(column(["1,234", "5"]))
    assert read(column(["1,234", "5"]), {"decimal": mark}).rows()[0, 1] == value


@pytest.mark.parametrize(
    "top",
    [
        "id,a,b\n,m,kg\n",
        "id,a,b\n,%,%\n",
        "id,a,b\n--,---,-\n",
        'id,a,b\nWho,How far?,"How heavy, roughly?"\n"{""k"":""A1""}",{},"{""k"":""B2""}"\n',
        '"LOG7","hut","4","v2.1","daily"\n"id","a","b"\n"","m","kg"\n"","Avg","Max"\n',
    ],
)
def test_captions_under_the_header(read, top):
    with pytest.warns(ShardfuseWarning, match="units or captions"):
        table = read(top + "p,1.5,2\nq,3,4\n", exclude=("id",))
    assert (table.columns, table.rows().tolist()) == (("a", "b"), [[1.5, 2], [3, 4]])
    assert table.locate(0) == f"line {top.count(chr(10)) + 1}"


def test_what_is_no_caption(read):
    assert len(read("id,a\np,?\nq,NA\nr,1\n", exclude=("id",))) == 3
    with pytest.raises(ShardfuseError, match="line 2"):
        read("a,b\n" + "m,kg\n" * 4 + "1,2\n3,4\n" * 3)


def test_a_header_of_punctuation_and_a_title_taken_for_a_header(read):
    assert read("%\n1\n2\n").columns == ("%",)
    with pytest.warns(ShardfuseWarning, match="--skip-rows"):
        read("Rain report\na b\n1 2\n")
    assert read("Rain report\na b\n1 2\n", {"skip_rows": 1}).columns == ("a", "b")


def test_addresses_do_not_make_the_point_a_separator(read):
    assert read("host,ms\n10.100.200.100,1.234\n", exclude=("host",)).rows() == 1.234


def test_spaces_and_tabs_together(read):
    table = read('1.5   20\t"oak tree"\n2.5    7\t"elm"\n', labelled=("2",))
    assert table.rows().tolist() == [[1.5, 20, 0], [2.5, 7, 1]]


def test_a_quote_after_a_space(read):
    table = read('n, v\n1, "Nice"\n2, "Bath, ""UK"""\n3, "a\n, ""b"\n', labelled=("v",))
    assert labels_of(table) == ["Nice", 'Bath, "UK"', 'a\n, "b']


def test_a_station_report_is_read_once_the_messages_are_followed(read):
    report = (
        "Lakeside\nHeight 12 m, opened in 1990 by the town\n  year  sun  snow\n       hours  cm\n"
        "  1990  5.5  ---\n  1991  6.5* 3\n  1992  7.5  4  Unchecked\n"
    )
    with warnings.catch_warnings(action="ignore"):
        with pytest.raises(ShardfuseError, match=r"line 7.*remove the extra text"):
            read(report)
        report = report.replace("Unchecked", "")
        with pytest.raises(ShardfuseError, match=r"line 6, column 'sun': '6\.5\*'"):
            read(report)
        table = read(report, {"na_values": "6.5*"})
    assert_array_equal(table.rows(), [[1990, 5.5, NAN], [1991, NAN, 3], [1992, 7.5, 4]])


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8"])
@pytest.mark.parametrize("shift", range(4))
def test_long_text_in_wide_characters(tmp_path, encoding, shift):
    text = "n,v" + " " * shift + "\n" + "1,雨量😊很高\n" * 30_000
    (path := tmp_path / "t.csv").write_text(text, encoding=encoding)
    table = read_table(path, Selection(labelled=("v",)))
    assert (len(table), table.labels) == (30_000, {"v": ("雨量😊很高",)})


def test_a_no_break_space_makes_no_new_label(read):
    assert labels_of(read(column(["La Paz", "La\u00a0Paz"]), labelled=("v",))) == ["La Paz"] * 2


def test_numbers_in_na_values_leave_weights_alone(read):
    table = read("x,w\n9,9\n1,2\n", {"na_values": ["9"]}, weight="w")
    assert_array_equal(np.c_[table.rows(), table.weights], [[NAN, 9], [1, 2]])


def test_ordinary_shapes_of_data_get_no_warning():
    random = np.random.default_rng(0)
    sparse = np.where(random.random(3000) < 0.01, random.integers(250, 256, 3000), 0)
    rows = np.c_[sparse, random.poisson(0.3, 3000), random.lognormal(0, 3, 3000).round()]
    assert read_table(rows).view is None
    assert read_table(np.array([0, 0, 0, 0.02, 0.1, 1, 1])).view is None  # a flag, partly imputed
    assert read_table(np.array([0, 0, 50, 51, 52, 53, 54])).view is None


def test_a_column_of_one_marker_is_empty_and_not_text(read):
    assert np.isnan(read(column("???")).rows()[:, 1]).all()


def test_a_censored_first_value_is_no_caption(read):
    with pytest.raises(ShardfuseError, match=r"<0\.5"):
        read("v\n<0.5\n" + "\n".join(map(str, DEPTHS)))


def test_digits_are_grouped_in_threes_or_as_in_india(read):
    assert_array_equal(read(column(["12,34,567.5", "1,234.5"])).rows()[:, 1], [1234567.5, 1234.5])
    with pytest.raises(ShardfuseError, match="12 34 567"):
        read(column([*DEPTHS, "12 34 567"]))
