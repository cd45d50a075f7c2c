"""shardfuse fit"""

import os
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from shardfuse.cli import console, options
from shardfuse.cli.outputs import check_stdin_once, folder_made, plan_models, protect_inputs
from shardfuse.cli.summaries import MOST_LINES, describe
from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.io.tables.options import ReadOptions

if TYPE_CHECKING:
    from shardfuse.api.fit import Fitter


def command(
    shards: options.ShardPaths,
    reading: ReadOptions,
    output: Annotated[
        str | None,
        Option("-o", "--output", metavar="PATH", help="A file, a folder, or - (stdout)."),
    ] = None,
    *,
    fitting: dict[str, Any],
    scheduler: options.Scheduler = None,
) -> None:
    """Fit a model to each shard on its own.

    Writes NAME.json beside each shard. The default is a Gaussian mixture that chooses its size.

    Examples:
      shardfuse fit shard.npy
      shardfuse fit site.csv --family auto
      shardfuse fit sites/*.csv -k 3 --as wind_dir=vonmises:period=360 -o models/
    """
    from shardfuse.api.fit import Fitter

    check_stdin_once([*shards, fitting["init"] or ""])
    fitter = Fitter.of(**fitting, reading=reading)
    folders, targets = plan_models(shards, output)
    protect_inputs(targets.values(), shards)
    with ExitStack() as stack, console.working("Fitting", streams="-" in targets.values()):
        for folder in folders:
            stack.enter_context(folder_made(folder))
        named = output is not None and not folders
        lines = _fit_and_save(fitter, _writable(targets, named, scheduler), scheduler)
    shown = lines if console.verbose() else lines[:MOST_LINES]
    for line in shown:
        console.note(line)
    if len(shown) < len(lines):
        console.note(f"... and {len(lines) - len(shown):,} more")
    if len(lines) < len(targets):
        raise Exit(1)


def _writable(targets: dict[str, str], named: bool, scheduler: str | None) -> dict[str, str]:
    """Return the shards whose models may be written, and report the others."""
    from shardfuse.io.overwriting import guard_model

    usable = {}
    for shard, target in targets.items():
        try:
            # A missing shard, as from a glob that matched nothing, is the fault to report.
            if scheduler is None and shard != "-" and not os.path.lexists(shard):
                raise ShardfuseError(f"cannot read {shard}: no such file; check the path")
            guard_model(target, named=named)
            usable[shard] = target
        except ShardfuseError as error:
            console.error(str(error))
    return usable


def _fit_and_save(fitter: "Fitter", targets: dict[str, str], scheduler: str | None) -> list[str]:
    """Return a line about each model that was written."""
    from shardfuse.api.fit_many import fit_each

    lines = []
    with closing(fit_each(fitter, list(targets), scheduler)) as answers:
        for target, answer in zip(targets.values(), answers, strict=True):
            try:
                if isinstance(answer, ShardfuseError):
                    raise answer
                answer.save(target)
                lines.append(describe(target, answer))
            except ShardfuseError as error:
                if isinstance(error, UsageError):  # every other shard would fail alike
                    raise
                console.error(str(error))
    return lines
