"""Tells which versions of the ops the engine knows. A later version may mean something else."""

from functools import cache

from onnx import defs

from graphmill.engine.ir import Model, Node
from graphmill.engine.ops.schemas import schema_at
from graphmill.engine.ops.table import REVIEWED_OPSETS, op_info


def is_too_new(node: Node, model: Model) -> bool:
    """Checks whether a node's op is newer than the last version of it that the op table records."""
    return _is_too_new(node.op, node.domain, model.opsets.get(node.domain, 0))


def is_unknown_opset(domain: str, opset: int) -> bool:
    """Checks whether an opset is so new that there is no telling which ops it changed."""
    return domain in REVIEWED_OPSETS and opset > _newest_defined(domain)


@cache
def _newest_defined(domain: str) -> int:
    """Returns the newest opset of the installed onnx or, for a domain that it does not define, of the op table."""
    newest: int = defs.C.schema_version_map().get(domain, (1, REVIEWED_OPSETS[domain]))[1]
    return newest


@cache
def _is_too_new(op: str, domain: str, opset: int) -> bool:
    if domain not in REVIEWED_OPSETS:
        return False
    if is_unknown_opset(domain, opset):
        return True
    last = op_info(op, domain).last_version or REVIEWED_OPSETS[domain]
    return opset > last and (schema := schema_at(op, opset, domain)) is not None and schema.since_version > last
