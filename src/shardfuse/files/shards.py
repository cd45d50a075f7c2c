"""Reading the rows that a model is about."""

from typing import Any

from shardfuse.errors import warn
from shardfuse.files.models import shard_name
from shardfuse.files.options import ReadOptions
from shardfuse.files.tables import read_table
from shardfuse.fitting.survey import Fingerprint
from shardfuse.mixture import Fitted, Shard
from shardfuse.table import Missing, Selection, Table


def selection_for(
    model: Fitted, weight: str | None = None, missing: Missing = "model", keep: tuple[str, ...] = ()
) -> Selection:
    """Choose the model's columns, in its order, and ignore all others."""
    labelled = tuple(model.family.labels)
    width = model.record.unnamed_width
    return Selection(
        columns=model.columns,
        numeric=tuple(name for name in model.columns if name not in labelled),
        labelled=labelled,
        weight=weight,
        missing=missing,
        unnamed_width=len(model.columns) if width is None else width,
        keep=keep,
    )


def read_shard(source: Any, selection: Selection, options: ReadOptions) -> Table:
    table = read_table(source, selection, options)
    if table.dropped:
        warn(f"{table.name}: dropped {table.dropped:,} row(s) with gaps, and kept {len(table):,}")
    return table


def identify(table: Table, name: str | None = None) -> Shard:
    return Shard.of(name or shard_name(table.name), str(Fingerprint().add(table)))
