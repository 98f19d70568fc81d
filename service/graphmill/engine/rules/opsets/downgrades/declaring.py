"""Declares the conversions, and gives them the means to edit a node or to refuse."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from graphmill.engine.ir import Array, Node, Value
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.opsets.editing import edit_in_place
from graphmill.engine.rules.widening import cast_to
from graphmill.engine.shapes.facts import Shape, dtype_of, fact_of, shape_of


class InexpressibleError(Exception):
    """The older opset cannot express a node. The message says why."""


@dataclass
class Downgrade:
    """The conversion of one node to the opset just before `version`. New nodes are written for that older opset."""

    node: Node
    rewrite: Rewriter
    version: int

    @property
    def data(self) -> Value:
        return self.node.inputs[0]

    def op(self, op: str, *inputs: Value, **named: Any) -> Value:
        """Adds a node, with operands such as `axes` given by name, and returns its one output."""
        return self.rewrite.for_opset(op, *inputs, **named).output

    def cast(self, value: Value, dtype: str) -> Value:
        return cast_to(self.rewrite, value, dtype)

    def size(self, value: Value, axis: int) -> Value:
        """Returns the length of an axis as an int64 scalar, which is a constant if the length is known."""
        shape = shape_of(value)
        if shape is not None and isinstance(length := shape[axis], int):
            return self.rewrite.constant(length, "int64")
        index = axis if shape is None else axis % len(shape)
        return self.op("Gather", self.op("Shape", value), self.rewrite.constant(index, "int64"))

    def edit(self, *inputs: Value, **attrs: Any) -> None:
        """Changes the node in place. An attribute that is set to None is removed."""
        edit_in_place(self.node, self.rewrite, inputs, attrs)

    def replace(self, *values: Value | None) -> None:
        self.rewrite.replace(self.node, values)

    def refuse(self, feature: str) -> NoReturn:
        """Gives up, because of a feature of the node that is new in this version."""
        raise InexpressibleError(f"{self.node.op} needs opset {self.version} for {feature}")

    def need_shape(self, value: Value) -> Shape:
        shape = shape_of(value)
        return self.refuse("an input of unknown rank") if shape is None else shape

    def need_length(self, value: Value, axis: int) -> int:
        length = self.need_shape(value)[axis]
        return length if isinstance(length, int) else self.refuse(f"an axis {axis} of unknown length")

    def need_dtype(self, value: Value) -> str:
        return dtype_of(value) or self.refuse("an input of unknown dtype")

    def need_ints(self, value: Value, name: str) -> list[int]:
        numbers = fact_of(value).ints
        return self.need_array(value, name).ravel().tolist() if numbers is None else numbers

    def need_array(self, value: Value, name: str) -> Array:
        array = value.array()
        return self.refuse(f"{name!r} as a computed input") if array is None else array


Conversion = Callable[[Downgrade], None]
CONVERSIONS: dict[tuple[str, int], list[Conversion]] = {}
"""The conversions by op and version, in the order in which they run. No op name is in both standard domains."""


def before(version: int, *ops: str) -> Callable[[Conversion], Conversion]:
    """Declares how a node of these ops is written before `version`.

    A conversion may leave a new attribute alone. That is then dropped if it has its default, and refused otherwise.
    """

    def declare(convert: Conversion) -> Conversion:
        for op in ops:
            CONVERSIONS.setdefault((op, version), []).append(convert)
        return convert

    return declare
