"""Combine models, in memory or into a file."""

import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardfuse.api.model import Model
from shardfuse.errors import UsageError
from shardfuse.fusion.combine import CombineOptions, combine_inputs
from shardfuse.io.models.files import model_paths, read_models
from shardfuse.io.output import PathName, check_writable, locked
from shardfuse.io.overwriting import guard_model
from shardfuse.mixture.mixture import Size
from shardfuse.mixture.provenance import Input
from shardfuse.parallel.threads import limit_cores
from shardfuse.privacy.gate import release_combined
from shardfuse.progress import report

Models = Iterable[Model | PathName] | Model | PathName


@dataclass(frozen=True)
class Combined:
    """A combined model, and what became of each input."""

    model: Model
    used: list[str]  # the inputs' names
    skipped: list[str]


def read_inputs(models: Models, output: PathName | None = None) -> Iterator[Input]:
    """Yield every model among these objects, files, folders and streams."""
    target = None if output is None or os.fspath(output) == "-" else os.path.realpath(output)
    given = [models] if isinstance(models, Model | str | os.PathLike) else models
    for index, item in enumerate(given):
        if isinstance(item, Model):
            yield Input(f"models[{index}]", item)
        elif isinstance(item, str | os.PathLike):
            for path in model_paths(item):
                is_output = target is not None and os.path.realpath(path) == target
                yield from (Input(name, model, is_output) for name, model in read_models(path))
        else:
            raise UsageError(
                f"models[{index}] is a {type(item).__name__}, not a Model or a path; "
                "from_sklearn converts a GaussianMixture"
            )


def _counted(inputs: Iterable[Input]) -> Iterator[Input]:
    for count, item in enumerate(inputs, 1):
        report("Reading models", count)
        yield item


def combine_all(inputs: list[Input], options: CombineOptions) -> Combined:
    with limit_cores():
        fitted, kept = combine_inputs(inputs, options)
        fitted = release_combined(fitted, [item.model for item in kept])
    used = set(kept)
    skipped = [item.name for item in inputs if item not in used]
    return Combined(Model.of(fitted), [item.name for item in kept], skipped)


def combine_into(
    output: PathName, models: Models, options: CombineOptions, named: bool = True
) -> Combined:
    """Combine and write. With `update`, jobs on one output take turns, and none loses a shard.

    `named` says that the user chose the output, and did not leave it to a default.
    """
    if options.update and os.fspath(output) == "-":
        raise UsageError("--update needs a file to add to; name one with -o")
    if options.update:  # the output is kept whole, or else it cannot be read and is refused
        check_writable(output)
    else:
        guard_model(output, named=named)
    inputs = list(_counted(read_inputs(models, output)))
    with locked(output) if options.update else nullcontext():
        if options.update:  # read it under the lock, as another job may have just added to it
            inputs = [item for item in inputs if not item.is_output]
            if Path(output).exists():
                inputs += read_inputs([Path(output)], output)
        combined = combine_all(inputs, options)
        combined.model.save(output)
    return combined


def combine(
    models: Models,
    method: str = "kl",
    components: Size | None = None,
    *,
    output: PathName | None = None,
    jobs: int | None = None,
    **settings: Any,
) -> Model:
    """Combine models, model files or folders of them into one model.

    `settings` are the fields of `CombineOptions`, which mirror the options of `shardfuse combine`.
    With `output` the result is also written there, which `update=True` requires.
    """
    options = CombineOptions(method, components, **settings)
    with limit_cores(jobs):
        if output is not None:
            return combine_into(output, models, options).model
        if options.update:
            raise UsageError("update=True needs output=, the file to add to")
        return combine_all(list(read_inputs(models)), options).model
