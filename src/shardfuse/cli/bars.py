"""A progress bar that appears only once work has lasted long enough to need one."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from shardfuse.progress import watching

PATIENCE = 0.5  # seconds; quicker work never pays for importing rich


class _Bar(threading.Thread):
    def __init__(self, title: str) -> None:
        super().__init__(daemon=True)
        self.title, self.finished = title, threading.Event()
        self.state: tuple[str, int, int | None] = ("", 0, None)

    def watch(self, stage: str, done: int, total: int | None) -> None:
        self.state = stage, done, total

    def run(self) -> None:
        began = time.monotonic()
        if self.finished.wait(PATIENCE):
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        with Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[tail]}", markup=False),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as progress:
            task = progress.add_task(self.title, total=None, tail="")
            while not self.finished.wait(0.1):
                stage, done, total = self.state
                counted = f"{done:,}/{total:,}" if total else f"{done:,}" * bool(done)
                tail = " ".join(
                    filter(None, [stage, counted, f"({time.monotonic() - began:.0f} s)"])
                )
                progress.tasks[0].total = total  # `update` cannot make it unknown again
                progress.update(task, completed=done, tail=tail, refresh=True)


@contextmanager
def showing_progress(title: str) -> Iterator[None]:
    bar = _Bar(title)
    bar.start()
    try:
        with watching(bar.watch):
            yield
    finally:
        bar.finished.set()
        bar.join()
