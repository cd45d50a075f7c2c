"""The options of every command that reads rows."""

from typing import Annotated

from typer import Option

from shardfuse.io.tables.options import ReadOptions


def reading_options(
    delimiter: Annotated[
        str | None, Option("--delimiter", metavar="MARK", help="Between cells; or tab, or space.")
    ] = None,
    decimal: Annotated[
        str | None, Option("--decimal", metavar="MARK", help="The decimal mark: . or ,")
    ] = None,
    encoding: Annotated[
        str | None, Option("--encoding", metavar="NAME", help="The text's encoding.")
    ] = None,
    skip_rows: Annotated[
        int, Option("--skip-rows", metavar="N", help="Lines to skip before the table.")
    ] = 0,
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row holds names.")
    ] = None,
    na_values: Annotated[
        list[str] | None,
        Option("--na-values", metavar="A,B", help="More spellings of a missing value."),
    ] = None,
    no_sentinels: Annotated[
        bool, Option("--no-sentinels", help="Read -999 and the like as numbers.")
    ] = False,
) -> ReadOptions:
    spellings = tuple(value for values in na_values or () for value in values.split(","))
    return ReadOptions(delimiter, decimal, encoding, skip_rows, header, spellings, not no_sentinels)
