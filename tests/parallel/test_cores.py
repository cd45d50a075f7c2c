"""Work shared among threads keeps its order, its faults and its bound."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from shardfuse.parallel import threads as threads_module
from shardfuse.parallel.threads import core_count, in_threads, limit_cores


@pytest.mark.parametrize("given", [list, iter])
@pytest.mark.parametrize("jobs", [1, 2, 5])
def test_results_come_in_order_from_at_most_the_cores_granted(jobs, given):
    def work(number):
        time.sleep(0.001 * (number % 3))
        return number, core_count(), threading.get_ident()

    with limit_cores(jobs):
        numbers, inner, threads = zip(*in_threads(work, given(range(60))), strict=True)
    assert numbers == tuple(range(60))
    assert set(inner) == {1}
    assert len(set(threads)) <= jobs


@pytest.mark.parametrize("given", [list, iter])
def test_the_first_fault_is_the_one_raised(given):
    def work(number):
        time.sleep(0.02 * (number == 3))
        if number >= 3:
            raise ValueError(number)

    with limit_cores(3), pytest.raises(ValueError, match=r"^3$"):
        list(in_threads(work, given(range(20))))


def test_the_callers_numpy_settings_come_back():
    before = np.getbufsize()
    with pytest.raises(KeyError), limit_cores(2):
        raise KeyError
    assert np.getbufsize() == before


def test_a_stream_is_read_only_a_little_ahead():
    stream = iter(range(1000))
    with limit_cores(2):
        assert next(in_threads(abs, stream)) == 0
    assert next(stream) < 10


def blas_threads():
    return min(info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas")


def test_blas_is_limited_until_the_last_of_overlapping_callers_ends():
    with threadpool_limits(3), ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        with limit_cores():  # an earlier call must not keep control for its own thread
            pass
        calls = {first: limit_cores(), second: limit_cores()}
        for thread, call in calls.items():
            thread.submit(call.__enter__).result()
            assert thread.submit(blas_threads).result() == 1
        first.submit(calls[first].__exit__, None, None, None).result()
        assert second.submit(blas_threads).result() == 1
        second.submit(calls[second].__exit__, None, None, None).result()
        assert blas_threads() == 3


def test_the_machines_cores_are_those_that_joblib_counts(monkeypatch):
    for name in threads_module.THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(threads_module, "_machine_cores", threads_module._machine_cores.__wrapped__)
    monkeypatch.setattr("joblib.cpu_count", lambda: 7)  # as under a container's quota
    assert core_count() == 7
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert core_count() == 3
