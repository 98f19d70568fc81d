"""Checks that a rewrite leaves a valid model. A rule that fails a check is faulty, and is reported."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np
from onnx import defs

from graphmill.engine.formats.onnx.types import SCHEMA_NAMES
from graphmill.engine.ir import Model, Node, Tensor, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import ML
from graphmill.engine.ops.schemas import required_of, schema_at
from graphmill.engine.shapes.facts import Fact, dtype_of, fact_of
from graphmill.engine.shapes.inference import infer_node

_DTYPES_BY_SCHEMA_NAME = {name: dtype for dtype, name in SCHEMA_NAMES.items()}
_ATTRIBUTE_KINDS: dict[str, Any] = {
    "INT": Integral | np.bool_,
    "FLOAT": float | np.floating,
    "STRING": str | bytes,
    "TENSOR": Tensor,
}


class IllegalRewriteError(Exception):
    """A rule made a node that is not valid, or changed the type or shape of a value."""


@dataclass(frozen=True)
class Port:
    name: str
    dtypes: frozenset[str]
    group: str | None
    """Ports of one group must have one dtype."""


@dataclass(frozen=True)
class OpSignature:
    """The parts of an op's schema that the checks need, since reading the schema itself is slow."""

    inputs: list[Port]
    outputs: list[Port]
    attributes: dict[str, str]
    """The kind of each attribute, such as `INTS`."""


def check_new_node(node: Node, model: Model, template: Node | None = None) -> None:
    """Raises unless the model's opset has the node's op, in this form and for these types.

    Whatever the node shares with the node that it was copied from is the model's own, and is not held against it.
    """
    if node.domain not in ("", ML) or model.function_of(node) is not None:
        return  # ONNX has no schema for the op
    opset = model.opsets.get(node.domain, 0)
    signature, required = signature_at(node.op, opset, node.domain), required_of(node.op, opset, node.domain)
    if signature is None or required is None:
        if template is None:
            raise IllegalRewriteError(f"opset {opset} has no op {node.op}")
        return
    for name, content in node.attrs.items():
        if template is not None and template.attrs.get(name) is content:
            continue
        if name not in signature.attributes:
            raise IllegalRewriteError(f"{node.op} has no attribute {name!r} at opset {opset}")
        if not _is_of_kind(content, kind := signature.attributes[name]):
            raise IllegalRewriteError(f"attribute {name!r} of {node.op} must be {kind}, not {content!r:.60}")
    input_counts, output_counts, needed_ports, needed_attributes = required
    if len(node.inputs) not in input_counts or any(node.inputs[port] is ABSENT for port in needed_ports):
        count = sum(value is not ABSENT for value in node.inputs)
        raise IllegalRewriteError(f"{node.op} cannot take these {count} inputs at opset {opset}")
    if len(node.outputs) not in output_counts:
        raise IllegalRewriteError(f"{node.op} cannot have {len(node.outputs)} outputs at opset {opset}")
    for name in needed_attributes:
        if name not in node.attrs and name not in node.subgraphs:
            raise IllegalRewriteError(f"{node.op} needs the attribute {name!r} at opset {opset}")
    if (fault := _type_fault(node, model)) and (template is None or fault != _type_fault(template, model)):
        raise IllegalRewriteError(fault)


def check_rewired_node(node: Node, model: Model) -> None:
    """Raises unless a node that was given other inputs can take them, and still gives outputs of the same kind."""
    if node.graph is None or node.subgraphs or model.function_of(node) is not None:
        return
    if fault := _type_fault(node, model):
        raise IllegalRewriteError(fault)
    before = [fact_of(value) for value in node.outputs]
    for value in node.outputs:
        value.fact = None
    infer_node(node, model)
    after = [fact_of(value) for value in node.outputs]
    for value, fact in zip(node.outputs, before, strict=True):
        value.fact = fact
    for value, old, new in zip(node.outputs, before, after, strict=True):
        check_replacement(value, old, new)


def check_replacement(value: Value, old: Fact, new: Fact) -> None:
    """Raises if what is known of a value contradicts what is known of the one that takes its place."""
    if old == new:
        return
    old_dtype = old.dtype or (value.type.dtype if value.is_output else None)
    if old_dtype and new.dtype and old_dtype != new.dtype:
        raise IllegalRewriteError(f"{value.name!r} is {old_dtype}, but its replacement is {new.dtype}")
    if old.shape is None or new.shape is None or old.shape == new.shape:
        return
    differences = (before - after for before, after in zip(old.shape, new.shape, strict=False))
    if len(old.shape) != len(new.shape) or any(isinstance(dim, int) and dim != 0 for dim in differences):
        raise IllegalRewriteError(
            f"{value.name!r} has the shape {list(old.shape)}, but its replacement has {list(new.shape)}"
        )


def _type_fault(node: Node, model: Model) -> str | None:
    opset = model.opsets.get(node.domain, 0)
    signature = signature_at(node.op, opset, node.domain)
    if signature is None:
        return None
    by_group: dict[str, str] = {}
    for port, value in (*typed_ports(signature.inputs, node.inputs), *typed_ports(signature.outputs, node.outputs)):
        if (dtype := dtype_of(value)) is None:
            continue
        if dtype not in port.dtypes:
            return f"{port.name!r} of {node.op} cannot be {dtype} at opset {opset}"
        if port.group is not None and by_group.setdefault(port.group, dtype) != dtype:
            return f"{node.op} cannot mix {by_group[port.group]} and {dtype}"
    return None


def typed_ports(ports: list[Port], values: list[Value]) -> Iterator[tuple[Port, Value]]:
    """Yields each value with its port in the schema. The last port of a schema can take many values."""
    for index, value in enumerate(values if ports else ()):
        yield ports[min(index, len(ports) - 1)], value


def _is_of_kind(content: Any, kind: str) -> bool:
    if kind.endswith("S") and kind[:-1] in _ATTRIBUTE_KINDS:
        return isinstance(content, list | tuple | np.ndarray) and all(_is_of_kind(item, kind[:-1]) for item in content)
    return isinstance(content, _ATTRIBUTE_KINDS.get(kind, object))


@cache
def signature_at(op: str, opset: int, domain: str) -> OpSignature | None:
    schema = schema_at(op, opset, domain)
    if schema is None or schema.deprecated:
        return None
    kinds = {name: str(attribute.type).removeprefix("AttrType.") for name, attribute in schema.attributes.items()}
    return OpSignature([*map(_port, schema.inputs)], [*map(_port, schema.outputs)], kinds)


def _port(formal: defs.OpSchema.FormalParameter) -> Port:
    dtypes = frozenset(_DTYPES_BY_SCHEMA_NAME.get(name, name) for name in formal.types)
    is_mixed = formal.option == defs.OpSchema.FormalParameterOption.Variadic and not formal.is_homogeneous
    return Port(formal.name, dtypes, None if is_mixed else formal.type_str)
