"""What every input format offers: named columns, a block of rows at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from shardfuse.errors import ShardfuseError
from shardfuse.limits import MAX_COLUMNS
from shardfuse.table import BLOCK_CELLS, Array, column_key


class Coded(NamedTuple):
    """A column of text, as an index into `texts` for each row. A null is the empty text."""

    codes: Array
    texts: list[str]


class Block(NamedTuple):
    places: Array  # each row's line or row number, from 1
    columns: dict[int, Array | Coded]  # by position
    kept: list[Any]  # Arrow arrays


class Source:
    """An open table. A typed one has only to supply `batches`."""

    unit = "row"
    decimal: str | None = None  # None if nothing shows which mark it is
    lone_na = False  # see `missing_labels`

    def __init__(self, name: str, names: Sequence[str] | None, width: int) -> None:
        check_width(name, width)
        self.name, self.named = name, names is not None
        given = [name.strip() for name in names] if names else [""] * width
        taken = set(given)
        self.names = [
            name or (f"Unnamed: {i}" if str(i) in taken else str(i)) for i, name in enumerate(given)
        ]
        self.block_rows = max(64, 2 * BLOCK_CELLS // max(1, width))
        self.numeric: set[int] = set()  # columns of a numeric type
        self.samples: dict[int, list[str]] = {}  # stripped cells of the columns with no type
        # Row numbers and the like, which are features only when asked for by name.
        self.bookkeeping = {
            i
            for i, key in enumerate(map(column_key, names or ()))
            if (i == 0 and not key and width > 1)
            or key.startswith(("unnamed: 0", "__index_level_"))
        }

    def batches(self, positions: list[int]) -> Iterator[Any]:
        """Yield these columns as Arrow record batches."""
        raise NotImplementedError

    def blocks(self, numeric: list[int], labelled: list[int], keep: list[int]) -> Iterator[Block]:
        """Labelled columns come as `Coded`; numeric ones as numbers, or `Coded` if still text."""
        from shardfuse.io.tables.arrow import to_blocks

        return to_blocks(self, numeric, labelled, keep)


def check_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise ShardfuseError(
            f"{name}: {width:,} columns are more than the limit of {MAX_COLUMNS:,}; "
            "if each row is a variable, transpose the table"
        )
