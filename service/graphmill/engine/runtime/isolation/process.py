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
        self._cancelled: threading.Thread | None = None
        self._lock, self._starting = threading.RLock(), threading.RLock()

    def start(self) -> Child:
        """Starts the subprocess if none is running, and does not wait until it is ready."""
        with self._starting:
            if threading.current_thread() is self._cancelled:
                raise CancelledError
            if self._child is None or not self._child.is_alive:
                self._close()
                child = Child()
                self._close, self._child = weakref.finalize(self, child.close), child
                child.start()
            return self._child

    def stop(self) -> None:
        """Ends the subprocess at once, even in the middle of a call."""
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


@contextmanager
def in_background(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Lends this thread's subprocess to work on a second thread, and yields a function that waits for the result.

    This thread's own calls wait until the work is done. Leaving the block earlier cancels the work.
    """
    process, future = current_process(), Future[T]()

    def run() -> None:
        _of_thread.process = process
        try:
            with process._lock:
                future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    # This is no executor, because Python would wait for an executor's thread before it exits on Ctrl-C.
    thread = threading.Thread(target=run, name="graphmill-background", daemon=True)
    try:
        thread.start()
        yield future.result
    finally:
        if not future.done() and thread.ident:
            process._cancelled = thread
            process.stop()
            thread.join()  # the caller is about to delete the files that the work uses
