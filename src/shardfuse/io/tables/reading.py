"""Read rows from a file, a pipe, an array or a data frame."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.io.tables.arrays import ArraySource
from shardfuse.io.tables.converting import Converter, Places
from shardfuse.io.tables.opening import open_source
from shardfuse.io.tables.options import ReadOptions
from shardfuse.io.tables.spool import Spool
from shardfuse.mixture.labels import recode
from shardfuse.table import Selection, Table

LONG_BLOCK = 2**18  # rows, which are not worth copying together with others

_EVERY_NUMBER, _BY_CONTENT = Selection(), ReadOptions()


@contextmanager
def _opened(source: Any, selection: Selection, options: ReadOptions) -> Iterator[Converter]:
    options = replace(options, na_values=(*options.na_values, *selection.na_values))
    with open_source(source, options) as opened:
        if selection.optional and opened.named:
            selection = selection.within(opened.names)
        yield Converter(opened, selection, options)


def stream_table(
    source: Any, selection: Selection = _EVERY_NUMBER, options: ReadOptions = _BY_CONTENT
) -> Iterator[Table]:
    """Yield the rows in order, a block at a time, in bounded memory. No block is empty."""
    with _opened(source, selection, options) as converter:
        whole = _in_place(converter)
        if whole is None or selection.weight is not None or selection.missing != "model":
            yield from _blocks(converter)
            return
        # Such a block is no copy, so it may be long enough to repay the work of setting it up.
        for span in whole.spans(min(LONG_BLOCK, max(1, 2**23 // whole.source.shape[1]))):
            places = Places("row", np.array([[0, span.start + 1]]))
            yield _blanked(replace(whole, source=whole.source[span], locate=places), converter)


def read_table(
    source: Any, selection: Selection = _EVERY_NUMBER, options: ReadOptions = _BY_CONTENT
) -> Table:
    """Return the whole shard: in place if it is an array, and otherwise parsed once."""
    with _opened(source, selection, options) as converter:
        if (whole := _in_place(converter)) is not None:
            whole = _blanked(whole, converter)
            if all(_stays_whole(whole, span, selection) for span in whole.spans()):
                return whole
        return _gather(_blocks(converter), len(converter.choice.features), converter.source.unit)


def read_tables(
    sources: Iterable[Any], selection: Selection, options: ReadOptions = _BY_CONTENT
) -> Table:
    """Return several shards as one table of `selection.columns`, with one numbering of labels."""
    assert selection.columns is not None
    codes: dict[str, dict[str, int]] = {}

    def renumbered(block: Table) -> Table:
        rows = np.array(block.rows())
        for name, labels in block.labels.items():
            known, at = codes.setdefault(name, {}), block.columns.index(name)
            rows[:, at] = recode(rows[:, at], [known.setdefault(x, len(known)) for x in labels])
        return replace(block, source=rows, view=None, weights=block.row_weights())

    sources = list(sources)
    blocks = (block for source in sources for block in stream_table(source, selection, options))
    table = _gather(map(renumbered, blocks), len(selection.columns), "row")
    labels = {name: tuple(known) for name, known in codes.items()}
    name = table.name if len(sources) == 1 else f"the {len(sources)} files together"
    return replace(table, name=name, labels=labels, locate=Table.locate)


def _stays_whole(table: Table, span: slice, selection: Selection) -> bool:
    """Whether no row in the span is removed or refused for its weight or a missing value."""
    weights = table.row_weights(span)
    if weights is not None and not (np.isfinite(weights) & (weights > 0)).all():
        return False
    return selection.missing == "model" or not np.isnan(table.rows(span)).any()


def _blanked(table: Table, converter: Converter) -> Table:
    sentinels = converter.sentinels
    for span in table.spans(converter.source.block_rows):
        sentinels.scan(table.rows(span))
    return table.through(sentinels.blank, coded=sentinels.coded) if sentinels else table


def _in_place(converter: Converter) -> Table | None:
    """A numeric array as a table with no copy, supposing that every row stays."""
    source, choice = converter.source, converter.choice
    if not isinstance(source, ArraySource) or not source.plain or choice.labelled or choice.keep:
        return None
    rows, width = source.rows, len(source.names)
    every = choice.features == list(range(width))
    return Table(
        source.name,
        choice.names,
        rows,
        view=None if every else partial(np.take, indices=np.array(choice.features), axis=1),
        weights=None if choice.weight is None else rows[:, choice.weight],
        unnamed_width=width,
    )


def _blocks(converter: Converter) -> Iterator[Table]:
    """The blocks that hold rows. One is held back to carry the drops of emptied ones after it."""
    held, dropped = None, 0
    for table in converter.tables():
        if len(table):
            if held is not None:
                yield replace(held, dropped=dropped)
                dropped = 0
            held = table
        dropped += table.dropped
    if held is None:
        if dropped:
            cause = "every row has a missing value; use --missing model, or --exclude the column"
        elif converter.choice.weight is not None:
            cause = "no row has a weight above 0; check --weight-column"
        else:
            cause = "no rows of data; check the step that wrote it"
        raise ShardfuseError(f"{converter.source.name}: {cause}")
    yield replace(held, dropped=dropped)


def _gather(blocks: Iterable[Table], width: int, unit: str) -> Table:
    with ExitStack() as stack:
        rows, weights = Spool(stack, np.float64, width), Spool(stack, np.float64)
        runs, kept, dropped = Spool(stack, np.int64, 2), [], 0
        for block in blocks:
            assert isinstance(block.locate, Places)
            runs.append(block.locate.runs + np.array([rows.rows, 0]))
            rows.append(block.source)
            if block.weights is not None:
                weights.append(block.weights)
            if block.kept is not None:
                kept.append(block.kept)
            dropped += block.dropped
        if kept:
            import pyarrow as pa

            block = replace(block, kept=pa.concat_tables(kept))
        return replace(
            block,
            source=rows.array(),
            weights=weights.array() if weights.rows else None,
            locate=Places(unit, runs.array()),
            dropped=dropped,
        )
