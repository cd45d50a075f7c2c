"""Work shared among threads keeps its order, its faults and its bound."""

import threading
import time

import numpy as np
import pytest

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
    assert len({*threads, threading.get_ident()}) <= jobs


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
