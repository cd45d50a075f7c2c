"""shardfuse diff"""

from math import isnan
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from shardfuse.cli import console, options
from shardfuse.cli.check import AlarmRate, finding_entry
from shardfuse.cli.outputs import check_stdin_once
from shardfuse.diagnostics.drift import ALARM_RATE
from shardfuse.errors import UsageError

if TYPE_CHECKING:
    from shardfuse.api.diff import Difference

BLAMED = 3  # empty columns that are named


def command(
    models: options.ModelPaths,
    as_json: options.Json = False,
    alarm_rate: AlarmRate = ALARM_RATE,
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

    Checks each model against the others, and lists the oddest first, with its KL divergence.

    Examples:
      shardfuse diff *.json --fail-above 20
    """
    from shardfuse.api.diff import check_differences, diff

    check_stdin_once(models)
    if fail_above is not None and isnan(fail_above):
        raise UsageError("--fail-above must be a number")
    with console.working("Comparing"):
        found = diff(models, alarm_rate=alarm_rate, samples=samples, seed=seed)
    if as_json:
        console.print_json(list(map(_entry, found)))
    else:
        header = ["model", "rows", "kl", "stderr", "p_value", "alarm", "differs most in"]
        console.print_table(header, map(_line, found), left=(0, 5, 6))
    if fail_above is not None:
        check_differences(found, fail_above)


def _entry(one: "Difference") -> dict[str, Any]:
    return vars(one) | {"findings": list(map(finding_entry, one.findings)), "infinite": False}


def _line(one: "Difference") -> list[str]:
    blame = one.findings[0].message if one.findings else ""
    if one.skipped:
        more = ", ..." * (len(one.skipped) > BLAMED)
        blame += f" (empty, so skipped: {', '.join(one.skipped[:BLAMED])}{more})"
    stderr = "exact" if one.exact else f"{one.stderr:.2g}"
    verdict = [f"{one.p_value:.2g}", "yes" if one.alarm else "no"]
    return [one.model, f"{one.rows:,.10g}", f"{one.kl:.4g}", stderr, *verdict, blame.strip()]
