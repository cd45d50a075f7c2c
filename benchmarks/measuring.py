"""Clocks, memory meters and tables."""

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread

SHARDFUSE = str(Path(sys.executable).with_name("shardfuse"))


def header(*names):
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells):
    shown = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(shown) + " |", flush=True)


def seconds(work):
    time.sleep(0.1)  # BLAS threads spin for a while after the last contender's work
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def side_by_side(*works, repeats=3):
    """Return each one's best time, taking turns so that noise hits all alike."""
    rounds = [[seconds(work) for work in works] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def run(folder, *words):
    """Run a command: a Python script if the first word is `-c`, and otherwise shardfuse."""
    return subprocess.run(_command(words), cwd=folder, check=True, capture_output=True).stdout


@dataclass(frozen=True)
class Usage:
    seconds: float
    resident: float  # peak MB, mapped files included
    private: float  # peak MB that no file backs


def watch(folder, *words):
    """Run a command as `run` does, sampling its memory. Linux only."""
    peaks = {"VmHWM": 0, "RssAnon": 0}

    def sample():
        # Seldom, since a third busy thread on two cores would slow BLAS a great deal.
        while not finished.wait(0.05):
            with suppress(OSError):
                for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                    if (key := line.split(":")[0]) in peaks:
                        peaks[key] = max(peaks[key], int(line.split()[1]) * 1.024e-3)

    start, finished = time.perf_counter(), Event()
    with subprocess.Popen(_command(words), cwd=folder, stdout=subprocess.DEVNULL) as process:
        Thread(target=sample).start()
    finished.set()
    if process.returncode:
        raise RuntimeError(f"{words} failed")
    return Usage(time.perf_counter() - start, *peaks.values())


def _command(words):
    return [sys.executable if words[0] == "-c" else SHARDFUSE, *map(str, words)]
