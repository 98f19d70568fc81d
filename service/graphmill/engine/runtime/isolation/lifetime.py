"""The names that the worker's child process imports from here."""

from graphmill.engine.runtime.isolation.system import end_first_without_memory, end_with_parent

__all__ = ["end_first_without_memory", "end_with_parent"]
