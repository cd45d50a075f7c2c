"""Fixtures: the table of families, hand-written models, and the real command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from family_table import CASES
from hypothesis import HealthCheck, settings

import shardfuse

BIN = Path(sys.executable).parent


settings.register_profile(
    "quick",
    max_examples=8,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(params=CASES, ids=lambda case: case.spec)
def case(request):
    return request.param


@pytest.fixture
def written(tmp_path):
    """Load a hand-written model."""

    def load(parameters, weights=(1,), family="gaussian", columns=("x",), rows=100, **more):
        path = tmp_path / f"written{len(list(tmp_path.iterdir()))}.json"
        keys = {"format": "shardfuse", "version": 1, "family": family, "columns": list(columns)}
        keys |= {"rows": rows, "weights": list(weights), "parameters": parameters, **more}
        path.write_text(json.dumps(keys, indent=1))
        return shardfuse.load(path)

    return load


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


@pytest.fixture
def rng():
    return np.random.default_rng(0)
