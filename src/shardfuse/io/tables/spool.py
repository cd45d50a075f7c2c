"""Rows gathered in memory while they are few, and in a private mapped file after that."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.parallel.workers import check_mappable
from shardfuse.table import Array

MEMORY_BYTES = 16 * 2**20


def scratch_file(stack: ExitStack) -> IO[bytes]:
    """A file with no name, so that no way of exiting can leave it behind."""
    import tempfile

    file = tempfile.TemporaryFile()  # noqa: SIM115
    stack.enter_context(scratch_errors())  # closing flushes, which can fail too
    return stack.enter_context(file)


@contextmanager
def scratch_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ShardfuseError(
            f"cannot keep the rows in a temporary file: {error.strerror or error}; "
            "set TMPDIR to a folder with more room"
        ) from error


class Spool:
    def __init__(self, stack: ExitStack, dtype: Any, *row_shape: int) -> None:
        self.stack, self.dtype, self.row_shape = stack, dtype, row_shape
        self.file: IO[bytes] = io.BytesIO()
        self.rows = 0

    def append(self, rows: Array) -> None:
        with scratch_errors():
            if isinstance(self.file, io.BytesIO) and self.file.tell() + rows.nbytes > MEMORY_BYTES:
                held, self.file = self.file, scratch_file(self.stack)
                self.file.write(held.getbuffer())
            self.file.write(np.ascontiguousarray(rows, self.dtype).data)
        self.rows += len(rows)

    def array(self) -> Array:
        """All the rows. A mapping outlives the stack that closes its file."""
        shape = (self.rows, *self.row_shape)
        if isinstance(self.file, io.BytesIO):
            return np.frombuffer(self.file.getbuffer(), self.dtype).reshape(shape)
        with scratch_errors():
            self.file.flush()
            check_mappable("the table", self.file.tell())
            return np.memmap(self.file, self.dtype, "r", shape=shape)
