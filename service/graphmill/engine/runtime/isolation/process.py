"""Calls functions in a subprocess, which is replaced when it ends. Each thread has one, and reuses it for every job."""

import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.runtime.isolation.child import Child
from graphmill.engine.runtime.isolation.serving import Call

T = TypeVar("T")

DEFAULT_SECONDS = 60
DEFAULT_MEMORY_MB = 6144

_of_thread = threading.local()


class IsolatedProcess:
    def __init__(self) -> None:
        self.stops: list[StoppedError] | None = None
        """The calls that were stopped, while `recording_stops` is active."""
        self._child: Child | None = None
        self._close: Callable[[], object] = lambda: None
        self._background: IsolatedProcess | None = None
        self._is_cancelled = False
        self._lock, self._starting = threading.RLock(), threading.RLock()

    def start(self) -> Child:
        """Starts the subprocess if none is running, and does not wait until it is ready."""
        with self._starting:
            if self._is_cancelled:
                raise CancelledError
            if self._child is None or not self._child.is_alive:
                self._close()
                child = Child()
                self._close, self._child = weakref.finalize(self, child.close), child
                child.start()
            return self._child

    def stop(self) -> None:
        """Ends both subprocesses at once, even in the middle of a call. Work in the background is cancelled."""
        if background := self._background:
            background._is_cancelled, self._background = True, None
            background.stop()
        with self._starting:
            self._close()

    def call(self, call: Call) -> Any:
        """Returns the call's result, or raises `RunError`."""
        with self._lock:
            result = self.start().call(call)
        if isinstance(result, StoppedError):
            result = type(result)(f"{call.doing} {result}")
            if self.stops is not None:
                self.stops.append(result)
        if isinstance(result, RunError):
            raise type(result)(str(result))  # a copy, since a raised error keeps its frames alive
        return result

    def free_unused(self) -> None:
        """Frees the objects that are no longer used. Otherwise that waits for the next call."""
        with self._lock, suppress(OSError):
            if self._child is not None and self._child.unused and self._child.is_alive:
                self._child.send(None)


def current_process() -> IsolatedProcess:
    if not hasattr(_of_thread, "process"):
        _of_thread.process = IsolatedProcess()
    return cast(IsolatedProcess, _of_thread.process)


def isolated(
    function: Callable[..., T],
    *args: Any,
    doing: str,
    seconds: float = DEFAULT_SECONDS,
    memory_mb: float | None = DEFAULT_MEMORY_MB,
) -> T:
    """Calls a function that can be pickled in the subprocess. Raises `RunError` if it raises, crashes or is stopped."""
    return cast(T, current_process().call(Call(function, args, doing, seconds, memory_mb)))


@contextmanager
def recording_stops() -> Iterator[list[StoppedError]]:
    """Yields a list that collects this thread's stopped calls, even those whose errors are caught."""
    process = current_process()
    outer, stops = process.stops, list[StoppedError]()
    process.stops = stops
    try:
        yield stops
    finally:
        process.stops = outer
        if outer is not None:
            outer += stops
        process.free_unused()


def in_background(work: Callable[[], T]) -> Callable[[], T]:
    """Starts work on a second thread, which has a subprocess of its own. Loading a model uses only one core.

    Returns a function that waits for the result, and records the work's stops for the calling thread.
    """
    owner, future = current_process(), Future[tuple[T, list[StoppedError]]]()
    background = owner._background = owner._background or IsolatedProcess()

    def run() -> None:
        _of_thread.process = background
        try:
            with background._lock, recording_stops() as stops:
                result = work()
            future.set_result((result, stops))
        except BaseException as error:
            future.set_exception(error)

    def wait() -> T:
        result, stops = future.result()
        if owner.stops is not None:
            owner.stops += stops
        return result

    # This is no executor, because Python would wait for an executor's thread before it exits on Ctrl-C.
    threading.Thread(target=run, name="graphmill-background", daemon=True).start()
    return wait
