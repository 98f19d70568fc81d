"""Looks ops up by domain and name, or by trait. The empty domain is standard ONNX."""

from functools import cache

from graphmill.engine.ir import Node
from graphmill.engine.ops.domains.dialects import DIALECTS, STATEFUL_OPS
from graphmill.engine.ops.domains.extensions import MICROSOFT_OPS, ML_OPS
from graphmill.engine.ops.domains.standard import STANDARD_OPS
from graphmill.engine.ops.entries import Effect, OpInfo, Trait

OP_TABLE: dict[str, dict[str, OpInfo]] = {
    "": STANDARD_OPS,
    "ai.onnx.ml": ML_OPS,
    "com.microsoft": MICROSOFT_OPS,
    **dict.fromkeys(DIALECTS, STATEFUL_OPS),
}
REVIEWED_OPSETS = {"": 29, "ai.onnx.ml": 5, "com.microsoft": 1}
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
