"""shardfuse compare"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from shardfuse.cli import console, options
from shardfuse.cli.outputs import check_stdin_once, protect_inputs
from shardfuse.errors import UsageError
from shardfuse.io.tables.options import ReadOptions

if TYPE_CHECKING:
    from shardfuse.diagnostics.trial import Trial

FORMATS = {
    "components": ".3g",
    "train": ".4f",
    "test": ".4f",
    "loss": "z.4f",
    "seconds": ".2f",
    "bytes": ",",
}


def command(
    shards: options.ShardPaths,
    test: options.Test,
    reading: ReadOptions,
    fitting: dict[str, Any],
    as_json: options.Json = False,
    plot: Annotated[
        str | None, Option("--plot", metavar="FILE", help="Also draw it: .png, .svg or .pdf.")
    ] = None,
    samples: Annotated[
        int | None, Option("--samples", metavar="N", help="Draws from each model, as in combine.")
    ] = None,
) -> None:
    """Try every method on your shards, beside a central fit.

    Loss is the central fit's test log-likelihood less the method's, in nats per row.

    Examples:
      shardfuse compare shard*.npy --test test.npy -k 3 --plot methods.png
    """
    from shardfuse.api.compare import compare
    from shardfuse.api.plot import check_picture, plot_comparison

    inputs = [*shards, *(test or ()), fitting["init"] or ""]
    check_stdin_once(inputs)
    if plot == "-":
        raise UsageError("--plot needs a file, as the results go to stdout")
    if plot is not None:
        protect_inputs([plot], inputs)
        check_picture(plot)
    with console.working("Comparing"):
        trials = compare(shards, test, samples=samples, reading=reading, **fitting)
    if as_json:
        console.print_json(list(map(asdict, trials)))
    else:
        console.print_table(["method", *FORMATS], map(_line, trials))
        for trial in trials:
            if trial.note:
                console.out(f"{trial.method}: {trial.note}")
    if plot is not None:
        plot_comparison(trials, plot)


def _line(trial: "Trial") -> list[str]:
    values = ((getattr(trial, name), form) for name, form in FORMATS.items())
    return [trial.method, *("n/a" if v is None else format(v, form) for v, form in values)]
