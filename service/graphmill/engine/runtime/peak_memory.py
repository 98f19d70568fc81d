"""Measures the memory that a model takes. A process never lowers its peak, so each reading gets a new one."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from graphmill.engine.runtime.isolation.process import IsolatedProcess
from graphmill.engine.runtime.isolation.serving import Call
from graphmill.engine.runtime.job_runtime import JobRuntime
from graphmill.engine.runtime.protocol import Runtime, Settings, Values
from graphmill.engine.runtime.runner import MIN_LOAD_SECONDS

_RUNS = 2
"""A runtime may plan its memory after the first run at a size."""


def peak_bytes(runtime: JobRuntime, model: Path, settings: Settings, feeds: Sequence[Values]) -> int:
    """Returns how far loading and running a model raises the resident memory of a process that has the runtime."""
    process, seconds = IsolatedProcess(), MIN_LOAD_SECONDS + _RUNS * len(feeds) * runtime.seconds
    try:
        arguments = runtime.runtime, model.absolute(), settings, feeds
        return int(process.call(Call(_growth, arguments, "measuring the memory", seconds)))
    finally:
        process.stop()


def _growth(runtime: Runtime, model: Path, settings: Settings, feeds: Sequence[Values]) -> int:
    runtime.describe()  # loads the library
    before, session = _peak(), runtime.open(model, settings)
    for feed in _RUNS * [*feeds]:
        session.run(feed)
    return _peak() - before


def _peak() -> int:
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    if sys.platform == "linux":  # there, `getrusage` starts at the parent's peak
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
