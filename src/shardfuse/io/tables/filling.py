"""Reading a table whole, so that it can be written again with its missing cells filled."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardfuse.errors import ShardfuseError, warn
from shardfuse.io.tables.cells import listed, shown
from shardfuse.io.tables.converting import Converter
from shardfuse.io.tables.options import ReadOptions
from shardfuse.io.tables.source import Source
from shardfuse.table import Array, Selection, Table, column_key, label_codes


class Filler:
    """An open table. Each block holds the selected columns, and every column in `Table.kept`."""

    def __init__(self, source: Source, selection: Selection, options: ReadOptions) -> None:
        if len(set(source.names)) < len(source.names):
            twice = next(name for name in source.names if source.names.count(name) > 1)
            raise ShardfuseError(f"{source.name}: two columns are named {shown(twice)}; rename one")
        self.source, self._converter = source, Converter(source, selection, options)
        every = list(range(len(source.names)))
        self._converter.choice = self._converter.choice._replace(keep=every)

    @property
    def positions(self) -> list[int]:
        """Where the selected columns are among all columns."""
        return self._converter.choice.features

    def blocks(self) -> Iterator[Table]:
        return filter(len, self._converter.tables())

    def filled(self, block: Table, values: Sequence[Any], as_text: bool) -> dict[str, Any]:
        """Return every column of the block, with `values` in the selected ones' missing cells.

        Each of `values` is an array of numbers, or a pair of codes and labels. A column keeps its
        type, so a column of integers gets rounded values. Numbers that were read from text keep
        their spelling with `as_text`, and otherwise become numbers.
        """
        import pyarrow as pa
        import pyarrow.compute as pc

        columns, rows = [column.combine_chunks() for column in block.kept.columns], block.rows()
        for index, (position, new) in enumerate(zip(self.positions, values, strict=True)):
            old, missing = columns[position], np.isnan(rows[:, index])
            is_text = pa.types.is_string(old.type) or pa.types.is_large_string(old.type)
            if isinstance(new, tuple):
                codes = label_codes(new[0])
                new = pa.array(new[1], pa.string()).take(pa.array(codes, mask=codes < 0))
            elif not (is_text and as_text):
                if is_text or pa.types.is_null(old.type):
                    old = pa.array(rows[:, index], from_pandas=True)
                new = _numbers_for(np.where(missing, new, np.nan), old.type)
            else:
                new = self._spelt(np.where(missing, new, np.nan), position)
            if pa.types.is_null(old.type):
                old = old.cast(new.type)
            try:
                new = pc.if_else(missing, new, None).cast(old.type)
            except pa.ArrowException:
                raise ShardfuseError(
                    f"{block.name}: column {shown(self.source.names[position])} is of type "
                    f"{old.type}, which cannot hold the model's values; convert it to text"
                ) from None
            columns[position] = pc.coalesce(new, old)
        return dict(zip(self.source.names, columns, strict=True))

    def _spelt(self, values: Array, position: int) -> Any:
        """Write numbers with the column's own decimal mark and unit, so that it still reads."""
        import pyarrow as pa
        import pyarrow.compute as pc

        texts = pa.array(values, from_pandas=True).cast(pa.string())
        if self.source.decimal == ",":
            texts = pc.replace_substring(texts, ".", ",")
        if unit := getattr(self._converter.formats.get(position), "unit", ""):
            texts = pc.binary_join_element_wise(
                *([texts, unit] if unit == "%" else [unit, texts]), ""
            )
        return texts


def _numbers_for(values: Array, kind: Any) -> Any:
    """Return numbers as an Arrow array that can be cast to this type."""
    import pyarrow as pa

    if pa.types.is_duration(kind):
        ticks = np.rint(values * (np.timedelta64(1, "s") / np.timedelta64(1, kind.unit)))
        return pa.array(ticks, from_pandas=True).cast(pa.int64())
    if pa.types.is_boolean(kind):
        values = np.rint(values).clip(0, 1)
    elif pa.types.is_integer(kind):
        bounds = np.iinfo(str(kind))
        values = np.rint(values).clip(max(bounds.min, -(2**53)), min(bounds.max, 2**53))
    return pa.array(values, from_pandas=True)


def without_absent(selection: Selection, source: Source, target: str | None) -> Selection:
    """Leave out the selected columns that a source lacks, with a warning for all but `target`."""
    wanted, held = selection.columns or (), set(map(column_key, source.names))
    absent = [name for name in wanted if column_key(name) not in held]
    if not source.named or len(absent) == len(wanted):  # the reader says what is wrong, if anything
        return selection
    if others := [name for name in absent if name != target]:
        warn(f"{source.name}: no column {listed(others)}, so the others are filled without it")
    columns, numeric, labelled = (
        tuple(name for name in names if column_key(name) in held)
        for names in (wanted, selection.numeric, selection.labelled)
    )
    return replace(selection, columns=columns, numeric=numeric, labelled=labelled)
