"""Builds the typer application, and gives every command the options that all share.

A command is a plain function. It gains -q, -v and --jobs, and runs with its cores bounded. A
parameter `reading` or `fitting` becomes the options of that function in `options`, and gets its
result. The docstring is the help, and what follows "Examples:" in it is printed as it is written.
"""

import inspect
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from shardfuse.cli import console, options
from shardfuse.cli.reading import reading_options
from shardfuse.cli.registry import COMMANDS
from shardfuse.parallel.threads import grant_cores, limit_cores

_BUNDLES: dict[str, Callable[..., Any]] = {"fitting": options.fitting, "reading": reading_options}
_GREEDY = ("--train", "--test", "--data")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        console.out(f"shardfuse {version('shardfuse')}")
        raise typer.Exit


def _shardfuse(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Fit mixture models to shards of data, move only the models, and combine them.

    Examples:
      shardfuse fit shard*.npy
      shardfuse combine *.json
      shardfuse eval combined.model --train shard*.npy --test test.npy
    """


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Let --train, --test and --data take every path that follows, so that globs work."""
        spread: list[str] = []
        greedy = None
        for word in args:
            if word.startswith("-") and word != "-":
                name = word.partition("=")[0]
                greedy = name if name in _GREEDY and "--" not in spread else None
            elif greedy and spread[-1] != greedy:
                spread.append(greedy)
            spread.append(word)
        return super().parse_args(ctx, spread)


def _help(function: Callable[..., None]) -> dict[str, Any]:
    text, heading, examples = (inspect.getdoc(function) or "").partition("Examples:")
    return {"help": text, "epilog": f"\b\n{heading}{examples}"}  # \b stops rewrapping


def _with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    own = dict(inspect.signature(command).parameters)
    bundles = {
        name: inspect.signature(_BUNDLES[name]).parameters for name in _BUNDLES if name in own
    }
    shared = inspect.signature(options.shared).parameters

    def run(*, jobs: int | None, quiet: bool, verbose: bool, **given: Any) -> None:
        console.set_verbosity(quiet, verbose)
        for bundle, names in bundles.items():
            given[bundle] = _BUNDLES[bundle](**{name: given.pop(name) for name in names})
        with grant_cores(jobs):
            os.environ["OPENBLAS_NUM_THREADS"] = "1"  # we thread ourselves, and idle threads spin
            with limit_cores():
                command(**given)

    groups = [bundles.get(name, {name: own[name]}) for name in sorted(own, key="reading".__eq__)]
    every = [p.replace(kind=p.KEYWORD_ONLY) for group in (*groups, shared) for p in group.values()]
    run.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in every}
    return run


def run() -> None:
    args = sys.argv[1:]
    app = typer.Typer(
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        no_args_is_help=True,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
    )
    app.callback(**_help(_shardfuse))(_shardfuse)
    for name in args[:1] if args and args[0] in COMMANDS else COMMANDS:
        command = import_module(f"shardfuse.cli.{name}").command
        app.command(name, cls=_Command, **_help(command))(_with_shared_options(command))
    try:
        # Typer expands globs on Windows only if it reads the arguments itself.
        typer.main.get_command(app)(prog_name="shardfuse")
    except SystemExit as stop:
        if isinstance(stop.__context__, BrokenPipeError):  # typer would make it status 1
            raise stop.__context__ from None
        raise
