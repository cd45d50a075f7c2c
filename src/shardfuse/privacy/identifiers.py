"""Recognising columns that identify a row or a person, and so describe nothing."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from shardfuse.errors import warn
from shardfuse.table import Array, Table, column_key

_KEY = "id|uuid|guid|ssn|mrn|identifier"
_OWNER = (
    "account|case|client|customer|employee|household|member|participant|patient|person|record"
    "|respondent|row|serial|student|subject|user"
)
_PERSON = (
    "applicant|author|baby|buyer|child|clinician|contact|doctor|donor|driver|family|father|guest"
    "|individual|mother|nurse|owner|parent|physician|player|provider|pupil|seller|staff|teacher"
    "|tenant|visitor|voter|worker"
)
_NAME = re.compile(rf"(.* )?(({_KEY})|({_OWNER}) ?(id|key|no|nr|number))( \d+)?|id .*")
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")

MIN_EXPECTED_TIES = 9  # measurements would then be all distinct once in e^9, or 8,000, tables
FIRST_ROWS = 256  # rule out most columns, so that few are read whole


def is_identifier(name: str) -> bool:
    """Say whether a column's name is that of an identifier: `id`, `patient_id`, `userId`."""
    return bool(_NAME.fullmatch(_WORD_BREAK.sub(" ", name).strip().casefold()))


def may_name_a_kind(name: str) -> bool:
    """Say whether a name may identify a kind, and no individual: `species_id`, `site_id`."""
    words = _WORD_BREAK.sub(" ", name).strip().casefold()
    return words.endswith(" id") and not re.search(rf"\b({_OWNER}|{_PERSON})", words)


def warn_of_identifiers(table_name: str, columns: Sequence[str]) -> None:
    warn(
        f"{table_name}: left out identifiers: {', '.join(map(repr, columns))}; --columns or --as "
        "brings one back, and --id-column names the one that tells people apart"
    )


def without_running_keys(table: Table, wanted: Collection[str]) -> Table:
    """Leave out the columns that number the rows, unless they are `wanted` or there is no other.

    A weighted table keeps them, since a histogram lists each of its values once too.
    """
    if table.weights is not None:
        return table
    first, spared = table.rows(slice(FIRST_ROWS)), set(map(column_key, [*wanted, *table.labels]))
    keys = [
        j
        for j in np.flatnonzero((first == np.rint(first)).all(0))
        if column_key(table.columns[j]) not in spared
        and len(np.unique(first[:, j])) == len(first)
        and _is_running_key(np.concatenate([table.rows(s)[:, j].copy() for s in table.spans()]))
    ]
    if not 0 < len(keys) < len(table.columns):
        return table
    warn_of_identifiers(table.name, [table.columns[j] for j in keys])
    kept = np.delete(np.arange(len(table.columns)), keys)
    columns = tuple(table.columns[j] for j in kept)
    return table.through(partial(np.take, indices=kept, axis=1), columns=columns)


def _is_running_key(values: Array) -> bool:
    """Say whether these are distinct whole numbers, too close together to be so by chance.

    This is the birthday problem: n draws from a range of R values hold about n^2 / 2R ties.
    """
    if not (np.isfinite(values) & (values == np.rint(values))).all():
        return False
    expected_ties = len(values) * (len(values) - 1) / 2 / (np.ptp(values) + 1)
    return bool(expected_ties >= MIN_EXPECTED_TIES and np.diff(np.sort(values)).all())


def with_subjects(table: Table) -> Table:
    """Number the people in the table's one kept column. Rows that name nobody count as one."""
    import pyarrow as pa
    import pyarrow.compute as pc

    ids = table.kept.column(0).combine_chunks()
    if pa.types.is_dictionary(ids.type):
        ids = ids.dictionary_decode()
    if pa.types.is_string(ids.type) or pa.types.is_large_string(ids.type):
        ids = pc.utf8_trim_whitespace(ids)
    codes = getattr(ids, "storage", ids).dictionary_encode(null_encoding="encode").indices
    return replace(table, subjects=codes.to_numpy(), kept=None)
