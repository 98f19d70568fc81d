"""The earlier home of `static_window`."""

from graphmill.engine.shapes.operands import static_window

__all__ = ["static_window"]
