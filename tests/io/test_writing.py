import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from shardfuse.errors import ShardfuseError
from shardfuse.io.escaping import escape, unescape
from shardfuse.io.output import atomic_write, check_writable, locked
from shardfuse.io.tables.reading import read_table
from shardfuse.io.tables.writing import write_table
from shardfuse.table import Selection


def test_replacing_keeps_mode_and_links(tmp_path):
    real, link = tmp_path / "real.json", tmp_path / "link.json"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    with atomic_write(link) as file:
        file.write(b"new")
        assert real.read_text() == "old"
        assert set(tmp_path.glob("*.json")) == {real, link}
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode)) == ("new", 0o640)
    assert link.is_symlink()


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt),
        (SystemExit(143), SystemExit),
        (BrokenPipeError(), BrokenPipeError),
        (OSError(errno.ENOSPC, "No space left on device"), ShardfuseError),
    ],
)
def test_a_failed_write_changes_nothing(tmp_path, fault, raised):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(raised), atomic_write(path) as file:
        file.write(b"new")
        raise fault
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]


def test_a_fifo_is_written_directly(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    reader = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    with atomic_write(fifo) as file:
        file.write(b"rows")
    assert os.read(reader, 9) == b"rows"
    os.close(reader)


def test_check_writable(tmp_path):
    check_writable(tmp_path / "new")
    assert not list(tmp_path.iterdir())
    for path in (tmp_path, tmp_path / "absent" / "new"):
        with pytest.raises(ShardfuseError, match="folder"):
            check_writable(path)


def test_locked_updates_lose_nothing(tmp_path):
    (path := tmp_path / "count").write_text("0")

    def add_one(_):
        with locked(path), atomic_write(path) as file:
            file.write(b"%d" % (int(path.read_text()) + 1))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(add_one, range(12)))
    assert path.read_text() == "12"


def test_csv_text(capfdbinary):
    block = {"x": np.array([2.0, np.nan]), "=y": (np.array([1, 0]), ("-1", "@a"))}
    write_table("-", [block | {"k": pa.array(["-2.5", "=1+1"])}])
    assert capfdbinary.readouterr().out == b"x,'=y,k\n2,'@a,-2.5\n,-1,'=1+1\n"


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".npy", ".parquet"])
@pytest.mark.parametrize("width", [1, 3])
def test_floats_round_trip(tmp_path, suffix, width):
    random = np.random.default_rng(0)
    rows = random.normal(size=(50, width)) * 10.0 ** random.integers(-300, 300, (50, width))
    rows[[0, 7, -1], 0] = np.nan
    blocks = ({str(j): part[:, j] for j in range(width)} for part in np.split(rows, 2))
    write_table(path := tmp_path / f"out{suffix}", blocks, 50)
    assert_array_equal(read_table(path).rows(), rows)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_hostile_labels_round_trip(tmp_path, suffix):
    labels = ("=1+1", "'=x", "'plain", "\x1b[2Jx", 'a,"b"\nc', "-", "-3", "'\\n")
    block = {"+name\x07": (np.arange(len(labels)), labels), "n": np.arange(len(labels))}
    write_table(path := tmp_path / f"out{suffix}", [block])
    assert read_table(path, Selection(labelled=("+name\x07",))).labels == {"+name\x07": labels}
    assert suffix != ".csv" or not set(b"\x1b\x07") & set(path.read_bytes())


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("'\\=-1 a\"\t\n\x1b\x9bé", max_size=5))
def test_the_escape_is_reversible(text):
    assert unescape(escape(text)) == text


def test_npy_takes_only_numeric_labels(tmp_path):
    write_table(path := tmp_path / "out.npy", [{"g": (np.array([1, 0]), ("5", "7"))}], 2)
    with pytest.raises(ShardfuseError, match="'a'"):
        write_table(path, [{"g": (np.array([0]), ("a",))}], 1)
    assert np.load(path).tolist() == [[7], [5]]
