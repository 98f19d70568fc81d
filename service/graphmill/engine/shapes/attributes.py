"""Reads a node's attributes in one form whatever the opset and however the exporter wrote them."""

from collections.abc import Collection
from functools import cache
from typing import Any

from onnx import helper

from graphmill.engine.ir import Model, Node
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, has_trait, op_info
from graphmill.engine.ops.schemas import schema_at
from graphmill.engine.shapes.facts import fact_of, rank_of
from graphmill.engine.shapes.operands import normalize_axes, permutation, reduced_axes


def attribute_of(node: Node, name: str, model: Model) -> Any:
    """Returns an attribute, its default, or the constant input that stands for it. None means that it is not known.

    A reduction's `axes` are sorted, and they and `axis` are counted from the front where the rank is known.
    """
    if name == "axes" and has_trait(node, Trait.REDUCTION):
        axes = reduced_axes(node)
        return sorted(axes) if axes else None
    if name == "perm" and node.is_op("Transpose"):
        return permutation(node)
    content = node.attrs.get(name)
    if content is None:
        content = _operand_or_default(node, name, model)
    if name == "axis" and content is not None and not node.is_op("Flatten"):
        return (normalize_axes([content], rank_of(node.input(0))) or [content])[0]
    return content


def operand_ports(node: Node, names: Collection[str]) -> list[int]:
    """Returns the input ports at which later opsets give these attributes."""
    return [operand.port for operand in op_info(node.op, node.domain).operands if operand.name in names]


def _operand_or_default(node: Node, name: str, model: Model) -> Any:
    for port in operand_ports(node, [name]):
        if (value := node.input(port)) is not ABSENT:
            return fact_of(value).ints if value.const is None else value.const.numpy().tolist()
    return default_of(node.op, model.opsets.get(node.domain, 0), node.domain, name)


@cache
def default_of(op: str, opset: int, domain: str, name: str) -> Any:
    schema = schema_at(op, opset, domain)
    attribute = None if schema is None else schema.attributes.get(name)
    if attribute is None or not attribute.default_value.type:
        return None
    content = helper.get_attribute_value(attribute.default_value)
    return content.decode() if isinstance(content, bytes) else content
