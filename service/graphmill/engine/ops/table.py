"""Looks ops up by domain and name, or by trait, and gives their operands the form that an opset expects."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops.domains.dialects import DIALECTS, STATEFUL_OPS
from graphmill.engine.ops.domains.standard import MICROSOFT_OPS, ML_OPS, STANDARD_OPS
from graphmill.engine.ops.entries import Effect, Operand, OpInfo, Trait

ML, MICROSOFT = "ai.onnx.ml", "com.microsoft"
"""The domains of ONNX's classical machine learning and of ONNX Runtime. The empty domain is standard ONNX."""
OP_TABLE: dict[str, dict[str, OpInfo]] = {
    "": STANDARD_OPS,
    ML: ML_OPS,
    MICROSOFT: MICROSOFT_OPS,
    **dict.fromkeys(DIALECTS, STATEFUL_OPS),
}
REVIEWED_OPSETS = {"": 29, ML: 5, MICROSOFT: 1}
"""Up to these opsets, each version of each op was compared with what the rules and the shape functions assume."""
_NO_OPS: dict[str, OpInfo] = {}
_UNLISTED = OpInfo()


def op_info(op: str, domain: str = "") -> OpInfo:
    """Returns an op's entry. An op that is not listed has no traits and an unknown effect."""
    return OP_TABLE.get(domain, _NO_OPS).get(op, _UNLISTED)


def has_trait(node: Node, trait: Trait) -> bool:
    """Checks whether a node's op has the trait in the node's own domain."""
    return trait in OP_TABLE.get(node.domain, _NO_OPS).get(node.op, _UNLISTED).traits


@cache
def ops_with(*traits: Trait, domain: str = "") -> frozenset[str]:
    """Returns the ops of a domain that have at least one of the traits."""
    return frozenset(op for op, info in OP_TABLE.get(domain, _NO_OPS).items() if not info.traits.isdisjoint(traits))


def sorted_ops_with(*traits: Trait, domain: str = "") -> tuple[str, ...]:
    """Returns the same ops as `ops_with`, in alphabetical order."""
    return tuple(sorted(ops_with(*traits, domain=domain)))


@cache
def ops_with_effect(*effects: Effect, domain: str = "") -> frozenset[str]:
    """Returns the ops of a domain whose usual effect is one of these."""
    return frozenset(op for op, info in OP_TABLE.get(domain, _NO_OPS).items() if info.effect in effects)


def runs_in(op: str, dtype: str | None, domain: str = "") -> bool:
    """Checks whether ONNX Runtime runs an op in this dtype. Returns True for an op whose dtypes are not recorded."""
    dtypes = op_info(op, domain).runtime_dtypes
    return dtypes is None or dtype in dtypes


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
