"""Tell an input's format by its first bytes, and open it."""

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

_SIGNATURE_BYTES = 256  # JSON may start with white space
_SIGNATURES = re.compile(
    rb"(?P<npy>\x93NUMPY)|(?P<parquet>PAR1[^ -~\t\r\n])"  # a text header may start with PAR1 too
    rb'|(?P<json>(\xef\xbb\xbf)?\s*\{\s*("|\}\s*\n))|(?P<array>\s*\[\s*[\[{])'
    rb"|(?P<archive>PK\x03\x04|\xd0\xcf\x11\xe0)"
    rb"|(?P<gz>\x1f\x8b)|(?P<bz2>BZh[1-9])|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<zst>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"  # pzstd starts with a skippable frame
)
_REFUSED = {
    "archive": "zip, NPZ and Excel files are not read; save the table as CSV, NPY or Parquet",
    "array": "a JSON array is not read; save it as JSON Lines, with one object on each line",
}
_FRAME_PROTOCOLS = ("iloc", "to_frame", "collect_schema", "__arrow_c_stream__", "__arrow_c_array__")


@contextmanager
def open_source(source: Any, options: ReadOptions) -> Iterator[Source]:
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            yield _open_path(os.fsdecode(source), options, stack)
        elif any(hasattr(source, name) for name in _FRAME_PROTOCOLS):
            from shardfuse.io.tables.typed import frame_source

            yield frame_source(source)
        elif hasattr(source, "columns"):  # as an array, its columns would be matched by position
            raise ShardfuseError(f"cannot read a {type(source).__name__}; convert it to Arrow")
        else:
            yield ArraySource("the array", source)


def _format(start: bytes) -> str | None:
    return match.lastgroup if (match := _SIGNATURES.match(start)) else None


def _open_path(path: str, options: ReadOptions, stack: ExitStack) -> Source:
    name = "stdin" if path == "-" else path
    if path not in ("-", "") and os.path.isdir(path):  # noqa: PTH112
        from shardfuse.io.tables.typed import folder_source

        return folder_source(path)
    with _read_errors(name):
        opened = nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb")  # noqa: SIM115
        file: IO[bytes] = stack.enter_context(opened)
        start = file.read(_SIGNATURE_BYTES)
        seekable = file.seekable() and file.tell() == len(start) and path != "-"
        if (kind := _format(start)) in ("gz", "bz2", "xz", "zst"):
            file = stack.enter_context(_decompressed(_Joined(_pieces(name, start, file)), kind))
            start, seekable = file.read(_SIGNATURE_BYTES), False
            kind = _format(start)
    pieces = _pieces(name, start, file)
    if kind in _REFUSED:
        raise ShardfuseError(f"{name}: {_REFUSED[kind]}")
    if kind not in ("npy", "parquet", "json"):
        from shardfuse.io.tables.text import TextSource

        return TextSource(name, pieces, options)
    if not seekable:
        file = scratch_file(stack)
        file.writelines(pieces)
    file.seek(0)
    if kind == "npy":
        return ArraySource(name, map_npy(name, file))
    from shardfuse.io.tables.typed import json_source, parquet_source

    return (json_source if kind == "json" else parquet_source)(name, file)


def _pieces(name: str, start: bytes, file: IO[bytes]) -> Iterator[bytes]:
    with _read_errors(name):
        yield start + file.read(PIECE_BYTES)
        yield from iter(partial(file.read, PIECE_BYTES), b"")


def _decompressed(file: Any, kind: Any) -> Any:
    """Python's bz2 and lzma files take a damaged later stream for the end, so neither is used."""
    if kind == "xz":
        return io.BufferedReader(_Joined(_xz_streams(file)))
    if kind == "bz2":
        import pyarrow as pa

        return pa.CompressedInputStream(file, "bz2")
    from xopen import xopen

    return xopen(file, "rb", threads=0, format=kind)


def _xz_streams(file: IO[bytes]) -> Iterator[bytes]:
    from lzma import FORMAT_XZ, LZMADecompressor

    data = b""
    while data or (data := file.read(2**16)):
        if data := data.lstrip(b"\0"):  # the format allows zeros between streams
            stream = LZMADecompressor(FORMAT_XZ)
            while not stream.eof:
                if stream.needs_input and not (data := data or file.read(2**16)):
                    raise EOFError("the last stream has no end")
                yield stream.decompress(data, PIECE_BYTES)
                data = stream.unused_data


@contextmanager
def _read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, ShardfuseError):
        raise
    except Exception as error:  # each decompressor has error types of its own
        if reason := getattr(error, "strerror", None):
            raise ShardfuseError(f"cannot read {name}: {reason}; check the path") from error
        raise ShardfuseError(
            f"{name} is damaged or cut short ({error}); copy or write it again"
        ) from error


class _Joined(io.RawIOBase):
    """Pieces of bytes as a file."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self.pieces, self.piece = filter(None, pieces), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (count := self.piece.readinto(buffer)):
            self.piece = io.BytesIO(next(self.pieces, b""))
        return count or self.piece.readinto(buffer)
