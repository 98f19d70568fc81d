"""Re-exports `attribute_of`, which has moved to `shapes`."""

from graphmill.engine.shapes.attributes import attribute_of, operand_ports

__all__ = ["attribute_of", "operand_ports"]
