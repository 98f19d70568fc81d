"""Raises a model's opset without changing what it computes."""

from graphmill.engine.opset.raising import raise_opset

__all__ = ["raise_opset"]
