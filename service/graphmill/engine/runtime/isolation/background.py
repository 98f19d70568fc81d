"""Does work on a second thread, which has a subprocess of its own. Loading a model uses only one core."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from graphmill.engine.runtime.errors import StoppedError
from graphmill.engine.runtime.isolation.process import current_process, recording_stops

T = TypeVar("T")

_of_thread = threading.local()


def in_background(work: Callable[[], T]) -> Callable[[], T]:
    """Starts the work. Returns a function that waits for its result, and records its stops for the calling thread."""
    if getattr(_of_thread, "owner", None) != os.getpid():  # a fork inherits the executor but not its thread
        _of_thread.owner, _of_thread.executor = os.getpid(), ThreadPoolExecutor(1, "graphmill-background")

    def record() -> tuple[T, list[StoppedError]]:
        with recording_stops() as stops:
            return work(), stops

    future = _of_thread.executor.submit(record)

    def wait() -> T:
        result: T
        result, stops = future.result()
        if (own := current_process().stops) is not None:
            own += stops
        return result

    return wait
