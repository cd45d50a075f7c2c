"""What every command shares: help, start-up, exit statuses and the terminal."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from importlib.metadata import version

import pytest

from shardfuse.cli.registry import COMMANDS

HEAVY = {"rich", "joblib", "scipy", "pyarrow", "sklearn", "pydantic", "dask", "matplotlib"}


def imported(cli, *args):
    report = cli(*args, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    return set(re.findall(r"\| +(\w+)", report))


def on_terminal(cli, *args, env=None, meanwhile=lambda process, seen: None):
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "NO_COLOR": ""} | (env or {})
    seen = b""
    with cli.start(*args, stderr=theirs, env=env) as process, suppress(OSError):
        os.close(theirs)
        while piece := os.read(ours, 4096):
            seen += piece
            meanwhile(process, seen)
    os.close(ours)
    assert process.returncode == 0, seen
    return seen.decode()


def test_help_and_small_jobs_import_only_what_they_need(cli, shard):
    loaded = imported(cli, "--help")
    assert "typer" in loaded
    assert not loaded & {*HEAVY, "numpy"}
    for seed in range(3):
        shard(f"{seed}.npy", seed)
    assert not imported(cli, "fit", "0.npy", "1.npy", "2.npy", "-k", 2) & HEAVY
    assert not imported(cli, "eval", "0.json", "1.npy") & HEAVY


def test_every_command_has_an_example(cli):
    for name in COMMANDS:
        examples = import_module(f"shardfuse.cli.{name}").command.__doc__.partition("Examples:")[2]
        assert f"shardfuse {name} " in examples
    assert "\n    shardfuse fit shard.npy\n" in cli("fit", "--help").stdout


def test_version_as_a_module():
    shown = subprocess.check_output([sys.executable, "-m", "shardfuse", "--version"], text=True)
    assert shown == f"shardfuse {version('shardfuse')}\n"


@pytest.mark.parametrize(
    ("typed", "offered"), [("shardfuse combi", "combine"), ("shardfuse fit --cov", "--covariance")]
)
def test_completion(cli, typed, offered):
    words = {"COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    assert cli(env={"_SHARDFUSE_COMPLETE": "complete_bash", **words}).stdout.split() == [offered]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("fit", "SHARD"),
        ("fit a.npy --frobnicate", "--frobnicate"),
        ("fit a.npy -k many", "-k must"),
        ("fit a.npy --as x", "COLUMNS=FAMILY"),
        ("fit a.npy --jobs 0", "--jobs"),
        ("combine a.json --method best", "choose from kl"),
        ("eval a.json --train - --test -", "only once"),
    ],
)
def test_usage_errors(cli, line, said):
    run = cli(*line.split(), status=2)
    assert said in run.stderr
    assert run.stdout == ""


def test_main_job_is_silent_under_cron(cli, shard, tmp_path):
    shard("a.csv", 0), shard("b.csv", 1)
    for line in ("fit a.csv b.csv", "combine a.json b.json"):
        bare = ["env", "-i", cli.program, *line.split()]
        run = subprocess.run(bare, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
        assert (run.returncode, run.stdout, run.stderr) == (0, b"", b"")
    assert (tmp_path / "combined.model").exists()


def test_names_stay_text(cli, fitted):
    name = "[red]\x1b[2J" + "w" * 100
    fitted(name)
    line = cli("eval", f"{name}.json").stdout.splitlines()[1]
    assert line.startswith("[red]\\x1b[2J" + "w" * 100 + ".json  train")
    assert cli("fit", "no\x1b[2J\n.csv", status=1).stderr.count("no\\x1b[2J\\n.csv") == 1


def test_terminal_summary(cli, fitted, shard):
    shard("a.npy", 0), fitted("b", 1, 2)
    assert "a.json: gaussian, 2 components, 2 columns, 200 rows" in on_terminal(cli, "fit", "a.npy")
    assert on_terminal(cli, "combine", "a.json", "b.json", "-q") == ""
    summary = on_terminal(cli, "combine", "a.json", "b.json", "combined.model")
    assert "Combined 2 shards by kl" in summary
    assert "Skipped combined.model" in summary


@pytest.mark.parametrize("plain", ["", "1"])
def test_long_work_shows_progress(cli, plain):
    def feed_once_the_bar_is_up(process, seen):
        if b"Fitting" in seen and not process.stdin.closed:
            process.stdin.write(b"x,note\n1,a\n2,b\n4,c\n1,a\n2,b\n4,c\n")
            process.stdin.close()

    seen = on_terminal(cli, "fit", "-", env={"NO_COLOR": plain}, meanwhile=feed_once_the_bar_is_up)
    assert "stdout: gaussian, 1 component" in seen
    assert "warning" in seen
    assert bool(re.search(r"\x1b\[[\d;]*3\d[\d;]*m", seen)) != bool(plain)


def test_typer_is_left_to_read_the_arguments(monkeypatch):
    """Only then does it expand globs on Windows, whose shells do not."""
    calls = []
    monkeypatch.setattr(sys, "argv", ["shardfuse", "show", "*.json"])
    monkeypatch.setattr("typer.core.TyperGroup.main", lambda _, args=None, **__: calls.append(args))
    import_module("shardfuse.cli.app").run()
    assert calls == [None]
