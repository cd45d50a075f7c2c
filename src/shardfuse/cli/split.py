"""shardfuse split"""

from typing import Annotated

from typer import Argument, Option

from shardfuse.cli import console, options
from shardfuse.io.tables.options import ReadOptions


def command(
    data: Annotated[str, Argument(metavar="DATA", help="A table, or - for stdin.")],
    output: Annotated[str, Option("-o", "--output", metavar="DIR", help="The shards' folder.")],
    reading: ReadOptions,
    shards: Annotated[
        int | None, Option("--shards", metavar="N", help="Deal rows at random into N files.")
    ] = None,
    by: Annotated[
        str | None, Option("--by", metavar="COLUMN", help="One file for each value in a column.")
    ] = None,
    test_fraction: Annotated[
        float, Option("--test-fraction", metavar="F", help="Share of rows for a test file.")
    ] = 0.0,
    seed: options.Seed = 0,
) -> None:
    """Cut a table into shards, to try things out.

    Examples:
      shardfuse split rows.npy --shards 10 --test-fraction 0.2 -o shards
      shardfuse split weather.csv --by origin -o airports
    """
    from shardfuse.io.tables.splitting import split

    with console.working("Splitting"):
        paths = split(
            data,
            output,
            shards=shards,
            by=by,
            test_fraction=test_fraction,
            seed=seed,
            options=reading,
        )
    tested = f" and {paths.pop().name}" if test_fraction else ""
    console.note(f"Wrote {console.count(len(paths), 'shard')}{tested} to {output}")
