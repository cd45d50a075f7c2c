"""Tell a model file from a table by its name and its first bytes."""

import re
from pathlib import Path

from shardfuse.io.models.documents import SUFFIXES
from shardfuse.io.models.format import FORMAT
from shardfuse.io.output import PathName

HEAD_BYTES = 2**16
MODEL_KEY = re.compile(rb'"format"\s*:\s*"%s"' % FORMAT.encode())

_OBJECT = re.compile(rb'(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*\{\s*"')
_NEXT_OBJECT = re.compile(rb"\}\s*\n\s*\{")


def looks_like_model(path: PathName) -> bool:
    """Whether a file is meant as a model, even a damaged one. A JSON Lines table is not."""
    try:
        with Path(path).open("rb") as file:
            head = file.read(HEAD_BYTES).replace(b"\0", b"")  # UTF-16 has a zero in every other
    except OSError:
        head = b""
    suffix = Path(path).suffix.lower()
    if not _OBJECT.match(head):
        return suffix in SUFFIXES
    is_table = suffix in (".jsonl", ".ndjson") or _NEXT_OBJECT.search(head)
    return bool(MODEL_KEY.search(head)) or not is_table
