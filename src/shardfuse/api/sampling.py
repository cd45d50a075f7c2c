"""Draws from a model, with or without given values."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shardfuse.engine.conditionals import Conditionals
from shardfuse.engine.scoring import Scorer
from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.families.base import VALUES
from shardfuse.io.tables.cells import NumberFormat, listed, shown, to_label
from shardfuse.io.tables.writing import Columns
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.labels import POOL, without_pools
from shardfuse.progress import report
from shardfuse.table import Array, Table, column_key, label_codes

Given = Mapping[Any, Any] | None


def column_index(model: Fitted, name: str | int, option: str) -> int:
    keys = list(map(column_key, model.columns))
    if (key := column_key(str(name))) not in keys:
        raise ShardfuseError(
            f"{option} names {shown(str(name))}, but the model has {listed(list(model.columns))}"
        )
    return keys.index(key)


def draw_rows(model: Fitted, n: int, seed: int, given: Given) -> Iterator[Array]:
    """Yield `n` rows in bounded memory, with labels as their indices."""
    if n < 0 or seed < 0:
        raise UsageError("the number of rows and the seed must be at least 0")
    rng = np.random.default_rng(seed)
    if given:
        return Conditionals(model, _given_row(model, given), blank=1).repeated(n, rng)
    mixture, nameless = without_pools(model.empirical())
    return mixture.draw(n, rng, model.unknown() | nameless)


def sample_columns(model: Fitted, n: int, seed: int = 0, given: Given = None) -> Iterator[Columns]:
    """Yield the rows of `draw_rows` under their names, and in their types."""
    done, blocks = 0, draw_rows(model, n, seed, given)
    for rows in blocks if n else [np.empty((0, len(model.columns)))]:
        columns = zip(model.columns, np.ascontiguousarray(rows.T), strict=True)
        yield {name: typed_column(model, name, x) for name, x in columns}
        report("Drawing rows", done := done + len(rows), n)


def typed_column(model: Fitted, name: str, values: Array) -> Any:
    """Return values of one of the model's columns as labels, integers or floats."""
    if name in model.family.labels:
        labels = model.family.labels[name]
        return label_codes(values), labels[:-1] if labels[-1] == POOL else labels
    if name not in model.family.whole_ranges:
        return values
    import pyarrow as pa

    return pa.array(values, from_pandas=True).cast(pa.int64(), safe=False)


def _given_row(model: Fitted, given: Mapping[Any, Any]) -> Array:
    """Return one row that holds these values, and NaN elsewhere."""
    row, labels = np.full((1, len(model.columns)), np.nan), model.family.labels
    for key, value in given.items():
        name = model.columns[index := column_index(model, key, "--given")]
        if not np.isnan(row[0, index]):
            raise UsageError(f"--given names {shown(name)} twice; give each column one value")
        if model.unseen()[index]:
            raise ShardfuseError(f"--given names {shown(name)}, in which the model saw no values")
        row[0, index] = (
            _label(name, str(value), labels[name]) if name in labels else _number(name, str(value))
        )
        if name in model.family.whole_ranges and row[0, index] % 1:
            raise ShardfuseError(f"--given: {shown(name)} holds whole numbers, not {value}")
    if (
        Scorer(model, Table("--given", model.columns, row, labels=labels)).log_densities()[0]
        == -np.inf
    ):
        raise ShardfuseError("the values of --given are impossible under the model; check them")
    return row


def _label(name: str, text: str, labels: tuple[str, ...]) -> int:
    if not (label := text if text in labels else to_label(text)) or label not in labels:
        raise ShardfuseError(
            f"--given: the model does not list {shown(text)} in column {shown(name)}; it lists "
            + (listed(list(filter(None, labels))) or "none")
        )
    return labels.index(label)


def _number(name: str, text: str) -> float:
    try:
        value = NumberFormat([text.strip()], ".").parse(text.strip())
    except ValueError:
        value = np.nan
    if not VALUES.holds(np.array(value)):
        raise UsageError(f"--given needs a number for {shown(name)}, not {shown(text)}")
    return value
