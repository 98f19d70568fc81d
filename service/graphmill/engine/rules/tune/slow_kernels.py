"""Replaces ops whose kernels are slow at some shapes with ops that the runtime has tuned."""

from math import prod

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.rewrite.guards import reads_dequantized
from graphmill.engine.rewrite.patterns import Var, op
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.sensitivity import exposes_rounding
from graphmill.engine.rules.simplify.views import reshape_to
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.shapes import shape_of
from graphmill.engine.shapes.operands import reduced_axes

_LEAST_ROWS, _LEAST_COLUMNS = 32, 64


@rule("ReduceMean", "ReduceSum", dtypes=("float32",))
def sum_rows_with_matmul(node: Node, rewrite: Rewriter) -> Value | None:
    """Writes a sum or a mean over inner axes as a MatMul, which is several times faster for a batch of one."""
    shape, axes = shape_of(node.inputs[0]) or (), sorted(reduced_axes(node) or ())
    if not rewrite.target.runtime_can(Capability.CPU_KERNELS) or not axes or axes[-1] - axes[0] >= len(axes):
        return None
    batch, rows, columns = shape[: axes[0]], prod(shape[axes[0] : axes[-1] + 1]), prod(shape[axes[-1] + 1 :])
    if not (isinstance(rows, int) and isinstance(columns, int)) or rows < _LEAST_ROWS or columns < _LEAST_COLUMNS:
        return None
    if len(batch) > 1 or reads_dequantized(node) or exposes_rounding(node.output):
        return None
    if (matrix := reshape_to(rewrite, node.inputs[0], (*batch, rows, columns))) is None:
        return None
    factors = rewrite.constant(np.full((1, rows), 1 / rows if node.op == "ReduceMean" else 1), "float32")
    return reshape_to(rewrite, rewrite.op("MatMul", factors, matrix), shape_of(node.output))


@rule(op.Pow(Var("x"), 2), dtypes=("float32",))
def square_with_mul(rewrite: Rewriter, node: Node, x: Value) -> Value | None:
    """Writes a square as a product, which takes half the time, except in the norms that the runtime fuses."""
    is_norm = any(reader.is_op("ReduceMean") for reader in node.output.readers)
    return rewrite.op("Mul", x, x) if rewrite.target.runtime_can(Capability.CPU_KERNELS) and not is_norm else None
