import itertools
import threading
import time

import pytest

from toolkit.llm.pool import AHEAD, threaded_map


def test_results_come_in_order_whatever_order_they_finish_in():
    assert list(threaded_map(lambda n: time.sleep(n % 3 / 500) or n, range(100), 4)) == list(range(100))


def test_an_empty_input_gives_nothing():
    assert list(threaded_map(str, [], 4)) == []


def test_work_goes_on_behind_a_slow_item_but_only_so_far():
    numbers, far_ahead = itertools.count(), threading.Event()

    def work(number):
        if number == 2 * AHEAD - 1:
            far_ahead.set()
        return number or (far_ahead.wait(20), time.sleep(0.1))

    assert next(threaded_map(work, numbers, 2)) == (True, None)
    assert next(numbers) == 2 * AHEAD


def test_an_error_does_not_wait_for_earlier_items():
    release, finished = threading.Event(), []
    with pytest.raises(ZeroDivisionError):
        list(threaded_map(lambda n: 1 / 0 if n else finished.append(release.wait(20)), itertools.count(), 2))
    assert finished == []
    release.set()


def test_an_error_of_the_input_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(threaded_map(str, (1 / n for n in (2, 1, 0)), 2))
