"""Does the work of hidden jobs, which derive an index, a layout, a description or constants from a graph."""

from collections.abc import Callable

from graphmill.engine.inspect.describing import write_description
from graphmill.engine.inspect.drawing.layout import write_layout
from graphmill.engine.inspect.index.from_model import write_index
from graphmill.engine.inspect.reading_constants import write_constants
from graphmill.worker.messages import Task

_WRITERS: dict[str | None, Callable[..., None]] = {
    "index": write_index,
    "layout": write_layout,
    "description": write_description,
    "constants": write_constants,
    # Jobs that the first release queued name their work by these module paths, which no longer exist.
    "graphmill.engine.index.build:write_index": write_index,
    "graphmill.engine.layout.drawing:write_layout": write_layout,
}


def run_derivation(task: Task) -> list[str]:
    """Writes the one file that a hidden job makes, and returns its name in a list."""
    _WRITERS[task.derivation](task.files, task.out_dir / "output", task.limits, **task.spec)
    return ["output"]
