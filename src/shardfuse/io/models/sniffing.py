"""Tell a model file from a table by its first bytes."""

import re
from pathlib import Path

from shardfuse.io.output import PathName


def starts_like_model(path: PathName) -> bool:
    try:
        with Path(path).open("rb") as file:
            start = file.read(4096).replace(b"\0", b"")  # UTF-16 has a zero in every other byte
    except OSError:
        return False
    return bool(re.match(rb'(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*\{\s*"', start))
