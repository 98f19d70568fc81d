"""The ways in which work in ONNX Runtime can fail."""

from collections.abc import Callable, Iterable
from typing import TypeVar

_Feed = TypeVar("_Feed")
_Result = TypeVar("_Result")


class RunError(Exception):
    """A runtime cannot load a model, or cannot run it on these inputs."""


class StoppedError(RunError):
    """The work did not finish, and might finish on another machine or with other limits."""

    code: str
    """The code of the warning that the job gets."""


class TooSlowError(StoppedError):
    """The work passed its time limit."""

    code = "runtime_timeout"


class OutOfMemoryError(StoppedError):
    """The work passed its memory limit, or the system refused it memory."""

    code = "out_of_memory"


class CrashError(StoppedError):
    """The process ended by itself, as on a segmentation fault, or the system refused it a file or a thread."""

    code = "runtime_crashed"


def first_that_runs(run: Callable[[_Feed], _Result], feeds: Iterable[_Feed]) -> _Result:
    """Returns the result for the first feed that is accepted, or raises the first error. A stopped run ends it."""
    errors = []
    for feed in feeds:
        try:
            return run(feed)
        except StoppedError:
            raise
        except RunError as error:
            errors.append(error)
    raise errors[0]
