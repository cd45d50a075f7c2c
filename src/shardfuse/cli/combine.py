"""shardfuse combine"""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from shardfuse.cli import console, options
from shardfuse.cli.check import AlarmRate
from shardfuse.cli.outputs import check_stdin_once
from shardfuse.cli.summaries import MOST_LINES, describe
from shardfuse.diagnostics.drift import ALARM_RATE

if TYPE_CHECKING:
    from shardfuse.api.combine import Combined


def command(
    models: options.ModelPaths,
    output: options.Output = None,
    method: Annotated[
        str,
        Option(
            "--method", metavar="NAME", help="kl, bootstrap, reduce, matched, linear or pooled."
        ),
    ] = "kl",
    components: options.Components = None,
    samples: Annotated[
        int | None, Option("--samples", metavar="N", help="Draws from each model.")
    ] = None,
    weights: Annotated[
        Literal["rows", "equal"], Option("--weights", help="How much each shard counts.")
    ] = "rows",
    update: Annotated[
        bool, Option("--update", help="Add to the output, skipping shards that it holds.")
    ] = False,
    expect: Annotated[
        int | None,
        Option("--expect", metavar="N", help="Exit 3 unless N shards go in (new, with --update)."),
    ] = None,
    last: Annotated[
        int | None, Option("--last", metavar="N", help="Only the last N inputs, by name.")
    ] = None,
    half_life: Annotated[
        float | None,
        Option("--half-life", metavar="N", help="Halve an input's weight for every N after it."),
    ] = None,
    drop_outliers: Annotated[
        bool, Option("--drop-outliers", help="Leave out, and name, shards that check alarms on.")
    ] = False,
    alarm_rate: AlarmRate = ALARM_RATE,
    allow_duplicates: options.AllowDuplicates = False,
    detail: options.Detail = True,
    seed: options.Seed = 0,
) -> None:
    """Combine models into one, without their rows.

    Writes combined.model, or stdout when reading stdin.

    Examples:
      shardfuse combine *.json --expect 10
      shardfuse combine tonight/ --update -o history.model
      shardfuse combine days/ --last 28 -o month.model
    """
    from shardfuse.api.combine import Choice, combine_into
    from shardfuse.fusion.combine import CombineOptions

    check_stdin_once(models)
    settings = CombineOptions(
        method,
        options.size(components),
        samples=samples,
        seed=seed,
        weights=weights,
        update=update,
        allow_duplicates=allow_duplicates,
        expect=expect,
        detail=detail,
    )
    choice = Choice(last, half_life, drop_outliers, alarm_rate)
    default = "-" if "-" in models else "combined.model"
    target = default if output is None else output
    with console.working("Combining", streams=target == "-"):
        combined = combine_into(target, models, settings, choice, named=output is not None)
    if console.watched():
        _summarize(target, combined)


def _summarize(target: str, combined: "Combined") -> None:
    from shardfuse.theory import rows_lost

    model, skipped = combined.model, combined.skipped
    console.note(f"Combined {console.count(len(model.shards), 'shard')} by {model.record.method}")
    if skipped:
        named = skipped if console.verbose() else skipped[:MOST_LINES]
        more = f" and {len(skipped) - len(named):,} more" * (named != skipped)
        console.note(f"Skipped {', '.join(named)}{more}")
    console.note(describe(target, model))
    if (lost := rows_lost(model)) is not None:
        console.note(f"Beside a central fit, the KL average loses about {lost:.3g} effective rows")
