"""Reading and writing model files."""

import os
from collections.abc import Iterator
from pathlib import Path

import orjson

from shardfuse.errors import ShardfuseError
from shardfuse.io.models.documents import SUFFIXES, check_size, read_documents
from shardfuse.io.models.format import from_document, to_document
from shardfuse.io.output import PathName, atomic_write
from shardfuse.io.overwriting import guard_model
from shardfuse.mixture.fitted import Fitted


def write_model(model: Fitted, path: PathName, start: PathName | None = None) -> None:
    """Write a model atomically. `start` is the file that it was refined from, if that is known."""
    content = model_bytes(model)
    guard_model(path, model, start=start)
    with atomic_write(path) as file:
        file.write(content)


def model_bytes(model: Fitted) -> bytes:
    """Return a model's file, after reading it back: what `load` would refuse is never written."""
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    try:
        content = orjson.dumps(to_document(model), option=options)
        check_size(len(content))
        from_document(orjson.loads(content), None)
    except (ShardfuseError, orjson.JSONEncodeError) as error:
        raise ShardfuseError(
            f"the model was not written, as it could not be loaded again ({error}); look for "
            "extreme values or weights in the data"
        ) from None
    return content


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
        for count, document in enumerate(read_documents(path), 1):
            shown = name if count == 1 else f"{name} (model {count})"
            yield shown, from_document(document, shard_name(shown))
    except OSError as error:
        raise ShardfuseError(f"cannot read {name}: {error.strerror}; check the path") from error
    except ShardfuseError as error:
        raise ShardfuseError(f"{shown}: {error}") from None
    if not count:
        raise ShardfuseError(f"{name}: empty, so not a model; check the step that wrote it")


def read_model(path: PathName) -> Fitted:
    """Return the only model in a file."""
    models = read_models(path)
    name, model = next(models)
    if next(models, None) is not None:
        raise ShardfuseError(f"{name} holds several models, where one is needed; combine them")
    return model


def shard_name(path: str) -> str | None:
    """Return a file's or folder's own name, as valid text. A pipe or an array has none."""
    if not (os.path.isfile(path) or os.path.isdir(path)):  # noqa: PTH112, PTH113
        return None
    return os.fsencode(Path(os.path.abspath(path)).name).decode(errors="replace")  # noqa: PTH100
