"""shardfuse compare"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Option

from shardfuse.cli import console, options
from shardfuse.cli.outputs import check_stdin_once, protect_inputs
from shardfuse.errors import UsageError
from shardfuse.files.options import ReadOptions

if TYPE_CHECKING:
    from shardfuse.reports.comparison import Trial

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
    as_json: options.Json = False,
    plot: Annotated[
        str | None, Option("--plot", metavar="FILE", help="Also draw it: .png, .svg or .pdf.")
    ] = None,
    samples: Annotated[
        int | None, Option("--samples", metavar="N", help="Draws from each model, as in combine.")
    ] = None,
    family: options.Family = None,
    families: options.Families = None,
    components: options.Components = None,
    covariance: options.Covariance = None,
    columns: options.Columns = None,
    exclude: options.Exclude = None,
    weight_column: options.WeightColumn = None,
    missing: options.Missing = "model",
    init: options.Init = None,
    max_iter: options.MaxIter = None,
    tol: options.Tol = None,
    restarts: options.Restarts = None,
    min_rows: options.MinRows = 3,
    detail: options.Detail = True,
    seed: options.Seed = 0,
) -> None:
    """Try every method on your shards, beside a central fit.

    Loss is the central fit's test log-likelihood less the method's, in nats per row.

    Examples:
      shardfuse compare shard*.npy --test test.npy -k 3 --plot methods.png
    """
    from shardfuse.reports.comparison import compare
    from shardfuse.reports.plotting import check_picture, plot_comparison

    inputs = [*shards, *(test or ()), init or ""]
    check_stdin_once(inputs)
    if plot == "-":
        raise UsageError("--plot needs a file, as the results go to stdout")
    if plot is not None:
        protect_inputs([plot], inputs)
        check_picture(plot)
    with console.working("Comparing"):
        trials = compare(
            shards,
            test,
            family,
            options.size(components),
            samples=samples,
            families=options.families(families),
            covariance=covariance,
            columns=options.names(columns),
            exclude=options.names(exclude),
            weight_column=weight_column,
            missing=missing,
            init=init,
            max_iter=max_iter,
            tol=tol,
            restarts=restarts,
            min_rows=min_rows,
            detail=detail,
            seed=seed,
            reading=reading,
        )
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
