"""Runs the real command, in a scratch folder."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

BIN = Path(sys.executable).parent


class Cli:
    program = str(BIN / "shardfuse")

    def __init__(self, folder):
        self.folder = folder

    def start(self, *args, env=None, **popen):
        """Start the command, with pipes unless told otherwise. `env` adds to the environment."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [self.program, *map(str, args)],
            env=os.environ | (env or {}),
            **{"cwd": self.folder, **pipes, **popen},
        )

    def __call__(self, *args, stdin=b"", status=0, text=True, **popen):
        """Run to the end, and check the exit status and that there was no traceback."""
        with self.start(*args, **popen) as process:
            try:
                out, err = process.communicate(
                    stdin.encode() if isinstance(stdin, str) else stdin, timeout=120
                )
            finally:
                process.kill()
        err = (err or b"").decode()
        assert process.returncode == status, err
        assert "Traceback" not in err
        out = out.decode() if text and out is not None else out
        return subprocess.CompletedProcess(args, status, out, err)


@pytest.fixture
def cli(tmp_path):
    """`cli("fit", "a.csv", stdin=..., status=0)` runs in `tmp_path`."""
    return Cli(tmp_path)
