"""Turns inputs back into the attributes that they once were. The op table says which, and since when."""

from functools import partial
from typing import Any

import numpy as np

from graphmill.engine.ir import Tensor, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Operand, Trait, has_trait, op_info
from graphmill.engine.ops.table import OP_TABLE
from graphmill.engine.rules.opsets.downgrades.declaring import Downgrade, before
from graphmill.engine.shapes import dtype_of, shape_of

_CONVERTED_ELSEWHERE = ("DFT", "Dropout", "Upsample")


def _inputs_to_attributes(operands: list[Operand], change: Downgrade) -> None:
    node, attrs = change.node, {}
    for operand in operands:
        if (value := node.input(operand.port)) is ABSENT:
            continue
        content = _content(change, operand, value)
        if operand.was_attribute:
            attrs[operand.name] = content
        elif any(step != 1 for step in content):
            change.refuse(repr(operand.name))
    if attrs.get("axes") == [] and node.op in ("Squeeze", "Unsqueeze"):
        if node.op == "Squeeze" and any(not isinstance(dim, int) or dim == 1 for dim in change.need_shape(change.data)):
            change.refuse("empty 'axes', on whose meaning runtimes disagree")
        change.replace(change.op("Identity", change.data))
    elif has_trait(node, Trait.REDUCTION) and node.attrs.get("noop_with_empty_axes") and not attrs.get("axes"):
        # An op such as ReduceL1 still maps each element, as it does over a new axis of length 1.
        change.edit(change.op("Unsqueeze", change.data, axes=[0]), axes=[0], keepdims=0, noop_with_empty_axes=None)
    else:
        given = {name: content for name, content in attrs.items() if content != []}
        change.edit(change.data, **given, noop_with_empty_axes=None)


def _content(change: Downgrade, operand: Operand, value: Value) -> Any:
    if operand.dtype == "int64":
        numbers = [] if shape_of(value) == (0,) else change.need_ints(value, operand.name)
        return numbers[0] if operand.wrap_in_list else numbers
    number = float(change.need_array(value, operand.name).item())
    with np.errstate(over="ignore"):
        if float(np.float32(number)) != number and not np.isnan(number):
            change.refuse(f"a {operand.name!r} that float32 cannot hold")
    return number


def _declare_from_op_table() -> None:
    for op in OP_TABLE[""]:
        since = min((operand.since for operand in op_info(op).operands), default=0)
        if since >= 10 and op not in _CONVERTED_ELSEWHERE:
            moved = [operand for operand in op_info(op).operands if operand.since == since]
            before(since, op)(partial(_inputs_to_attributes, moved))


_declare_from_op_table()


@before(11, "Clip")
def _open_bounds(change: Downgrade) -> None:
    """Writes out a missing bound where the older default, the largest float32, would clip other values."""
    if dtype_of(change.data) != "float32":
        change.edit(min=change.node.attrs.get("min", -np.inf), max=change.node.attrs.get("max", np.inf))


@before(12, "Dropout")
def _inference_dropout(change: Downgrade) -> None:
    node = change.node
    if node.input(2) is not ABSENT and change.need_ints(node.inputs[2], "training_mode") != [0]:
        change.refuse("training mode")
    mask = None
    if any(value.uses for value in node.outputs[1:]):
        mask = change.op("Expand", change.rewrite.constant(True, "bool"), change.op("Shape", change.data))
    change.replace(change.op("Identity", change.data), mask)


@before(20, "DFT")
def _dft_axis(change: Downgrade) -> None:
    node = change.node
    if node.attrs.get("inverse") and node.attrs.get("onesided"):
        change.refuse("the inverse of a one-sided transform")
    (axis,) = [-2] if node.input(2) is ABSENT else change.need_ints(node.inputs[2], "axis")
    change.edit(change.data, node.input(1), axis=axis if axis >= 0 else axis + len(change.need_shape(change.data)))


@before(12, "Constant")
def _constant_as_tensor(change: Downgrade) -> None:
    node = change.node
    for name, content in node.attrs.items():
        if name.startswith("value_"):
            tensor = node.output.const or Tensor.of(np.array(content, object))
            change.edit(value=tensor, **{name: None})
