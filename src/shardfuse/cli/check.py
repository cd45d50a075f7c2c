"""shardfuse check"""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from shardfuse.cli import console, options
from shardfuse.cli.outputs import check_stdin_once, protect_inputs
from shardfuse.diagnostics.drift import ALARM_RATE
from shardfuse.errors import UsageError
from shardfuse.io.tables.options import ReadOptions

if TYPE_CHECKING:
    from shardfuse.diagnostics.drift.findings import Finding
    from shardfuse.diagnostics.drift.verdicts import Verdict

MOST_FINDINGS = 10  # printed for one table, without -v or --json

AlarmRate = Annotated[
    float, Option("--alarm-rate", metavar="A", help="The chance of a false alarm for one shard.")
]


def command(
    history: Annotated[str, Argument(metavar="HISTORY", help="A folder of shard models.")],
    data: Annotated[list[str], Argument(metavar="DATA...", help="Tables or models; - is stdin.")],
    reading: ReadOptions,
    alarm_rate: AlarmRate = ALARM_RATE,
    last: Annotated[
        int | None, Option("--last", metavar="N", help="Only the history's last N shards, by name.")
    ] = None,
    plot: Annotated[
        str | None,
        Option("--plot", metavar="FILE", help="Draw each alarming measure over the history."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Say whether new tables differ from a history, and how.

    Exits 3 if any differs by more than the history's shards differ from each other. Otherwise it
    is silent, unless on a terminal.

    Examples:
      shardfuse check days/ tonight.csv --last 28
    """
    from shardfuse.api.check import check

    check_stdin_once([history, *data])
    if plot == "-":
        raise UsageError("stdout is for the findings; give --plot a .png, .svg or .pdf file")
    protect_inputs([plot] if plot else [], data)
    with console.working("Checking"):
        verdicts = check(
            history, data, alarm_rate=alarm_rate, last=last, plot=plot, reading=reading
        )
    if as_json:
        console.print_json(list(map(_entry, verdicts)))
    else:
        for verdict in verdicts:
            _print(verdict)
    if alarms := sum(verdict.alarm for verdict in verdicts):
        # The findings are the result, so this is no error, and -q leaves only them.
        console.warning(f"{alarms} of {console.count(len(verdicts), 'table')} unlike the history")
        raise SystemExit(3)


def _print(verdict: "Verdict") -> None:
    shown = verdict.findings[: None if console.verbose() else MOST_FINDINGS]
    for finding in shown:
        where = f" ({', '.join(finding.columns)})" * bool(finding.columns)
        console.out(f"{verdict.file}: {finding.kind}{where}: {finding.message}")
    if more := len(verdict.findings) - len(shown):
        console.out(f"{verdict.file}: and {console.count(more, 'more finding')}; -v lists them")
    if not verdict.alarm:
        console.note(f"{verdict.file}: no alarm, beside {console.count(verdict.history, 'shard')}")
    for unjudged in verdict.unjudged:
        console.note(f"{verdict.file}: cannot judge {unjudged}")


def _entry(verdict: "Verdict") -> dict[str, Any]:
    entry = {
        key: getattr(verdict, key) for key in ("file", "alarm", "p_value", "history", "unjudged")
    }
    return entry | {"findings": list(map(finding_entry, verdict.findings))}


def finding_entry(finding: "Finding") -> dict[str, Any]:
    keys = ("kind", "columns", "message", "p_value", "value", "usual")
    return {key: getattr(finding, key) for key in keys}
