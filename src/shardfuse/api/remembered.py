"""Reading the rows that are to be fitted, and recording how, so that later steps do the same."""

from dataclasses import replace
from typing import Any

from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.io.shards import read_shard, selection_for, with_reading
from shardfuse.io.tables.options import ReadOptions
from shardfuse.mixture.fitted import Fitted
from shardfuse.privacy.identifiers import with_subjects, without_running_keys
from shardfuse.table import Missing, Selection, Table, column_key


def selection_as_fitted(
    model: Fitted,
    weight_column: str | int | None,
    missing: Missing | None,
    id_column: str | int | None,
) -> Selection:
    """Take each option that is None from the model's record. A column named "" means none."""
    record, statistics = model.record, model.statistics
    weight = record.weight_column if weight_column is None else str(weight_column)
    weighted = statistics is not None and statistics.is_weighted and not model.family.mixed
    if weight is None and record.method == "fit" and weighted:
        raise ShardfuseError(
            "the model was fitted with weights, but does not name their column; give "
            "--weight-column, or --weight-column '' to go on without weights"
        )
    if id_column is None and model.disclosure is not None:
        id_column = model.disclosure.id_column
    selection = selection_for(model, weight or None, missing or record.missing or "model")
    return with_id_column(selection, id_column)


def with_id_column(selection: Selection, id_column: str | int | None) -> Selection:
    """Have the column that tells people apart read as the one kept column, and not modelled."""
    if id_column in (None, ""):
        return selection
    name, asked = (
        str(id_column),
        [*(selection.columns or ()), *selection.numeric, *selection.labelled],
    )
    if column_key(name) in map(column_key, asked):
        raise UsageError(f"{name!r} is the --id-column, so it cannot be modelled too")
    return replace(selection, keep=(name,), exclude=(*selection.exclude, name))


def read_for_fit(source: Any, selection: Selection, reading: ReadOptions) -> Table:
    """Return a shard with its people numbered, and without running keys that nobody asked for."""
    table = read_shard(source, selection, reading)
    if selection.keep:
        table = with_subjects(table)
    return without_running_keys(table, selection.numeric) if selection.columns is None else table


def with_options(model: Fitted, selection: Selection, reading: ReadOptions) -> Fitted:
    """Note in the model how its rows were read."""
    disclosure = model.disclosure
    if disclosure is not None and selection.keep:
        disclosure = replace(disclosure, id_column=selection.keep[0])
    return replace(
        model, record=with_reading(model.record, selection, reading), disclosure=disclosure
    )
