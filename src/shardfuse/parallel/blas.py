"""Hold BLAS to one thread, from any number of Python threads at once.

OpenBLAS on pthreads has one limit for the whole process, which only one thread may control. It is
set by the first caller and restored by the last. Other builds have a limit for each thread.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController

_lock = threading.Lock()
_callers = 0
_process_limiter: Any = None


@cache
def _controllers() -> tuple[Any, Any]:
    """The libraries whose limit belongs to the process, and those where it belongs to a thread."""
    import numpy  # noqa: F401 (it loads the BLAS)

    blas = ThreadpoolController().select(user_api="blas")
    paths: dict[bool, list[str]] = {True: [], False: []}
    for library in blas.info():
        paths[library.get("threading_layer") == "pthreads"].append(library["filepath"])
    return blas.select(filepath=paths[True]), blas.select(filepath=paths[False])


def limit_this_thread() -> Any:
    return _controllers()[1].limit(limits=1)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    global _callers, _process_limiter
    with _lock:
        if not _callers:
            OpenBLASController.clear_controlling_thread(force=True)
            _process_limiter = _controllers()[0].limit(limits=1)
        _callers += 1
    try:
        with limit_this_thread():
            yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                OpenBLASController.clear_controlling_thread(force=True)
                _process_limiter.restore_original_limits()
                OpenBLASController.clear_controlling_thread()
