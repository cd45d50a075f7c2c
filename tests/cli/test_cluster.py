"""A real Dask scheduler and two workers, on loopback. One test, so that one cluster serves all."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

import shardfuse
from shardfuse.progress import watching

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path):
    home = tmp_path / "cluster"  # not the command's folder, so relative paths would fail
    home.mkdir()
    contact = ["--scheduler-file", "contact.json", "--host", "127.0.0.1", "--no-dashboard"]
    contact += ["--dashboard-address", "127.0.0.1:0"]  # health routes listen even so
    with ExitStack() as stack:

        def start(*args):
            command = [sys.executable, "-m", "dask", *args, *contact]
            process = subprocess.Popen(command, cwd=home, stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", "0")
        for _ in range(2):
            start(
                "worker",
                "--nthreads",
                "1",
                "--no-nanny",
                "--memory-limit",
                "2GB",
                "--local-directory",
                ".",
            )
        deadline = time.monotonic() + 60
        while not (home / "contact.json").exists():
            assert time.monotonic() < deadline and scheduler.poll() is None
            time.sleep(0.1)
        client = distributed.Client(scheduler_file=home / "contact.json", set_as_default=False)
        with client:
            client.wait_for_workers(2, timeout=60)
            yield SimpleNamespace(address=client.scheduler.address, client=client)


def test_cluster(cli, shard, cluster, tmp_path, monkeypatch):
    names = [f"{seed}.csv" for seed in range(6)]
    for seed, name in enumerate(names):
        shard(name, seed)
    monkeypatch.chdir(tmp_path)
    results_equal_local_ones(cli, cluster, names)
    messages_come_back(cli, cluster)
    shards_are_parsed_once(cluster, names, tmp_path)
    lack_of_memory_is_reported(cluster, names, monkeypatch)
    a_killed_worker_loses_nothing(cluster, names)
    an_empty_cluster_is_refused(cluster, names, monkeypatch)


def results_equal_local_ones(cli, cluster, names):
    shardfuse.fit(names[0], components=3).save("start.json")
    for line in (
        ["fit", *names, "-o", "-"],
        ["refine", "start.json", *names, "--rounds", 3, "-o", "-"],
        ["eval", "start.json", "--train", *names, "--json"],
    ):
        remote = cli(*line, "--scheduler", cluster.address)
        assert (remote.stdout, remote.stderr) == (cli(*line).stdout, "")


def messages_come_back(cli, cluster):
    (cli.folder / "noted.csv").write_text("x,note\n1,a\n2,b\n4,c\n1,a\n2,b\n4,c\n")
    run = cli("fit", "absent.csv", "noted.csv", "--scheduler", cluster.address, status=1)
    error, warning = run.stderr.splitlines()
    assert "absent.csv; every worker must see" in error
    assert "left out columns" in warning
    assert json.loads((cli.folder / "noted.json").read_text())["parameters"]["mean"] == [
        [pytest.approx(7 / 3)]
    ]


def refined(names, after_first_round, scheduler):
    def watch(stage, done, total):
        if (stage, done) == ("EM", 1):
            after_first_round()

    with watching(watch):
        return shardfuse.refine("start.json", names, 5, scheduler=scheduler).digest()


def shards_are_parsed_once(cluster, names, folder):
    local = shardfuse.refine("start.json", names, 5).digest()

    def hide():
        for name in names:
            (folder / name).rename(f"{name}.hidden")

    assert refined(names, hide, cluster.address) == local
    for name in names:
        (folder / f"{name}.hidden").rename(name)


def lack_of_memory_is_reported(cluster, names, monkeypatch):
    np.lib.format.open_memmap("huge.npy", "w+", float, (10**8, 2))  # sparse, so it takes no room
    with pytest.raises(shardfuse.ShardfuseError, match=r"1,600 MB.*--memory-limit"):
        shardfuse.fit_many(["huge.npy"], scheduler=cluster.address)

    def pause_above(share, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = share

    def pause():
        cluster.client.run(pause_above, 1e-9)
        while "running" in str(cluster.client.run(lambda dask_worker: dask_worker.status)):
            time.sleep(0.05)

    with monkeypatch.context() as patch, pytest.raises(shardfuse.ShardfuseError, match="paused"):
        patch.setattr("shardfuse.parallel.cluster.IDLE_SECONDS", 0)
        refined(names, pause, cluster.address)
    cluster.client.run(pause_above, 0.8)


def kill_a_worker(client):
    busiest = max(client.has_what().items(), key=lambda pair: len(pair[1]))[0]
    os.kill(client.run(os.getpid, workers=[busiest])[busiest], signal.SIGKILL)


def a_killed_worker_loses_nothing(cluster, names):
    local = shardfuse.refine("start.json", names, 5).digest()
    assert refined(names, lambda: kill_a_worker(cluster.client), cluster.address) == local
    assert len(cluster.client.nthreads()) == 1


def an_empty_cluster_is_refused(cluster, names, monkeypatch):
    monkeypatch.setattr("shardfuse.parallel.cluster.IDLE_SECONDS", 0)
    with pytest.raises(shardfuse.ShardfuseError, match="no workers"):
        refined(names, lambda: kill_a_worker(cluster.client), cluster.address)


def test_an_unreachable_scheduler(cli, shard):
    shard("a.npy")
    with socket.socket() as ours:  # bound but not listening, so nobody else can be there
        ours.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*ours.getsockname())
        message = cli("fit", "a.npy", "--scheduler", address, status=1).stderr
    assert f"cannot reach a Dask scheduler at {address}" in message
    assert message.count("\n") == 1
