"""Work that is spread over the cores."""

import threading

import numpy as np
import pytest

from graphmill.engine.runtime import cores


def test_results_keep_their_order_when_a_later_item_ends_first(monkeypatch):
    monkeypatch.setattr(cores, "usable_cores", lambda: 2)
    second_ended = threading.Event()

    def work(item):
        if item == 0:
            assert second_ended.wait(10)
        second_ended.set()
        return item

    assert list(cores.in_threads(work, range(2))) == [0, 1]


def test_an_error_reaches_the_reader():
    with pytest.raises(ZeroDivisionError):
        list(cores.in_threads(lambda item: 1 / item, [1, 0]))


@pytest.mark.skipif(np.__version__ < "2", reason="older releases keep their error state for each thread")
def test_threads_keep_the_callers_error_state():
    with np.errstate(divide="ignore"):
        assert list(cores.in_threads(lambda _: np.geterr()["divide"], [0])) == ["ignore"]
