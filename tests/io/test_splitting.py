import numpy as np
import pytest

from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.io.tables import opening
from shardfuse.io.tables.reading import read_table
from shardfuse.io.tables.splitting import split
from shardfuse.io.tables.writing import write_table
from shardfuse.limits import MAX_SPLIT_FILES


@pytest.mark.parametrize("suffix", [".csv", ".npy", ".parquet"])
def test_every_row_goes_to_one_file(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(opening, "PIECE_BYTES", 64)
    source, ids = tmp_path / f"data{suffix}", np.arange(100)
    write_table(source, [{"0": ids, "1": ids % 2}], 100)
    paths = split(source, tmp_path / "out", shards=11, test_fraction=0.2)
    assert [path.stem for path in paths] == [*(f"shard{i:02}" for i in range(11)), "test"]
    *shards, test = (read_table(path).rows()[:, 0] for path in paths)
    assert ({len(shard) for shard in shards}, len(test)) == ({7, 8}, 20)
    assert sorted(np.concatenate([*shards, test])) == list(ids)
    before = [path.read_bytes() for path in paths]
    split(source, tmp_path / "out", shards=11, test_fraction=0.2)
    assert [path.read_bytes() for path in sorted((tmp_path / "out").iterdir())] == before
    even, odd = split(source, tmp_path / "by", by="1")
    assert (even.stem, read_table(odd).rows()[:, 0].tolist()) == ("0", list(ids[1::2]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_text_stays_as_it_is(tmp_path, encoding):
    content = 'x;"né"\r\n1,50;"a\nb"\r\nNA; c\r\n'.encode(encoding)
    (source := tmp_path / "data.csv").write_bytes(content)
    assert split(source, tmp_path / "out", shards=1)[0].read_bytes() == content


def test_names_are_safe_and_distinct(tmp_path):
    (source := tmp_path / "data.csv").write_text("x,g\n1,../up\n2,a\n3,A\n4,Test\n5,\n6,-f\n")
    names = {path.stem for path in split(source, tmp_path / "out", by="g")}
    assert names == {"_._up", "A", "a_2", "Test_2", "missing", "_f"}


def test_refusals_change_nothing(tmp_path):
    rows = "".join(f"{i},{i}\n" for i in range(MAX_SPLIT_FILES + 1))
    (source := tmp_path / "data.csv").write_text("x,g\n" + rows)
    paths = split(source, tmp_path, shards=3)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ShardfuseError, match=r"shard2\.csv"):
        split(source, tmp_path, shards=2)
    with pytest.raises(ShardfuseError, match="is the input"):
        split(paths[0], tmp_path, shards=3)
    with pytest.raises(ShardfuseError, match="limit"):
        split(source, tmp_path / "new", by="g")
    with pytest.raises(ShardfuseError, match="empty"):
        split(paths[0], tmp_path / "new", shards=500)
    with pytest.raises(UsageError):
        split(source, tmp_path, shards=2, by="g")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
