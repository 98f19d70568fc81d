"""Finds the forms of an op that a target's limits or its opset rule out."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from onnx import defs

from graphmill.engine.ir import Model, Node, TensorType, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import op_info
from graphmill.engine.ops.schemas import default_of, schema_at
from graphmill.engine.spec.target import AttributeValue, Bounds, OpForm, OpLimits

TypeOf = Callable[[Value], TensorType]
_FEW_ELEMENTS = 16
_WEIGHT_PORTS = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "DeformConv": 1, "QLinearConv": 3}
"""These ops may leave out `kernel_shape`, since their weights have it."""


def broken_limit(node: Node, limits: OpLimits, model: Model, type_of: TypeOf) -> str | None:
    """Returns the first limit that a node breaks, as words that follow `runs the op only`."""
    if (common := _broken_condition(node, limits, model, type_of)) or not limits.one_of:
        return common
    broken = [_broken_condition(node, form, model, type_of) for form in limits.one_of]
    return ", or ".join(dict.fromkeys(filter(None, broken))) if all(broken) else None


def _broken_condition(node: Node, limits: OpForm, model: Model, type_of: TypeOf) -> str | None:
    first = type_of(node.input(0))
    rank = None if first.shape is None else len(first.shape)
    if limits.ranks is not None and rank not in limits.ranks:
        return f"at rank {_either(limits.ranks)}"
    if limits.dtypes is not None and first.dtype not in limits.dtypes:
        return f"on {_either(limits.dtypes)}"
    if limits.symmetric and not _is_symmetric(node, type_of):
        return "with a signed type and a zero point of 0"
    if limits.max_inputs is not None and len(node.inputs) > limits.max_inputs:
        return f"with up to {limits.max_inputs} inputs"
    if limits.max_outputs is not None and any(value.name for value in node.outputs[limits.max_outputs :]):
        return f"with up to {limits.max_outputs} outputs"
    for place, ranks in limits.input_ranks.items():
        value = node.input(int(place))
        if value is not ABSENT and ((shape := type_of(value).shape) is None or len(shape) not in ranks):
            return f"with input {place} at rank {_either(ranks)}"
    if not limits.broadcasts:
        end, shapes = -2 if node.is_op("MatMul") else None, [type_of(value).shape for value in node.inputs]
        if len({shape and (len(shape), *shape[:end]) for shape in shapes}) > 1:
            return "without broadcasting"
    for port in limits.constant_inputs:
        if _is_computed(node.input(port)):
            return f"with a constant as input {port}"
    for name, allowed in limits.attributes.items():
        content = _content(node, name, model, type_of)
        if content is ABSENT:
            return f"with a constant `{name}`"
        if content is not None and not _is_allowed(content, allowed, rank if name in ("axis", "axes") else None):
            return f"with `{name}` {_describe(allowed)}, not {content}"
    return None


def signature(node: Node, type_of: TypeOf) -> str:
    """Returns a text that is equal for nodes that a compiler cannot tell apart, in any copy of a model."""

    def describe(value: Value) -> object:
        if value is ABSENT:
            return None
        if value.const is not None and value.const.size <= _FEW_ELEMENTS and "float" not in value.const.dtype:
            return value.const.dtype, value.const.numpy().tolist()
        type = value.const.type if value.const is not None else type_of(value)
        sizes = type.shape and [dim if isinstance(dim, int) else None for dim in type.shape]
        return type.dtype, sizes, value.const is None, bool(value.produced_by("DequantizeLinear"))

    attributes = sorted((name, _plain(content)) for name, content in node.attrs.items())
    outputs, body = [bool(value.uses) for value in node.outputs], node.name if node.subgraphs else None
    return repr((node.domain, node.op, attributes, list(map(describe, node.inputs)), outputs, body))


def uses_newer_form(node: Node, model: Model, opset: int) -> bool:
    """Checks whether a standard node has an attribute or a computed input that its op lacked at an older opset."""
    attributes, input_count = _form_at(node.op, opset)
    operands = op_info(node.op).operands
    ports = [*range(input_count, len(node.inputs)), *(operand.port for operand in operands if opset < operand.since)]
    return any(_is_computed(node.input(port)) for port in ports) or any(
        name not in attributes and not np.array_equal(_plain(content), default_of(node.op, model.opset, "", name))
        for name, content in node.attrs.items()
    )


@cache
def attribute_names(qualified_op: str) -> list[str] | None:
    """Returns what a limit may name: the attributes of the versions of an op, and the inputs that stand for some.

    Returns None if ONNX has no schema for the op.
    """
    if not (schemas := list(_versions(qualified_op))):
        return None
    operands = op_info(schemas[0].name, schemas[0].domain).operands
    return sorted({*(name for schema in schemas for name in schema.attributes), *(one.name for one in operands)})


@cache
def input_names(qualified_op: str) -> list[str] | None:
    """Returns the inputs of the version of an op that has the most. None if it has no schema, or takes any number."""
    schema = max(_versions(qualified_op), key=lambda schema: schema.max_input, default=None)
    return [one.name for one in schema.inputs] if schema and schema.max_input == len(schema.inputs) else None


def _versions(qualified_op: str) -> Iterator[defs.OpSchema]:
    domain, _, op = qualified_op.rpartition(".")
    schema = schema_at(op, defs.onnx_opset_version(), domain)
    while schema is not None:
        yield schema
        is_oldest = not domain and schema.since_version <= 7  # runtimes run no older opset
        schema = None if is_oldest else schema_at(op, schema.since_version - 1, domain)


def exists_at(op: str, opset: int) -> bool:
    schema = schema_at(op, opset)
    return schema is not None and not schema.deprecated


@cache
def _form_at(op: str, opset: int) -> tuple[frozenset[str], int]:
    """Returns the names of an op's attributes, and the number of inputs that it may have."""
    schema = schema_at(op, opset)
    assert schema is not None
    return frozenset(schema.attributes), schema.max_input


def _is_symmetric(node: Node, type_of: TypeOf) -> bool:
    zero, dtype = node.input(2), type_of(node.output if node.op == "QuantizeLinear" else node.input(0)).dtype
    is_zero = zero is ABSENT or (zero.const is not None and not zero.const.numpy().any())
    return is_zero and not (dtype or "").startswith("uint")


def _is_computed(value: Value) -> bool:
    return value is not ABSENT and value.const is None


def _content(node: Node, name: str, model: Model, type_of: TypeOf) -> Any:
    """Returns an attribute, its default, or the input that stands for it. `ABSENT` means that it is computed."""
    if name in node.attrs:
        return _plain(node.attrs[name])
    for operand in op_info(node.op, node.domain).operands:
        if operand.name == name and (value := node.input(operand.port)) is not ABSENT:
            return ABSENT if value.const is None else value.const.numpy().tolist()
    if name == "kernel_shape" and node.op in _WEIGHT_PORTS:
        shape = type_of(node.input(_WEIGHT_PORTS[node.op])).shape
        return ABSENT if shape is None else list(shape[2:])
    return default_of(node.op, model.opsets.get(node.domain, 0), node.domain, name)


def _plain(content: Any) -> Any:
    if isinstance(content, list | tuple | np.ndarray):
        return [_plain(item) for item in content]
    return content.decode() if isinstance(content, bytes) else content


def _is_allowed(content: Any, allowed: list[AttributeValue] | Bounds, rank: int | None) -> bool:
    """With a `rank`, the values are axes, which may be counted from either end."""
    if isinstance(content, list):
        return (isinstance(allowed, list) and content in allowed) or all(
            _is_allowed(item, allowed, rank) for item in content
        )
    is_number = isinstance(content, int | float | np.number)
    spellings = [content % rank, content % rank - rank] if rank and is_number else [content]
    if isinstance(allowed, Bounds):
        low, high = -np.inf if allowed.min is None else allowed.min, np.inf if allowed.max is None else allowed.max
        return is_number and bool(low <= spellings[0] <= high)
    if isinstance(content, float):  # the model stores it as float32
        return any(isinstance(item, int | float) and np.float32(item) == np.float32(content) for item in allowed)
    return any(spelling in allowed for spelling in spellings)


def _describe(allowed: list[AttributeValue] | Bounds) -> str:
    if not isinstance(allowed, Bounds):
        return _either(allowed)
    ends = (("at least", allowed.min), ("at most", allowed.max))
    return " and ".join(f"{words} {end:g}" for words, end in ends if end is not None)


def _either(choices: list[Any]) -> str:
    return " or ".join(map(str, choices))
