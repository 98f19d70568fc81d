"""Small lookup tables, which can do ahead of time what would be done to each row that they hand out."""

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.fuse.weights import readable
from graphmill.engine.rules.matching import BROADCASTING, UNARY, both_ways, sole_producer
from graphmill.engine.rules.simplify.views import reshape_to
from graphmill.engine.runtime.evaluation import evaluate
from graphmill.engine.shapes import dtype_of, rank_of, shape_of

_MAX_TABLE_BYTES, _MAX_WORK = 2**18, 32


@rule("MatMul", min_opset=12)
def fuse_one_hot_matmul(node: Node, rewrite: Rewriter) -> Value | None:
    """Comparing indices with 0, 1, 2, ... and multiplying by a matrix is a Gather of its rows."""
    cast = sole_producer(node.inputs[0], "Cast")
    equal = None if cast is None else sole_producer(cast.inputs[0], "Equal")
    if equal is None or rank_of(node.inputs[1]) != 2 or (weight := readable(rewrite, node.inputs[1])) is None:
        return None
    rows = weight.shape[0]
    for indices, classes in both_ways(equal):
        shape, dtype, known = shape_of(indices), dtype_of(indices), classes.const
        if known is None or not shape or shape[-1] != 1 or dtype not in ("int32", "int64"):
            continue
        if len(known.shape) > len(shape) or known.shape[-1:] != (rows,) or known.size != rows:
            continue
        table, flat = weight.numpy(), reshape_to(rewrite, indices, shape[:-1])
        if flat is None or (known.numpy().ravel() != np.arange(rows)).any() or not np.isfinite(table).all():
            continue
        # An index that matches no class gives zeros: both -1 and `rows` find them in one more row.
        clamped = rewrite.op("Clip", flat, rewrite.constant(-1, dtype), rewrite.constant(rows, dtype))
        return rewrite.op("Gather", rewrite.constant(np.pad(table, ((0, 1), (0, 0)))), clamped)
    return None


@rule("Gather")
def fold_into_table(node: Node, rewrite: Rewriter) -> bool | None:
    """Elementwise work on rows that were gathered from a small constant table is done on the table."""
    table, indices = node.inputs
    const = table.const
    if const is None or len(const.shape) != 2 or const.dtype != "float32" or const.nbytes > _MAX_TABLE_BYTES:
        return None
    if node.attrs.get("axis", 0) != 0 or not rank_of(node.output):
        return None
    work = _row_work(node, const.shape[1])
    members = set(work)
    if not work or any(r not in members for member in (node, *work[:-1]) for r, _ in member.output.uses):
        return None  # the table would be needed in two states
    tables = {node.output: table}
    for member in work:
        operands = [tables.get(value) or _as_row(rewrite, value) for value in member.inputs]
        results = evaluate(rewrite.node(member.op, operands, member.attrs), rewrite.model)
        if results is None or results[0] is None:
            return None
        tables[member.output] = rewrite.constant(results[0])
    rewrite.replace(work[-1], [rewrite.like(node, tables[work[-1].output], indices)])
    return True


def _row_work(gather: Node, width: int) -> list[Node]:
    """The nodes that depend only on the gathered rows and on constants, each row on its own, in a runnable order."""
    known, work, pending = {gather.output}, list[Node](), [gather.output]
    while pending and len(work) < _MAX_WORK:
        for reader in pending.pop().readers:
            if reader.graph is not gather.graph or not reader.is_op(*UNARY, *BROADCASTING) or reader.output in known:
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
