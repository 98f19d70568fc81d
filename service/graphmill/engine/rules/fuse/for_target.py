"""Fusions that gain nothing in a runtime, but let a model fit a target that has the fused op and not its parts."""

from graphmill.engine.ir import Value
from graphmill.engine.rewrite.patterns import op, variables
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule

(x,) = variables("x")
_FLOATS = ("float32", "float16")


def _lacks(rewrite: Rewriter, *parts: str) -> bool:
    return not all(map(rewrite.target.has_op, parts))


@rule(x * op.Tanh(op.Softplus(x)), min_opset=18, dtypes=_FLOATS)
def fuse_mish_for_target(rewrite: Rewriter, x: Value) -> Value | None:
    """Replaces `x * tanh(softplus(x))` with Mish, for a target that lacks one of those ops."""
    return rewrite.op("Mish", x) if _lacks(rewrite, "Softplus", "Tanh", "Mul") else None
