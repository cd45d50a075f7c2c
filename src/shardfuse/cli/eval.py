"""shardfuse eval"""

import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from shardfuse.cli import console, options
from shardfuse.cli.outputs import check_stdin_once
from shardfuse.errors import UsageError
from shardfuse.io.tables.options import ReadOptions

if TYPE_CHECKING:
    from shardfuse.api.evaluate import Evaluation


def command(
    paths: Annotated[
        list[str], Argument(metavar="MODEL... [DATA...]", help="Told apart by suffix or content.")
    ],
    reading: ReadOptions,
    train: options.Train = None,
    test: options.Test = None,
    as_json: options.Json = False,
    fail_below: Annotated[
        float | None,
        Option(
            "--fail-below",
            metavar="X",
            help="Exit 3 if any one table scores lower, or cannot be scored in full.",
        ),
    ] = None,
    weight_column: options.WeightColumn = None,
    missing: options.Missing = "model",
    scheduler: options.Scheduler = None,
) -> None:
    """Print each model's mean log-likelihood, in nats per row.

    With no data, prints the training score that fit stored.

    Examples:
      shardfuse eval combined.model --train shard*.npy --test test.npy
      shardfuse eval history.model tonight.csv --json --fail-below -30
    """
    from shardfuse.api.evaluate import check_evaluations, evaluate

    if fail_below is not None and math.isnan(fail_below):
        raise UsageError("--fail-below must be a number, not nan")
    check_stdin_once([*paths, *(train or ()), *(test or ())])
    models, data = _sort_out(paths)
    with console.working("Evaluating"):
        results = evaluate(
            models,
            data or None,
            train=train or None,
            test=test or None,
            weight_column=weight_column,
            missing=missing,
            reading=reading,
            scheduler=scheduler,
        )
    if as_json:
        console.print_json([asdict(result) for result in results])
    else:
        _print(results)
    if fail_below is not None:
        check_evaluations(results, fail_below)


def _sort_out(paths: list[str]) -> tuple[list[str], list[str]]:
    """Return the paths of the models, and those of the tables."""
    from shardfuse.io.models.documents import SUFFIXES
    from shardfuse.io.models.sniffing import looks_like_model
    from shardfuse.io.parquet_folders import holds_parquet
    from shardfuse.parallel.workers import is_stream

    def is_model(path: str) -> bool:
        if is_stream(path):  # looking would use it up
            return path == paths[0] or Path(path).suffix.lower() in SUFFIXES
        return not holds_parquet(path) if Path(path).is_dir() else looks_like_model(path)

    models = [path for path in paths if is_model(path)] or paths[:1]
    known = set(models)
    return models, [path for path in paths if path not in known]


def _print(results: list["Evaluation"]) -> None:
    from shardfuse.io.escaping import printable
    from shardfuse.io.tables.cells import listed

    formats = {"model": "", "split": "", "rows": ".10g", "loglik": ".4f", "stderr": ".4f"}
    formats |= {"total": ".1f", "gaps": "d", "impossible": "d"}
    if any(result.impossible for result in results):
        formats["possible_loglik"] = ".4f"
    if any(result.dropped for result in results):
        formats["dropped"] = "d"
    if any(result.unlisted for result in results):
        formats["unlisted"] = "d"

    def cell(value: object, spec: str) -> str:
        huge = isinstance(value, float) and abs(value) >= 1e15
        return "-" if value is None else format(value, ".6g" if huge else spec)

    rows = ([cell(getattr(r, name), spec) for name, spec in formats.items()] for r in results)
    console.print_table(list(formats), rows, left=(0, 1))
    for result in results:
        for column, counts in result.unlisted_labels.items():
            place = f"{result.model}, {result.split}: unlisted in {column!r}"
            console.out(printable(f"{place}: {listed(list(counts))}"))
