"""Gives an op its operands in the form that an opset expects: as attributes, or as inputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphmill.engine.ir import Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops.entries import Operand
from graphmill.engine.ops.table import op_info


def arrange_operands(
    op: str,
    opset: int,
    inputs: Sequence[Value],
    named: Mapping[str, Any],
    make_constant: Callable[[Any, str | None], Value],
) -> tuple[list[Value], dict[str, Any]]:
    """Returns the inputs and attributes of a standard op at an opset.

    `named` holds attributes, and operands such as `axes` whose form depends on the opset. An operand is plain data or
    a Value. If the opset takes it as an input, it replaces whatever `inputs` has at that port. Plain data then becomes
    `make_constant(data, dtype)`, where a dtype of None stands for the dtype of the first input. Entries that are None
    are left out. Raises ValueError if the opset cannot express an operand.
    """
    ports = list(inputs)
    attrs = {name: content for name, content in named.items() if content is not None}
    for operand in op_info(op).operands:
        content = attrs.pop(operand.name, ABSENT)
        if content is ABSENT:
            continue
        if opset < operand.since:
            attrs[operand.name] = _as_attribute(op, operand, content)
            continue
        if not isinstance(content, Value):
            content = make_constant([content] if operand.wrap_in_list else content, operand.dtype)
        ports += [ABSENT] * (operand.port + 1 - len(ports))
        ports[operand.port] = content
    return ports, attrs


def _as_attribute(op: str, operand: Operand, content: Any) -> Any:
    if not operand.was_attribute:
        raise ValueError(f"{op} has no {operand.name!r} before opset {operand.since}")
    if not isinstance(content, Value):
        return content
    if (array := content.array()) is None:
        raise ValueError(f"the {operand.name!r} of {op} must be a constant before opset {operand.since}")
    return array.item() if operand.wrap_in_list or operand.dtype is None else array.tolist()
