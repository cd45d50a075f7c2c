"""Atomic writes: an output file is either replaced whole or left untouched."""

import errno
import io
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from shardfuse.errors import ShardfuseError

PathName = str | os.PathLike[str]

_REMEDIES = {
    errno.ENOENT: "create its folder, or choose another path with -o",
    errno.ENOSPC: "free some space, or choose another disk with -o",
    errno.EDQUOT: "free some space, or choose another disk with -o",
    errno.EACCES: "change the permissions, or choose another path with -o",
    errno.EMFILE: "raise the limit on open files with ulimit -n",
}


@contextmanager
def write_errors(path: PathName) -> Iterator[None]:
    """Give failed writes a message. A closed pipe is the reader's choice, and no fault."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, "choose another path with -o")
        name = "stdout" if path == "-" else os.fspath(path)
        raise ShardfuseError(f"cannot write {name}: {error.strerror or error}; {remedy}") from error


def _descriptor(path: PathName) -> int | None:
    """The open descriptor that a path names. Replacing the file behind it would defeat `>>`."""
    match = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", os.fspath(path))
    return int(match[1]) if match else {"/dev/stdout": 1, "/dev/stderr": 2}.get(os.fspath(path))


def file_to_replace(path: PathName) -> Path | None:
    """Return the regular file behind any links, or None for a stream."""
    if os.fspath(path) == "-" or _descriptor(path) is not None:
        return None
    with suppress(FileNotFoundError):
        mode = Path(path).stat().st_mode
        if stat.S_ISDIR(mode):
            raise OSError(errno.EISDIR, "it is a folder")
        if not stat.S_ISREG(mode):
            return None
        if not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, "it is read-only")
    return Path(os.path.realpath(path))


def _hidden_beside(target: Path, suffix: str) -> Path:
    return target.with_name(f".{target.name[:50]}.{suffix}")


@contextmanager
def _draft_of(target: Path) -> Iterator[Path]:
    draft = _hidden_beside(target, f"{os.urandom(6).hex()}.tmp")
    try:
        yield draft
    finally:
        with suppress(OSError):
            draft.unlink()


def _copy_mode(target: Path, draft: Path, also: int = 0) -> None:
    with suppress(FileNotFoundError):
        draft.chmod(stat.S_IMODE(target.stat().st_mode) | also)


def publish(draft: Path, target: Path) -> None:
    """Put a finished file in the place of `target`, durably."""
    with draft.open("r+b") as file:  # on Windows, fsync needs a file that is open for writing
        os.fsync(file.fileno())
    _copy_mode(target, draft)
    draft.replace(target)
    with suppress(OSError):  # Windows and some file systems cannot sync a folder
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def atomic_write(path: PathName) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` once the block succeeds. `-` is stdout."""
    with write_errors(path):
        if (target := file_to_replace(path)) is not None:
            with _draft_of(target) as draft:
                with draft.open("xb") as file:
                    # A private file is private while it is written.
                    _copy_mode(target, draft, also=stat.S_IRUSR | stat.S_IWUSR)
                    yield file
                publish(draft, target)
        elif os.fspath(path) == "-" and not isinstance(sys.stdout.buffer, io.RawIOBase):
            sys.stdout.flush()
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        else:  # unbuffered stdout comes here too, as its writes may be partial
            descriptor = 1 if os.fspath(path) == "-" else _descriptor(path)
            with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:  # noqa: PTH123
                yield stream


def check_writable(path: PathName) -> None:
    """Refuse now a path that `atomic_write` would refuse after the work is done."""
    with write_errors(path):
        if (target := file_to_replace(path)) is not None:
            with _draft_of(target) as draft:
                draft.touch(exist_ok=False)


@contextmanager
def locked(path: PathName) -> Iterator[None]:
    """Wait for, and hold, the sole right to read and then rewrite `path`."""
    from filelock import FileLock

    check_writable(path)
    if (target := file_to_replace(path)) is None:
        yield
        return
    lock = FileLock(_hidden_beside(target, "lock"))
    with write_errors(path):
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
