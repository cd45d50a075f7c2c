"""shardfuse refine"""

from typing import Annotated

from typer import Option

from shardfuse.cli import console, options
from shardfuse.cli.outputs import check_stdin_once, protect_inputs
from shardfuse.cli.summaries import describe
from shardfuse.io.tables.options import ReadOptions
from shardfuse.privacy import MIN_ROWS


def command(
    model: options.ModelPath,
    shards: options.ShardPaths,
    reading: ReadOptions,
    output: options.Output = None,
    rounds: Annotated[int, Option("--rounds", metavar="N", help="EM steps to take.")] = 10,
    weight_column: options.WeightColumn = None,
    id_column: options.IdColumn = None,
    missing: options.MissingAsFitted = None,
    min_rows: options.MinRows = MIN_ROWS,
    allow_duplicates: options.AllowDuplicates = False,
    scheduler: options.Scheduler = None,
) -> None:
    """Improve a model by exact EM over all shards.

    Only statistics leave a shard. Writes refined.model.

    Examples:
      shardfuse refine combined.model shard*.npy --rounds 3
    """
    from shardfuse.api.refine import refine
    from shardfuse.io.models.files import write_model
    from shardfuse.io.overwriting import guard_model

    target = "refined.model" if output is None else output
    check_stdin_once([model, *shards])
    protect_inputs([target], shards)
    guard_model(target, named=output is not None)
    with console.working("Refining"):
        refined = refine(
            model,
            shards,
            rounds,
            weight_column=weight_column,
            id_column=id_column,
            missing=missing,
            min_rows=min_rows,
            allow_duplicates=allow_duplicates,
            reading=reading,
            scheduler=scheduler,
        )
    write_model(refined, target, start=model)
    console.note(
        f"Took {console.count(rounds, 'round')} over {console.count(len(refined.shards), 'shard')}"
    )
    console.note(describe(target, refined))
