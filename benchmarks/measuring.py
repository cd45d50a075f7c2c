"""Clocks, memory meters and tables."""

import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

SHARDFUSE = str(Path(sys.executable).with_name("shardfuse"))


def header(*names):
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells):
    shown = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(shown) + " |", flush=True)


def seconds(work):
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
    """Run a command as `run` does, sampling its memory."""
    start, resident, private = time.perf_counter(), 0, 0
    with psutil.Popen(_command(words), cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            memory = process.memory_info()
            resident, private = max(resident, memory.rss), max(private, memory.rss - memory.shared)
            time.sleep(0.005)
    if process.returncode:
        raise RuntimeError(f"{words} failed")
    return Usage(time.perf_counter() - start, resident / 1e6, private / 1e6)


def _command(words):
    return [sys.executable if words[0] == "-c" else SHARDFUSE, *map(str, words)]
