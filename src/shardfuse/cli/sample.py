"""shardfuse sample"""

from typing import Annotated

from typer import Option

from shardfuse.cli import console, options
from shardfuse.cli.outputs import protect_inputs


def command(
    model: options.ModelPath,
    rows: Annotated[int, Option("-n", "--rows", metavar="N", min=0, help="Rows to draw.")],
    output: options.Output = None,
    seed: options.Seed = 0,
) -> None:
    """Draw rows from a model.

    Writes CSV, or TSV, JSON Lines, NPY or Parquet by the suffix of -o.

    Examples:
      shardfuse sample combined.model -n 1000 -o synthetic.csv
    """
    from shardfuse.api.loading import load
    from shardfuse.api.score import sample_columns
    from shardfuse.io.overwriting import guard_table
    from shardfuse.io.tables.writing import write_table

    target = "-" if output is None else output
    protect_inputs([target], [model])
    loaded = load(model)
    guard_table(target, loaded.columns, shards=loaded.shards)
    with console.working("Sampling", streams=target == "-"):
        write_table(target, sample_columns(loaded, rows, seed), rows)
