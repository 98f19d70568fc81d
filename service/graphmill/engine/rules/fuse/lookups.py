"""Does ahead of time, on a small lookup table, what the model would do to each row that it reads from the table."""

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, ops_with
from graphmill.engine.rewrite.patterns import Const, Var, op
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.fuse.weights import changeable
from graphmill.engine.rules.operand_checks import is_shared_weight
from graphmill.engine.rules.simplify.views import reshape_to
from graphmill.engine.runtime.evaluation import evaluate
from graphmill.engine.shapes import dtype_of, rank_of, shape_of

_ELEMENTWISE = ops_with(Trait.UNARY, Trait.BROADCASTING)
_MAX_TABLE_BYTES, _MAX_WORK = 2**18, 32


@rule(op.MatMul(op.Cast(op.Equal(Var("indices"), Const("classes"))), Const("table")), min_opset=12)
def fuse_one_hot_matmul(rewrite: Rewriter, indices: Value, classes: Value, table: Value) -> Value | None:
    """Replaces the product of one-hot vectors and a constant matrix with a Gather of the matrix's rows."""
    shape, dtype, weight = shape_of(indices), dtype_of(indices), changeable(rewrite, table)
    if weight is None or len(weight.shape) != 2 or not shape or shape[-1] != 1 or dtype not in ("int32", "int64"):
        return None
    rows, class_shape = weight.shape[0], shape_of(classes) or ()
    if class_shape != (1,) * (len(class_shape) - 1) + (rows,) or len(class_shape) > len(shape):
        return None
    matrix, flat = weight.numpy(), reshape_to(rewrite, indices, shape[:-1])
    if flat is None or np.any(classes.array() != np.arange(rows)) or not np.isfinite(matrix).all():
        return None
    # An index that matches no class gives zeros. Both -1 and `rows` find them in one added row.
    clamped = rewrite.for_opset("Clip", flat, min=-1, max=rows).output
    return rewrite.op("Gather", rewrite.constant(np.pad(matrix, ((0, 1), (0, 0)))), clamped)


@rule(op.Gather(Const("table"), Var("indices"), axis=0), dtypes=("float32",))
def fold_into_table(rewrite: Rewriter, node: Node, table: Value, indices: Value) -> bool:
    """Folds elementwise ops on the rows that a Gather reads from a small constant table into that table."""
    const = table.const
    if const is None or len(const.shape) != 2 or const.nbytes > _MAX_TABLE_BYTES or not rank_of(node.output):
        return False
    work = [] if is_shared_weight(table) else _row_work(node, const.shape[1])
    if not work or any(reader not in work for member in (node, *work[:-1]) for reader, _ in member.output.uses):
        return False  # the table would be needed both before and after the work
    tables = {node.output: table}
    for member in work:
        operands = [tables.get(value) or _as_row(rewrite, value) for value in member.inputs]
        results = evaluate(rewrite.node(member.op, operands, member.attrs), rewrite.model)
        if results is None or results[0] is None:
            return False
        tables[member.output] = rewrite.constant(results[0])
    rewrite.replace(work[-1], [rewrite.like(node, tables[work[-1].output], indices)])
    return True


def _row_work(gather: Node, width: int) -> list[Node]:
    """Returns the elementwise nodes that depend only on the gathered rows and on constants, in a runnable order."""
    known, work, pending = {gather.output}, list[Node](), [gather.output]
    while pending and len(work) < _MAX_WORK:
        for reader in pending.pop().readers:
            if reader.graph is not gather.graph or not reader.is_op(*_ELEMENTWISE) or reader.output in known:
                continue
            alike = dtype_of(reader.output) == "float32" and shape_of(reader.output) == shape_of(gather.output)
            if alike and all(value in known or _is_row(value, width) for value in reader.inputs):
                known.add(reader.output)
                work.append(reader)
                pending.append(reader.output)
    return work


def _is_row(value: Value, width: int) -> bool:
    const = value.const
    return value is ABSENT or (const is not None and (const.size == 1 or const.size == const.shape[-1] == width))


def _as_row(rewrite: Rewriter, value: Value) -> Value:
    return rewrite.constant(value.const.numpy().ravel()) if value.const is not None and value.const.shape else value
