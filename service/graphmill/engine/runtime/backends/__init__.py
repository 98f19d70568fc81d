"""A file for each built-in runtime. The file has the runtime's name, and gives its class as `RUNTIME`."""

import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

from graphmill.engine.runtime.protocol import Settings


def import_extra(module: str, extra: str) -> Any:
    """Imports a runtime's library. If it is missing, the error names the extra of graphmill that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"{error}; install the extra `graphmill[{extra}]`") from None


def cpu_clock(settings: Settings) -> Callable[[], float]:
    """On one thread this is CPU time, which other programs disturb little. Windows counts it too coarsely."""
    return time.process_time if settings.threads == 1 and sys.platform != "win32" else time.perf_counter
