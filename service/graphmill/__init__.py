"""Optimizes, verifies, partitions and schedules computation graphs.

The names in `__all__` are the public Python interface. Each is loaded on first use, so importing this is cheap.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphmill.client import Client
    from graphmill.engine.errors import GraphmillError
    from graphmill.engine.inspect.index.queries import open_graph
    from graphmill.engine.report import Report
    from graphmill.engine.spec import JobSpec
    from graphmill.in_memory import compare, optimize
    from graphmill.local import run
    from graphmill.parts import open_parts
    from graphmill.recording import record

__all__ = [
    "Client",
    "GraphmillError",
    "JobSpec",
    "Report",
    "compare",
    "open_graph",
    "open_parts",
    "optimize",
    "record",
    "run",
]

_HOMES = {
    "Client": "client",
    "GraphmillError": "engine.errors",
    "JobSpec": "engine.spec",
    "Report": "engine.report",
    "compare": "in_memory",
    "open_graph": "engine.inspect.index.queries",
    "open_parts": "parts",
    "optimize": "in_memory",
    "record": "recording",
    "run": "local",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'graphmill' has no attribute {name!r}")
    return getattr(import_module(f"graphmill.{_HOMES[name]}"), name)
