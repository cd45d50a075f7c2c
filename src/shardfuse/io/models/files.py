"""Reading and writing model files, and guarding what they replace."""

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
from shardfuse.io.models.format import FORMAT, from_document, to_document
from shardfuse.io.output import PathName, atomic_write, check_writable
from shardfuse.limits import MAX_MODEL_BYTES, MAX_MODEL_NESTING
from shardfuse.mixture.fitted import Fitted

SUFFIXES = (".json", ".model")
_NOT_SPACE = re.compile(r"\S")


def write_model(model: Fitted, path: PathName) -> None:
    with atomic_write(path) as file:
        file.write(model_bytes(model))


def model_bytes(model: Fitted) -> bytes:
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    return orjson.dumps(to_document(model), option=options)


def model_paths(path: PathName) -> list[str]:
    """Return the path or, for a folder, the model files in it."""
    if not Path(path).is_dir() or os.fspath(path) == "-":
        return [os.fspath(path)]
    try:
        inside = [p for p in Path(path).iterdir() if p.suffix.lower() in SUFFIXES]
    except OSError as error:
        raise ShardfuseError(f"cannot read {path}: {error.strerror}") from error
    if found := sorted(str(p) for p in inside if not p.name.startswith(".")):
        return found
    raise ShardfuseError(f"{path}: the folder holds no .json or .model file; run fit first")


def read_models(path: PathName) -> Iterator[tuple[str, Fitted]]:
    """Yield a name and a model for each one in a file; `-` is stdin."""
    name, count = "stdin" if os.fspath(path) == "-" else os.fspath(path), 0
    shown = name
    try:
        for count, document in enumerate(_documents(path), 1):
            shown = name if count == 1 else f"{name} (model {count})"
            yield shown, from_document(document, shard_name(shown))
    except OSError as error:
        raise ShardfuseError(f"cannot read {name}: {error.strerror}; check the path") from error
    except ShardfuseError as error:
        raise ShardfuseError(f"{shown}: {error}") from None
    if not count:
        raise ShardfuseError(f"{name}: empty, so not a model; check the step that wrote it")


def read_model(path: PathName) -> Fitted:
    models = read_models(path)
    name, model = next(models)
    if next(models, None) is not None:
        raise ShardfuseError(f"{name} holds several models, where one is needed; combine them")
    return model


def shard_name(path: str) -> str | None:
    """A file's name without its folders, as valid text. A pipe or an array has none."""
    return os.fsencode(Path(path).name).decode(errors="replace") if Path(path).is_file() else None


def _documents(path: PathName) -> Iterator[Any]:
    with nullcontext(sys.stdin.buffer) if os.fspath(path) == "-" else Path(path).open("rb") as file:
        if os.fspath(path) != "-":
            _check_size(os.fstat(file.fileno()).st_size)
        while start := file.read(1):
            if start.isspace():
                continue
            if start not in b"{\xef\xfe\xff":  # a brace or a byte order mark
                raise ShardfuseError("not a shardfuse model; `shardfuse fit` makes one from data")
            content = start + file.readline(MAX_MODEL_BYTES)
            _check_size(len(content))
            try:
                yield orjson.loads(content)
            except orjson.JSONDecodeError:
                whole = bytearray(content)
                while piece := file.read(2**20):
                    whole += piece
                    _check_size(len(whole))
                yield from _free_form(whole)


def _check_size(size: int) -> None:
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


def guard_output(path: PathName, chosen: bool, update: bool = False) -> None:
    """Refuse, before any work, an output that cannot or must not be replaced.

    `chosen` says that the user named it, so that it may replace a file of another kind.
    """
    check_writable(path)
    if os.fspath(path) == "-" or not Path(path).is_file() or update:
        return
    try:
        document = next(_documents(path), None)
    except (OSError, ShardfuseError):
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        if not chosen:
            raise ShardfuseError(
                f"{path} exists and is not a shardfuse model; move it, or name the output with -o"
            )
    elif isinstance(record := document.get("record"), dict) and record.get("updated"):
        raise ShardfuseError(
            f"{path} was built by --update, and its history may exist nowhere else; add to it "
            "with combine --update, name another output with -o, or delete it"
        )
