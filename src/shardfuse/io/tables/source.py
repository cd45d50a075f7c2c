"""What every input format offers: named columns, a block of rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.limits import MAX_COLUMNS
from shardfuse.table import BLOCK_CELLS, Array, column_key


class Coded(NamedTuple):
    """A column of text, as an index into `texts` for each row."""

    codes: Array
    texts: list[str]


class Block(NamedTuple):
    places: Array  # each row's line or row number, from 1
    columns: dict[int, Array | Coded]
    kept: list[Any]  # Arrow strings


class Source(ABC):
    unit = "row"
    decimal = "."

    def __init__(self, name: str, names: Sequence[str] | None, width: int) -> None:
        check_width(name, width)
        self.name = name
        self.named = names is not None
        given = [name.strip() for name in names] if names else [""] * width
        taken = set(given)
        self.names = [
            name or (f"Unnamed: {i}" if str(i) in taken else str(i)) for i, name in enumerate(given)
        ]
        self.block_rows = max(64, 2 * BLOCK_CELLS // max(1, width))
        # Row numbers and the like, which are features only when asked for by name.
        self.bookkeeping = {
            i
            for i, key in enumerate(map(column_key, names or ()))
            if (i == 0 and not key and width > 1)
            or key.startswith(("unnamed: 0", "__index_level_"))
        }

    @abstractmethod
    def is_numeric(self, column: int) -> bool: ...

    @abstractmethod
    def blocks(
        self, numeric: Collection[int], labelled: Collection[int], keep: Sequence[int]
    ) -> Iterator[Block]:
        """Labelled columns come as `Coded`; numeric ones as numbers, or `Coded` if still text."""


def check_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise ShardfuseError(
            f"{name}: {width:,} columns are more than the limit of {MAX_COLUMNS:,}; "
            "if each row is a variable, transpose the table"
        )


def row_numbers(start: int, count: int) -> Array:
    return np.arange(start + 1, start + count + 1)
