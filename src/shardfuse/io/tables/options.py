"""The reading options that every command shares."""

from contextlib import suppress
from dataclasses import dataclass
from numbers import Real

from shardfuse.errors import UsageError

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}


@dataclass(frozen=True)
class ReadOptions:
    """How a table is written. None means that the content decides."""

    delimiter: str | None = None  # a space stands for any run of spaces and tabs
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int = 0
    header: bool | None = None
    na_values: tuple[str, ...] = ()  # more spellings of a missing value; numbers are taken too
    sentinels: bool = True  # look for numbers such as -999 that stand for a missing value
    keep_empty_rows: bool = False  # a line of delimiters only is a row, as scoring needs

    def __post_init__(self) -> None:
        given = [self.na_values] if isinstance(self.na_values, str | Real) else self.na_values
        object.__setattr__(self, "na_values", tuple(str(value).strip() for value in given or ()))
        if self.delimiter is not None:
            mark = _DELIMITER_NAMES.get(self.delimiter, self.delimiter)
            if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n\0':
                raise UsageError(
                    f"--delimiter must be one ASCII punctuation mark, tab or space, not {mark!r}"
                )
            object.__setattr__(self, "delimiter", mark)
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"--decimal must be '.' or ',', not {self.decimal!r}")
        if not isinstance(self.skip_rows, int) or self.skip_rows < 0:
            raise UsageError(f"--skip-rows must be 0 or more, not {self.skip_rows!r}")
        if self.header not in (None, True, False):
            raise UsageError(f"header must be True, False or None, not {self.header!r}")
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, ValueError):
                raise UsageError(
                    f"--encoding {self.encoding!r} is unknown; try utf-8, utf-16 or cp1252"
                ) from None

    def split_na_values(self) -> tuple[set[str], list[float]]:
        """Return the `na_values` that are matched as text, and those matched as numbers."""
        numbers = {}
        for value in self.na_values:
            with suppress(ValueError):
                numbers[value] = float(value)
        return set(self.na_values) - set(numbers), list(numbers.values())
