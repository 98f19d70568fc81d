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
    from graphmill.local import run

__all__ = ["Client", "GraphmillError", "JobSpec", "Report", "open_graph", "run"]

_HOMES = {
    "Client": "client",
    "GraphmillError": "engine.errors",
    "JobSpec": "engine.spec",
    "Report": "engine.report",
    "open_graph": "engine.inspect.index.queries",
    "run": "local",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'graphmill' has no attribute {name!r}")
    return getattr(import_module(f"graphmill.{_HOMES[name]}"), name)
