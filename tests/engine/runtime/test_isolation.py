"""Work that crashes, hangs or grows is stopped, and the caller goes on."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event

import numpy as np
import psutil
import pytest

from graphmill.engine.runtime.backends.onnxruntime import OrtSettings
from graphmill.engine.runtime.errors import CrashError, OutOfMemoryError, RunError, TooSlowError
from graphmill.engine.runtime.isolation.process import in_background, isolated, recording_stops
from graphmill.engine.runtime.runner import Runner
from tests.support.rewriting import parse

NEGATE = parse("g (float[N] x) => (float[N] y) { y = Neg(x) }").SerializeToString()
X = np.arange(2**20, dtype="float32")


def subprocess_id():
    return isolated(os.getpid, doing="asking")


def has_ended(pid):
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.02)
    return False


def test_one_subprocess_serves_every_call_even_after_an_error():
    first = subprocess_id()
    with pytest.raises(RunError, match="invalid literal"):
        isolated(int, "x", doing="parsing")
    assert isolated(os.write, 1, b"noise", doing="printing") == 5
    assert subprocess_id() == first != os.getpid()


@pytest.mark.parametrize(
    ("function", "argument", "error", "seconds"),
    [
        (signal.raise_signal, signal.SIGSEGV, CrashError, 60),
        (time.sleep, 60, TooSlowError, 0.1),
        (bytearray, 2**60, OutOfMemoryError, 60),
    ],
)
def test_a_stop_is_recorded_and_open_sessions_go_on(function, argument, error, seconds):
    runner = Runner(NEGATE)
    with recording_stops() as stops, pytest.raises(error, match=r"^the trial "):
        isolated(function, argument, doing="the trial", seconds=seconds)
    assert [type(stop) for stop in stops] == [error]
    np.testing.assert_array_equal(runner.run({"x": X})["y"], -X)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_is_recorded_as_a_stop_and_not_as_a_fault_of_the_model(tmp_path):
    (full := tmp_path / "saved.onnx").symlink_to("/dev/full")
    with recording_stops() as stops, pytest.raises(CrashError, match="disk space"):
        Runner(NEGATE, OrtSettings(saved_as=full))
    assert [type(stop) for stop in stops] == [CrashError]


def test_a_missing_input_is_an_error():
    with pytest.raises(RunError, match="Missing Input: x"):
        Runner(NEGATE).run({})


def test_each_thread_has_a_subprocess_that_ends_with_it():
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(subprocess_id).result()
    assert other != subprocess_id()
    assert has_ended(other)


def test_background_work_has_this_threads_subprocess_to_itself():
    has_started, calls = Event(), []

    def work():
        has_started.set()
        calls.extend(subprocess_id() for _ in range(20))
        return int("x")

    with in_background(work) as wait:
        has_started.wait()
        assert [subprocess_id()] * 20 == calls
        with pytest.raises(ValueError, match="invalid literal"):
            wait()


def test_background_work_that_is_left_is_cancelled_even_if_it_tries_again():
    has_started = Event()

    def work():
        while True:
            has_started.set()
            with suppress(RunError):
                isolated(time.sleep, 600, doing="hanging", seconds=600)

    with in_background(work):
        has_started.wait()
    assert isolated(int, "1", doing="parsing") == 1


def test_a_busy_subprocess_ends_when_its_parent_is_killed():
    script = (
        "import os, time; from graphmill.engine.runtime.isolation.process import isolated;"
        "print(isolated(os.getpid, doing=''), flush=True); isolated(time.sleep, 50, doing='')"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        time.sleep(0.1)
        parent.kill()
    assert has_ended(pid)
