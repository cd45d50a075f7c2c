"""Reading the JSON documents in a model file."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import orjson

from shardfuse.errors import ShardfuseError
from shardfuse.io.output import PathName
from shardfuse.limits import MAX_MODEL_BYTES, MAX_MODEL_NESTING

SUFFIXES = (".json", ".model")
_NOT_SPACE = re.compile(r"\S")


def read_documents(path: PathName) -> Iterator[Any]:
    """Yield each document; `-` is stdin.

    orjson reads one-line documents several times as fast as the standard library, but only the
    latter can find where a document of many lines ends.
    """
    with nullcontext(sys.stdin.buffer) if os.fspath(path) == "-" else Path(path).open("rb") as file:
        if os.fspath(path) != "-":
            check_size(os.fstat(file.fileno()).st_size)
        while start := file.read(1):
            if start.isspace():
                continue
            if start not in b"{\xef\xfe\xff":  # a brace or a byte order mark
                raise ShardfuseError("not a shardfuse model; `shardfuse fit` makes one from data")
            content = start + file.readline(MAX_MODEL_BYTES)
            check_size(len(content))
            try:
                yield orjson.loads(content)
            except orjson.JSONDecodeError:
                whole = bytearray(content)
                while piece := file.read(2**20):
                    whole += piece
                    check_size(len(whole))
                yield from _free_form(whole)


def check_size(size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise ShardfuseError(
            f"past the limit of {MAX_MODEL_BYTES:,} bytes for a model file; give many models as "
            "a folder or on stdin"
        )


def _free_form(content: bytearray) -> Iterator[Any]:
    """Documents that people have laid out over several lines."""
    try:
        text, decoder = content.decode(json.detect_encoding(content)), json.JSONDecoder()
        position = 0
        while start := _NOT_SPACE.search(text, position):
            document, position = decoder.raw_decode(text, start.start())
            yield document
    except RecursionError:
        raise ShardfuseError(
            f"nested past the limit of about {MAX_MODEL_NESTING:,} levels"
        ) from None
    except ValueError as error:
        raise ShardfuseError(f"not valid JSON ({error}); copy or fit it again") from None
