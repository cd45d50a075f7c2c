"""Checks on where a command is about to write."""

import os
import stat
import sys
from collections.abc import Iterable

from shardfuse.errors import ShardfuseError, UsageError


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(sys.stdin.fileno() if path == "-" else path)  # noqa: PTH116
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def protect_inputs(outputs: Iterable[str], inputs: Iterable[str]) -> None:
    """Refuse an output that is one of the inputs, under any name."""
    given = set(map(_identity, inputs)) - {None}
    for output in outputs:
        if output != "-" and _identity(output) in given:
            raise ShardfuseError(f"{output} is also an input; name another output with -o")


def check_stdin_once(paths: Iterable[str]) -> None:
    if list(paths).count("-") > 1:
        raise UsageError("stdin can be read only once; give - once, and files for the rest")
