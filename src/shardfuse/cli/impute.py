"""shardfuse impute"""

from itertools import chain
from typing import Annotated

from typer import Argument, Option

from shardfuse.cli import console, options
from shardfuse.cli.outputs import check_stdin_once, protect_inputs
from shardfuse.io.tables.options import ReadOptions


def command(
    model: options.ModelPath,
    data: Annotated[str, Argument(metavar="DATA", help="A table, or - for stdin.")],
    reading: ReadOptions,
    output: options.Output = None,
    draw: Annotated[
        bool, Option("--draw", help="Fill with random draws, for multiple imputation.")
    ] = False,
    target: Annotated[
        str | None, Option("--target", metavar="Y", help="Also predict Y from the other columns.")
    ] = None,
    level: Annotated[
        float, Option("--level", metavar="P", help="The coverage of --target's interval.")
    ] = 0.9,
    seed: options.Seed = 0,
) -> None:
    """Fill in missing cells, or predict a column.

    A missing cell gets its median, or likeliest label, given the rest of its row. All other cells
    stay as they are. Writes CSV, or TSV, JSON Lines, NPY or Parquet by the suffix of -o.

    Examples:
      shardfuse impute combined.model new.csv -o filled.csv
      shardfuse impute combined.model new.csv --target price
    """
    from shardfuse.api.impute import Imputer
    from shardfuse.api.loading import load
    from shardfuse.io.overwriting import guard_table
    from shardfuse.io.tables.writing import is_delimited, write_table

    path = "-" if output is None else output
    check_stdin_once([model, data])
    protect_inputs([path], [model, data])
    imputer = Imputer(load(model), draw, target, level, seed)
    with console.working("Filling", streams=path == "-"), imputer.opened(data, reading) as filler:
        blocks = imputer.blocks(filler, as_text=is_delimited(path))
        first = next(blocks)
        guard_table(path, list(first), shards=imputer.model.shards)
        write_table(path, chain([first], blocks), like=filler.source)
