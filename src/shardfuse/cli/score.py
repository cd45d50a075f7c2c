"""shardfuse score"""

from typing import Annotated

from typer import Option

from shardfuse.cli import console, options
from shardfuse.cli.outputs import check_stdin_once, protect_inputs
from shardfuse.io.tables.options import ReadOptions


def command(
    model: options.ModelPath,
    data: options.DataPaths,
    reading: ReadOptions,
    output: options.Output = None,
    keep: Annotated[
        list[str] | None, Option("--keep", metavar="A,B", help="Copy these columns through.")
    ] = None,
    outliers: Annotated[
        float | None,
        Option("--outliers", metavar="Q", help="Flag this share of ordinary new rows."),
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Name each row's worst cell, and what was expected there.")
    ] = False,
    missing: options.Missing = "model",
    seed: options.Seed = 0,
) -> None:
    """Score each row: log-likelihood, likeliest component, outlier or not.

    Writes one line per row, in order: CSV, or TSV, JSON Lines or Parquet by the suffix of -o.

    Examples:
      shardfuse score combined.model today.csv --keep time_hour --outliers 0.001 --explain
    """
    from shardfuse.api.loading import load
    from shardfuse.api.score import RESULTS, Scoring, score_blocks
    from shardfuse.io.overwriting import guard_table
    from shardfuse.io.tables.writing import write_table

    target = "-" if output is None else output
    check_stdin_once([model, *data])
    protect_inputs([target], [model, *data])
    guard_table(target, RESULTS, among_others=True)
    scoring = Scoring(load(model), outliers, explain, missing, seed)
    blocks = score_blocks(scoring, data, options.names(keep), reading)
    with console.working("Scoring", streams=target == "-"):
        write_table(target, blocks)
