"""shardfuse sample"""

from typing import Annotated

from typer import Option

from shardfuse.cli import console, options
from shardfuse.cli.outputs import protect_inputs
from shardfuse.errors import UsageError


def command(
    model: options.ModelPath,
    rows: Annotated[int, Option("-n", "--rows", metavar="N", min=0, help="Rows to draw.")],
    output: options.Output = None,
    given: Annotated[
        list[str] | None,
        Option("--given", metavar="A=x,B=y", help="Draw only rows with these values."),
    ] = None,
    seed: options.Seed = 0,
) -> None:
    """Draw rows from a model.

    Writes CSV, or TSV, JSON Lines, NPY or Parquet by the suffix of -o.

    Examples:
      shardfuse sample combined.model -n 1000 -o synthetic.csv
      shardfuse sample combined.model -n 1000 --given sex=F,age=40
    """
    from shardfuse.api.loading import load
    from shardfuse.api.sampling import sample_columns
    from shardfuse.io.overwriting import guard_table
    from shardfuse.io.tables.writing import write_table

    target = "-" if output is None else output
    protect_inputs([target], [model])
    loaded = load(model)
    guard_table(target, loaded.columns, shards=loaded.shards)
    with console.working("Sampling", streams=target == "-"):
        write_table(target, sample_columns(loaded, rows, seed, _values(given)), rows)


def _values(given: list[str] | None) -> dict[str, str]:
    """Read COLUMN=VALUE pairs. A value may itself hold =."""
    values: dict[str, str] = {}
    for pair in options.names(given) or ():
        name, sign, value = pair.partition("=")
        if not sign or name in values:
            raise UsageError(
                f"--given takes one COLUMN=VALUE for each column, not {pair!r}; put a pair that "
                "holds a comma in double quotes"
            )
        values[name] = value
    return values
