"""shardfuse diff"""

from dataclasses import asdict
from math import isinf, isnan
from typing import TYPE_CHECKING, Annotated

from typer import Option

from shardfuse.cli import console, options
from shardfuse.cli.outputs import check_stdin_once
from shardfuse.errors import UsageError

if TYPE_CHECKING:
    from shardfuse.api.diff import Difference

BLAMED = 3  # columns in the table


def command(
    models: options.ModelPaths,
    as_json: options.Json = False,
    fail_above: Annotated[
        float | None,
        Option("--fail-above", metavar="X", help="Exit 3 if any divergence is above X nats."),
    ] = None,
    samples: Annotated[
        int | None, Option("--samples", metavar="N", help="Draws from each model, for mixtures.")
    ] = None,
    seed: options.Seed = 0,
) -> None:
    """Find the odd shard, and the columns to blame.

    Gives the KL divergence in nats from each model to the average of the others, largest first.

    Examples:
      shardfuse diff *.json --fail-above 20
    """
    from shardfuse.api.diff import check_differences, diff

    check_stdin_once(models)
    if fail_above is not None and isnan(fail_above):
        raise UsageError("--fail-above must be a number")
    with console.working("Comparing"):
        found = diff(models, samples=samples, seed=seed)
    if as_json:
        console.print_json([asdict(one) | {"infinite": isinf(one.kl)} for one in found])
    else:
        header = ["model", "rows", "kl", "stderr", "columns most to blame"]
        console.print_table(header, map(_line, found), left=(0, 4))
    if fail_above is not None:
        check_differences(found, fail_above)


def _line(one: "Difference") -> list[str]:
    worst = list(one.columns.items())[:BLAMED]
    blame = ", ".join(f"{name} {nats:.3g}" for name, nats in worst if nats >= worst[0][1] / 20)
    if one.skipped:
        more = ", ..." * (len(one.skipped) > BLAMED)
        blame += f" (empty, so skipped: {', '.join(one.skipped[:BLAMED])}{more})"
    stderr = "exact" if one.exact else f"{one.stderr:.2g}"
    return [one.model, f"{one.rows:,.10g}", f"{one.kl:.4g}", stderr, blame.strip()]
