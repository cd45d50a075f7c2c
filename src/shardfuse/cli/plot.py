"""shardfuse plot"""

from typing import Annotated

from typer import Option

from shardfuse.cli import console, options
from shardfuse.cli.outputs import check_stdin_once, protect_inputs
from shardfuse.io.tables.options import ReadOptions


def command(
    models: options.ModelPaths,
    output: Annotated[
        str, Option("-o", "--output", metavar="FILE", help="A .png, .svg or .pdf file.")
    ],
    reading: ReadOptions,
    data: Annotated[
        list[str] | None, Option("--data", metavar="DATA...", help="Rows to draw underneath.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option("--columns", metavar="A,B", help="Draw these; two are also the ellipses' axes."),
    ] = None,
    seed: options.Seed = 0,
) -> None:
    """Draw models' components and marginal densities.

    Examples:
      shardfuse plot *.json combined.model --data test.npy -o combined.png
    """
    from shardfuse.api.plot import plot

    inputs = [*models, *(data or ())]
    check_stdin_once(inputs)
    protect_inputs([output], inputs)
    with console.working("Drawing"):
        chosen = options.names(columns)
        plot(models, data or None, output=output, columns=chosen, seed=seed, reading=reading)
