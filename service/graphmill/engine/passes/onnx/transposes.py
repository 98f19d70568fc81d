"""Merges Transposes."""

from graphmill.engine.ir import Node, Value
from graphmill.engine.passes import Rewriter, rule
from graphmill.engine.shapes.operands import permutation


@rule("Transpose", priority=30)
def merge_transposes(node: Node, rewrite: Rewriter) -> Value | None:
    """Transpose(Transpose(x, p), q) is one Transpose, or none."""
    inner = node.inputs[0].produced_by("Transpose")
    if inner is None or (p := permutation(inner)) is None or (q := permutation(node)) is None or len(p) != len(q):
        return None
    perm = [p[axis] for axis in q]
    return inner.inputs[0] if perm == sorted(perm) else rewrite.op("Transpose", inner.inputs[0], perm=perm)
