"""Runs a model with its `ort_streams.json`, to find out whether ONNX Runtime still gives the right outputs.

On several streams the runtime can give one buffer to two live tensors, which makes outputs wrong. It may also hang or
crash.
"""

from collections.abc import Sequence
from pathlib import Path

from graphmill.engine.runtime.compare import first_fault
from graphmill.engine.runtime.errors import OutOfMemoryError
from graphmill.engine.runtime.runner import RunError, Runner, SessionSettings, Values
from graphmill.engine.spec.verify import VerifySpec

_FEEDS, _REPEATS = 2, 2


class UntriedError(Exception):
    """The trial could not be run, so nothing is known about the stream file."""


def find_stream_fault(file: Path, model: Path, feeds: Sequence[Values], spec: VerifySpec) -> str | None:
    """Returns a description of what goes wrong only when the stream file is used, or None if nothing does."""

    def open_runner(settings: SessionSettings, name: str) -> Runner:
        return Runner(model, spec.run_seconds, settings, memory_mb=spec.run_memory_mb, name=name)

    try:
        expected = list(map(open_runner(SessionSettings(), "the result").run, feeds[:_FEEDS]))
    except RunError as error:
        raise UntriedError(str(error)) from None
    try:
        runner = open_runner(SessionSettings(stream_file=file.absolute()), "the result on several streams")
        for feed, wanted in list(zip(feeds, expected, strict=False)) * _REPEATS:
            if fault := first_fault(wanted, runner.run(feed), spec):
                return f"output {fault}"
    except OutOfMemoryError as error:
        raise UntriedError(str(error)) from None
    except RunError as error:
        return str(error)
    return None
