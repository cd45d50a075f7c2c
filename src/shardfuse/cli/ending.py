"""How a run ends: one message at most, and an exit status that scripts can rely on."""

import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any

from shardfuse.cli import console
from shardfuse.errors import (
    CheckFailed,
    ShardfuseError,
    ShardfuseWarning,
    UsageError,
    omit_keywords,
)

GRACE = 5  # seconds for cleaning up after a signal
CLOSED_PIPE = 141
_STOPS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


def _handle_stops(handler: Callable[[int, Any], None]) -> None:
    for number in _STOPS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, handler)


def _stop(number: int, frame: Any) -> None:
    """Unwind, so that drafts are removed and workers ended. A repeat must not cut that short."""
    _handle_stops(lambda *_: None)
    deadline = threading.Timer(GRACE, os._exit, [128 + number])
    deadline.daemon = True
    deadline.start()
    raise SystemExit(128 + number)


def _thread_failed(failure: threading.ExceptHookArgs) -> None:
    """Once it has killed its workers, joblib's manager can trip over a task that it cancelled."""
    manager = failure.thread is not None and failure.thread.name == "ExecutorManagerThread"
    if not (manager and failure.exc_type is KeyError):
        threading.__excepthook__(failure)


def _prepare_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the caller; stdout then fails when it is used
            flags = os.O_WRONLY if name == "stderr" else os.O_RDONLY
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode, closefd=False))
    # Always buffered: under PYTHONUNBUFFERED a write to a full disk is cut short without an error.
    sys.stdout = open(  # noqa: SIM115
        sys.stdout.fileno(),
        "w",
        encoding=sys.stdout.encoding,
        errors="backslashreplace",
        closefd=False,
    )


def _drop_unwritable_output() -> None:
    """Python would otherwise try again at exit, complain, and change the status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def run_to_the_end(work: Callable[[], None]) -> int | str | None:
    """Return the exit status."""
    _handle_stops(_stop)
    threading.excepthook = _thread_failed
    _prepare_streams()
    omit_keywords()
    logging.disable()  # libraries' logs would repeat our messages, with tracebacks
    warnings.simplefilter("default", ShardfuseWarning)
    warnings.showwarning = lambda message, *_, **__: console.warning(str(message))
    try:
        work()
    except SystemExit as stop:
        return stop.code
    except BrokenPipeError:
        return CLOSED_PIPE
    except ShardfuseError as error:
        console.error(str(error))
        return 2 if isinstance(error, UsageError) else 3 if isinstance(error, CheckFailed) else 1
    except MemoryError:
        console.error("out of memory; use fewer components, columns or --jobs, or allow more")
        return 1
    except OSError as error:
        console.error(str(error))
        return 1
    finally:
        _drop_unwritable_output()
    return 0
