"""Reading the rows that a model is about."""

from dataclasses import replace
from typing import Any

from shardfuse.errors import warn
from shardfuse.io.tables.cells import is_missing, to_label
from shardfuse.io.tables.choosing import ModelSelection
from shardfuse.io.tables.options import ReadOptions
from shardfuse.io.tables.reading import read_table
from shardfuse.mixture.fitted import Fitted, Record
from shardfuse.table import Missing, Selection, Table


def selection_for(
    model: Fitted, weight: str | None = None, missing: Missing = "model", keep: tuple[str, ...] = ()
) -> Selection:
    """Choose the model's columns, in its order, and ignore all others."""
    labelled = tuple(model.family.labels)
    width = model.record.unnamed_width
    return ModelSelection(
        columns=model.columns,
        numeric=tuple(name for name in model.columns if name not in labelled),
        labelled=labelled,
        mixed=model.family.mixed is not None,
        weight=weight,
        missing=missing,
        unnamed_width=len(model.columns) if width is None else width,
        na_values=model.record.na_values or (),
        keep=keep,
        literal_labels=tuple(
            (name, label)
            for name, labels in model.family.labels.items()
            for label in labels
            if label and (is_missing(label) or to_label(label) != label)
        ),
    )


def with_reading(record: Record, selection: Selection, options: ReadOptions) -> Record:
    """Note in a model's record how its rows were read."""
    return replace(
        record,
        weight_column=selection.weight,
        missing=None if selection.missing == "model" else selection.missing,
        na_values=tuple(sorted({*selection.na_values, *options.na_values})) or None,
    )


def read_shard(source: Any, selection: Selection, options: ReadOptions) -> Table:
    table = read_table(source, selection, options)
    if table.dropped:
        dropped = f"dropped {table.dropped:,} row(s) with missing values"
        warn(f"{table.name}: {dropped}, and kept {len(table):,}")
    return table
