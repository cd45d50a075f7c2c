"""Tell an input's format by its content, and open it."""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

from shardfuse.errors import ShardfuseError
from shardfuse.io.tables.arrays import ArraySource, map_npy
from shardfuse.io.tables.options import ReadOptions
from shardfuse.io.tables.source import Source
from shardfuse.io.tables.spool import scratch_file

PIECE_BYTES = 2**21

_NPY = re.compile(rb"\x93NUMPY")
_PARQUET = re.compile(rb"PAR1[^ -~\t\r\n]")  # a text header may start with PAR1 too
_ARCHIVE = re.compile(rb"PK\x03\x04|\xd0\xcf\x11\xe0")


@contextmanager
def open_source(source: Any, options: ReadOptions) -> Iterator[Source]:
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            yield _open_path(os.fsdecode(source), options, stack)
        elif type(source).__module__.partition(".")[0] in ("pandas", "polars", "pyarrow"):
            from shardfuse.io.tables.frames import frame_source

            yield frame_source(source)
        else:
            yield ArraySource("the array", source)


def _open_path(path: str, options: ReadOptions, stack: ExitStack) -> Source:
    name = "stdin" if path == "-" else path
    with _read_errors(name):
        opened = nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb")  # noqa: SIM115
        file: IO[bytes] = stack.enter_context(opened)
        start = file.read(8)
        mappable = file.seekable() and file.tell() == len(start) and path != "-"
        if not (_NPY.match(start) or _PARQUET.match(start)):
            from xopen import xopen

            rejoined = io.BufferedReader(_Rejoined(start, file))
            file = stack.enter_context(xopen(rejoined, "rb", threads=0))
            start, mappable = file.read(8), False
    if _ARCHIVE.match(start):
        raise ShardfuseError(
            f"{name}: zip, NPZ and Excel files are not read; save the table as CSV, NPY or Parquet"
        )
    pieces = _pieces(name, start, file)
    if not (_NPY.match(start) or _PARQUET.match(start)):
        from shardfuse.io.tables.text import TextSource

        return TextSource(name, pieces, options)
    if not mappable:
        copy = scratch_file(stack)
        copy.writelines(pieces)
        file = copy
    file.seek(0)
    if _NPY.match(start):
        return ArraySource(name, map_npy(name, file))
    from shardfuse.io.tables.frames import ParquetSource

    return ParquetSource(name, file)


def _pieces(name: str, start: bytes, file: IO[bytes]) -> Iterator[bytes]:
    with _read_errors(name):
        first = start + file.read(PIECE_BYTES)
    yield first
    with _read_errors(name):
        yield from iter(partial(file.read, PIECE_BYTES), b"")


@contextmanager
def _read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # each decompressor has error types of its own
        if reason := getattr(error, "strerror", None):
            remedy = (
                "name the tables in it"
                if isinstance(error, IsADirectoryError)
                else "check the path"
            )
            raise ShardfuseError(f"cannot read {name}: {reason}; {remedy}") from error
        raise ShardfuseError(
            f"{name} is damaged or cut short ({error}); copy or write it again"
        ) from error


class _Rejoined(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, start: bytes, rest: Any) -> None:
        self.start, self.rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self.start.readinto(buffer) or self.rest.readinto(buffer)
