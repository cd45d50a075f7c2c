"""The models that a command is given: objects, files, folders and streams."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from shardfuse.api.model import Model
from shardfuse.errors import UsageError
from shardfuse.io.models.files import model_paths, read_models
from shardfuse.io.output import PathName
from shardfuse.mixture.provenance import Input, natural_key
from shardfuse.progress import report

Models = Mapping[Any, Model] | Iterable[Model | PathName] | Model | PathName


def read_inputs(models: Models, output: PathName | None = None) -> Iterator[Input]:
    """Yield every model among these objects, files, folders and streams."""
    return (item for name, model in _named(models) for item in _read(name, model, output))


def read_latest(models: Models, count: int | None, output: PathName | None = None) -> list[Input]:
    """Return every model, or at least the last `count` shards' own ones in order of name."""
    named = list(_named(models))
    if count is not None:
        named.sort(key=lambda pair: natural_key(pair[0]), reverse=True)
    inputs: list[Input] = []
    for name, model in named:
        # Whether a combined model counts depends on which shards all the others hold.
        if count is not None and len(inputs) >= count and not any(i.is_result for i in inputs):
            break
        inputs += _read(name, model, output)
        report("Reading models", len(inputs))
    return inputs


def _named(models: Models) -> Iterator[tuple[str, Model | None]]:
    """Yield each model's name and the model, or each file's path and None."""
    given = [models] if isinstance(models, Model | str | os.PathLike) else models
    given = given.values() if isinstance(given, Mapping) else given
    for index, item in enumerate(given):
        if isinstance(item, Model):
            yield f"models[{index}]", item
        elif isinstance(item, str | os.PathLike):
            yield from ((path, None) for path in model_paths(item))
        else:
            raise UsageError(
                f"models[{index}] is a {type(item).__name__}, not a Model or a path; "
                "from_sklearn converts a GaussianMixture"
            )


def _read(name: str, model: Model | None, output: PathName | None) -> Iterator[Input]:
    if model is not None:
        return iter([Input(name, model)])
    is_file = output is not None and os.fspath(output) != "-"
    is_output = is_file and os.path.realpath(name) == os.path.realpath(output or "")
    return (Input(shown, read, is_output) for shown, read in read_models(name))
