"""The subprocess: reads pickled calls from standard input, and writes their results to standard output."""

import os
import pickle
import re
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import IO, Any, NamedTuple

from graphmill.engine.runtime.errors import CrashError, OutOfMemoryError, RunError
from graphmill.engine.runtime.isolation.system import end_first_without_memory, end_with_parent, release_freed_memory

READY = b"graphmill is ready in process "
_SLOW_LOAD_SECONDS = 0.5
"""A load that takes longer may leave much freed memory behind, from the constants that the runtime folded."""
_NO_MEMORY = re.compile(r"bad.alloc|Failed to allocate memory|Cannot allocate memory")
# For a file that it cannot open, ONNX Runtime gives only the error's number. On a full disk, its serialization fails.
_NO_RESOURCE = re.compile(
    r"No space left on device|Disk quota exceeded|Protobuf serialization failed"
    r"|Too many open files|system error number 2[34]\b|pthread_create failed"
)
_SOURCE_LOCATION = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|\S*[/\\]\S+\.(?:cc|h):\d+ "
)


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    doing: str
    """Begins the message of a `StoppedError`."""
    seconds: float
    memory_mb: float | None = None
    """How much the process may grow during the call. In any case it gets only a share of the machine's memory."""
    subject: int | None = None
    """The key of a kept object, which the function gets as its first argument."""
    keep_as: int | None = None
    """If this is set, the result stays in the subprocess under this key."""


def send(stream: IO[bytes], message: object) -> None:
    """Writes a message. With protocol 5, a large array goes from its own memory to the pipe without a copy."""
    pickle.dump(message, stream, protocol=5)
    stream.flush()


def main(parent: int) -> None:
    end_with_parent(parent)
    end_first_without_memory()
    _lift_data_limit()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # ONNX Runtime prints some errors to standard output
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # Windows has events of its own, which the package's variable does not stop
    replies.write(b"\n%b%d\n" % (READY, os.getpid()))
    replies.flush()
    kept: dict[int, Any] = {}
    with suppress(EOFError):
        while True:
            _serve_one(sys.stdin.buffer, replies, kept)
    os._exit(0)


def _lift_data_limit() -> None:
    """Drops a soft limit that a worker has set for one job, since this process will also serve later jobs."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_DATA, (resource.getrlimit(resource.RLIMIT_DATA)[1],) * 2)


def _serve_one(requests: IO[bytes], replies: IO[bytes], kept: dict[int, Any]) -> None:
    unused, call = pickle.load(requests)
    for key in unused:
        kept.pop(key, None)
    if call is None or unused:
        release_freed_memory()
    if call is not None:
        started, outcome = monotonic(), _outcome(call, kept)
        if call.keep_as is not None and monotonic() - started > _SLOW_LOAD_SECONDS:
            release_freed_memory()
        send(replies, outcome)


def _outcome(call: Call, kept: dict[int, Any]) -> Any:
    """Returns the call's result, or the `RunError` that the parent should raise."""
    try:
        result = call.function(*([] if call.subject is None else [kept[call.subject]]), *call.args)
    except Exception as error:  # the runtime's error classes share no other base class
        if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
            return OutOfMemoryError("asked for more memory than the system gives")
        message = " ".join(_SOURCE_LOCATION.sub("", str(error)).split())[:500]
        if _NO_RESOURCE.search(str(error)):
            return CrashError(f"ran out of disk space, open files or threads: {message}")
        return RunError(message)
    if call.keep_as is None:
        return result
    kept[call.keep_as] = result
    return None
