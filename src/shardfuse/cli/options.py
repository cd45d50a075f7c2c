"""Options that several commands take. Paths stay strings, so that `-` and `dir/` survive."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

from shardfuse.errors import UsageError
from shardfuse.privacy import MIN_ROWS

ModelPath = Annotated[str, Argument(metavar="MODEL", help="A model file, or - for stdin.")]
ModelPaths = Annotated[
    list[str], Argument(metavar="MODEL...", help="Model files, folders of them, or - for stdin.")
]
DataPaths = Annotated[list[str], Argument(metavar="DATA...", help="Tables, or - for stdin.")]
ShardPaths = Annotated[
    list[str], Argument(metavar="SHARD...", help="CSV, NPY or Parquet tables, or - for stdin.")
]
Output = Annotated[
    str | None, Option("-o", "--output", metavar="PATH", help="Where to write; - is stdout.")
]
Train = Annotated[
    list[str] | None, Option("--train", metavar="DATA...", help="Rows that were fitted.")
]
Test = Annotated[list[str] | None, Option("--test", metavar="DATA...", help="Held-out rows.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Seed = Annotated[int, Option("--seed", metavar="S", help="Seed for every random choice.")]
Family = Annotated[
    str | None,
    Option(
        "--family",
        metavar="NAME[:key=value,...]",
        help="gmm; auto for any table; poisson, gamma and others.  [default: gmm]",
    ),
]
Families = Annotated[
    list[str] | None,
    Option("--as", metavar="COLUMNS=FAMILY", help="Give columns their own family. Repeatable."),
]
Components = Annotated[
    str | None, Option("-k", "--components", metavar="N|auto", help="Size of the mixture.")
]
Covariance = Annotated[
    Literal["full", "diag", "tied", "spherical"] | None,
    Option("--covariance", help="Of Gaussian columns.  [default: full]"),
]
Columns = Annotated[
    list[str] | None, Option("--columns", metavar="A,B", help="Model only these columns.")
]
Exclude = Annotated[
    list[str] | None, Option("--exclude", metavar="C,D", help="Leave these columns out.")
]
WeightColumn = Annotated[
    str | None, Option("--weight-column", metavar="W", help="The column of row weights.")
]
IdColumn = Annotated[
    str | None,
    Option("--id-column", metavar="C", help="Tells people apart, so that --min-rows counts them."),
]
_MISSING = Option("--missing", help="Marginalise a missing cell, drop its row, or refuse the file.")
Missing = Annotated[Literal["model", "drop", "error"], _MISSING]
MissingAsFitted = Annotated[Literal["model", "drop", "error"] | None, _MISSING]
Init = Annotated[str | None, Option("--init", metavar="MODEL", help="Start from this model.")]
MaxIter = Annotated[int | None, Option("--max-iter", metavar="N", help="The most EM iterations.")]
Tol = Annotated[
    float | None, Option("--tol", metavar="T", help="Stop below this gain in nats per row.")
]
Restarts = Annotated[int | None, Option("--restarts", metavar="N", help="Starts to try.")]
MinRows = Annotated[
    int, Option("--min-rows", metavar="N", help="The fewest rows behind anything in the file.")
]
Detail = Annotated[
    bool, Option("--detail/--no-detail", help="Store a finer summary, which combines better.")
]
AllowDuplicates = Annotated[
    bool, Option("--allow-duplicates", help="Count the same content under two names twice.")
]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
]


def shared(
    jobs: Annotated[
        int | None, Option("-j", "--jobs", metavar="N", help="Cores to use in all.")
    ] = None,
    quiet: Annotated[bool, Option("-q", "--quiet", help="Only errors on stderr.")] = False,
    verbose: Annotated[
        bool, Option("-v", "--verbose", help="Say more, also off a terminal.")
    ] = False,
) -> None:
    """The signature lists what every command takes."""


def fitting(
    family: Family = None,
    families: Families = None,
    components: Components = None,
    covariance: Covariance = None,
    columns: Columns = None,
    exclude: Exclude = None,
    weight_column: WeightColumn = None,
    id_column: IdColumn = None,
    missing: MissingAsFitted = None,
    init: Init = None,
    max_iter: MaxIter = None,
    tol: Tol = None,
    restarts: Restarts = None,
    seed: Seed = 0,
    min_rows: MinRows = MIN_ROWS,
    detail: Detail = True,
) -> dict[str, Any]:
    """Return the keywords of `shardfuse.fit`."""
    return locals() | {
        "families": _families(families),
        "components": size(components),
        "columns": names(columns),
        "exclude": names(exclude),
    }


def size(text: str | None) -> int | Literal["auto"] | None:
    if text is None:
        return None
    if text == "auto":
        return "auto"
    if not text.isdecimal() or len(text) > 18:
        raise UsageError(f"-k must be a whole number from 1, or auto, not {text!r}")
    return int(text)


def names(given: list[str] | None) -> tuple[str, ...] | None:
    """Split lists of columns at commas. As in CSV, double quotes protect a comma."""
    if not given:
        return None
    import csv

    try:
        return tuple(name for row in csv.reader(given, strict=True) for name in row)
    except csv.Error as error:
        raise UsageError(f"cannot read the list of columns {given[-1]!r}: {error}") from None


def _families(given: list[str] | None) -> dict[tuple[str, ...], str]:
    """Read each COLUMNS=FAMILY[:key=value]. A column's name may itself hold = or :."""
    import re

    chosen: dict[tuple[str, ...], str] = {}
    for text in given or ():
        if not (match := re.fullmatch(r"(.+?)=(\s*[\w-]+\s*(?::.*)?)", text)):
            raise UsageError(f"--as takes COLUMNS=FAMILY, such as count=poisson, not {text!r}")
        if (columns := names([match[1]]) or ()) in chosen:
            raise UsageError(f"--as names {match[1]!r} twice; name each column once")
        chosen[columns] = match[2]
    return chosen
