"""The data that a report is given."""

import os
from typing import Any

from shardfuse.errors import UsageError


def sources_of(data: Any) -> list[Any]:
    """Take one table or a list of them. A list of rows, or of numbers, is one table."""
    several = isinstance(data, list | tuple) and all(
        isinstance(item, str | os.PathLike) or len(getattr(item, "shape", ())) == 2 for item in data
    )
    if several and not data:
        raise UsageError("the list of data is empty; give a path, an array or a data frame")
    return list(data) if several else [data]
