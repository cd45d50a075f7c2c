"""Real processes that are killed, starved or raced. The old file or the new one is whole."""

import os
import resource
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import psutil
import pytest

import shardfuse

# The command, halted with its draft written but not yet in place.
HALTED = """
import os, time
from shardfuse.cli import main
def halt(descriptor):
    os.write(1, b"!")
    while True:
        time.sleep(0.05)
os.fsync = halt
main()
"""


def capped(kind, amount):
    return partial(resource.setrlimit, kind, (amount, amount))


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_signal_during_a_write(fitted, tmp_path, number, status):
    fitted("a")
    old = (tmp_path / "a.json").read_bytes()
    with subprocess.Popen(
        [sys.executable, "-c", HALTED, "fit", "a.npy", "-k", "2"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.read(1) == b"!"
        process.send_signal(number)
        assert (process.communicate()[1], process.returncode) == (b"", status)
    assert (tmp_path / "a.json").read_bytes() == old
    left = [n for n in names(tmp_path) if number != signal.SIGKILL or not n.startswith(".")]
    assert left == ["a.json", "a.npy"]


def test_a_full_disk_keeps_the_old_file_and_a_new_one_keeps_its_mode(cli, fitted, tmp_path):
    fitted("a")
    model = tmp_path / "a.json"
    model.chmod(0o640)
    old = model.read_bytes()
    run = cli("fit", "a.npy", status=1, preexec_fn=capped(resource.RLIMIT_FSIZE, 100))
    assert "cannot write a.json" in run.stderr
    assert (model.read_bytes(), names(tmp_path)) == (old, ["a.json", "a.npy"])
    cli("fit", "a.npy")
    assert model.read_bytes() != old
    assert model.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("line", ["combine a.json -o -", "eval a.json"])
def test_stdout_that_is_closed_or_full(cli, fitted, tmp_path, line):
    fitted("a")
    reader, writer = os.pipe()
    os.close(reader)
    assert cli(*line.split(), stdout=writer, status=141).stderr == ""
    os.close(writer)
    with (tmp_path / "out").open("wb") as out:
        full, unbuffered = capped(resource.RLIMIT_FSIZE, 10), {"PYTHONUNBUFFERED": "1"}
        run = cli(*line.split(), stdout=out, status=1, preexec_fn=full, env=unbuffered)
    assert run.stderr.startswith("shardfuse: error: cannot write stdout")
    assert run.stderr.count("\n") == 1


@pytest.mark.parametrize("line", ["fit -", "combine -", "refine a.json -"])
def test_an_unwritable_target_is_found_before_any_input_is_read(cli, fitted, line):
    fitted("a")
    with cli.start(*line.split(), "-o", "a.npy/out.json") as process:  # root cannot write it either
        assert process.wait(60) == 1  # stdin is still open
        assert b"cannot write a.npy/out.json" in process.stderr.read()


def test_jobs_racing_for_one_output(cli, fitted, tmp_path):
    for seed in range(4):
        fitted(str(seed), seed)
    jobs = [cli.start("combine", f"{seed}.json", "--update") for seed in range(4)]
    jobs += [cli.start("fit", "0.npy", "-k", 1, "-o", "one.json") for _ in range(2)]
    for job in jobs:
        assert (job.communicate(), job.returncode) == ((b"", b""), 0)
    shards = shardfuse.load(tmp_path / "combined.model").shards
    assert [shard.name for shard in shards] == [f"{seed}.npy" for seed in range(4)]
    assert (tmp_path / "one.json").read_bytes() == (tmp_path / "0.json").read_bytes()


def test_no_spill_file_outlives_a_kill(cli, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    with cli.start("fit", "-", env={"TMPDIR": str(scratch)}) as process:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 2)}
        np.lib.format.write_array_header_1_0(process.stdin, header)
        process.stdin.write(bytes(2**23))  # returns only once most of it has been spilled
        process.stdin.flush()
        process.kill()
    assert process.returncode == -9
    assert names(scratch) == []


def is_started_worker(process):
    return "LokyProcess" in str(process.cmdline()) and process.num_threads() > 1  # its watcher


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_process_outlives_a_signal(cli, shard, number):
    shard("0.npy")
    for index in range(1, 2000):
        (cli.folder / f"{index}.npy").hardlink_to(cli.folder / "0.npy")
    with cli.start(
        "fit",
        *cli.folder.glob("*.npy"),
        *["--jobs", 2, "-o", "out", "-k", 2, "--tol", 0, "--max-iter", 50],
        start_new_session=True,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    ) as process:
        parent = psutil.Process(process.pid)
        until(lambda: sum(map(is_started_worker, parent.children())) == 2)
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)  # as Ctrl-C does
        said = process.communicate(timeout=60)[1]  # ends when no descendant holds the pipe
    if number != signal.SIGKILL:
        assert (process.returncode, said) == (128 + number, b"")
    assert len(names(cli.folder / "out")) < 2000


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the cap")
@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("fit wide.npy", "diag"),
        ("fit a.npy -k 1000000000", "limit"),
        ("fit long.csv", "limit"),
        ("combine a.json --method bootstrap --samples 1000000000", "limit"),
        ("combine huge.json", "limit"),
        ("combine deep.json", "limit"),
        ("combine a.json --method bootstrap --samples 90000000", "out of memory"),
    ],
)
def test_refusals_under_a_cap_on_memory(cli, fitted, tmp_path, line, said):
    fitted("a", components=2)
    np.save(tmp_path / "wide.npy", np.arange(180_000.0).reshape(3, -1))
    (tmp_path / "long.csv").write_bytes(b"1," * 2**22)
    (tmp_path / "deep.json").write_text('{"a":' * 100_000)
    with (tmp_path / "huge.json").open("wb") as sparse:
        sparse.truncate(2**31)
    cap = capped(resource.RLIMIT_DATA, 400 * 2**20)
    message = cli(*line.split(), "--jobs", 1, status=1, preexec_fn=cap).stderr
    assert said in message
    assert message.count("\n") == 1
