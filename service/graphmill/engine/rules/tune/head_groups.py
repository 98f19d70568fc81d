"""Lets the query heads that share a key and value head read its cache together.

The runtime's Attention takes one query head at a time, so a step reads each cache once for every head of its group.
Queries do not depend on each other, so the heads of a group can be more rows of one head instead.
"""

from math import ceil

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.fuse.weights import changeable
from graphmill.engine.rules.operand_checks import sole_producer
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.shapes import rank_of, shape_of

_USUAL_THREADS = 4


@rule("Attention", min_opset=23, dtypes=("float32",))
def stack_grouped_queries(node: Node, rewrite: Rewriter) -> bool:
    """Makes the query heads that share a cache the rows of one head, so that a decoder's step reads that cache once."""
    if not rewrite.target.runtime_can(Capability.CPU_KERNELS) or not _ignores_positions(node):
        return False
    query, keys, values = (shape_of(value) or () for value in node.inputs[:3])
    if not query or not keys or not values or not _has_a_row_for_each_query(node.input(3), node.inputs[0]):
        return False
    is_flat = len(query) == 3
    heads, groups = (node.attrs["q_num_heads"], node.attrs["kv_num_heads"]) if is_flat else (query[1], keys[1])
    key_size, value_size = keys[-1], values[-1]
    if not (isinstance(heads, int) and isinstance(groups, int)):
        return False
    if not (isinstance(key_size, int) and isinstance(value_size, int)):
        return False
    members, threads = heads // groups, rewrite.target.threads or _USUAL_THREADS
    if members < 2 or ceil(groups / threads) * members > ceil(heads / threads):
        return False  # the runtime gives each thread whole heads, so fewer heads would leave threads idle
    stack = _stack_flat if is_flat else _stack_by_heads
    return stack(node, rewrite, groups, members, key_size, value_size)


def _ignores_positions(attention: Node) -> bool:
    """Checks for an Attention with a cache, in which only the mask tells one query's place from another's."""
    others = attention.attrs.keys() - {"scale", "softcap", "softmax_precision", "q_num_heads", "kv_num_heads"}
    is_plain = not others or (others == {"is_causal"} and not attention.attrs["is_causal"])
    return is_plain and len(attention.inputs) == 6 and len(attention.outputs) == 3


def _has_a_row_for_each_query(mask: Value, query: Value) -> bool:
    """The heads must also share the mask."""
    shape = shape_of(mask) or ()
    return mask is ABSENT or (shape[-2:-1] == (shape_of(query) or ())[-2:-1] and shape[-3:-2] in ((), (1,)))


def _stack_by_heads(node: Node, rewrite: Rewriter, groups: int, members: int, key_size: int, value_size: int) -> bool:
    """In `[batch, heads, sequence, features]`, the rows of a group's heads already follow each other."""
    if (mask := node.input(3)) is not ABSENT:
        mask = rewrite.op("Tile", mask, _factors(rewrite, mask, -2, members))
    query = rewrite.op("Reshape", node.inputs[0], rewrite.ints([0, groups, -1, key_size]))
    mixed = _attend(node, rewrite, query, mask, q_num_heads=None, kv_num_heads=None)
    result = rewrite.op("Reshape", mixed, rewrite.ints([0, groups * members, -1, value_size]))
    rewrite.replace(node, [result])
    return True


def _stack_flat(node: Node, rewrite: Rewriter, groups: int, members: int, key_size: int, value_size: int) -> bool:
    """In `[batch, sequence, features]`, a token's row falls into one row for each member of the groups.

    The first heads of all groups must then come first, so the weights before and after the node are reordered.
    """
    projection, steps = node.outputs[0].sole_reader, _query_steps(node.inputs[0], groups * members)
    if not steps or projection is None or not projection.is_op("MatMul") or rank_of(projection.inputs[1]) != 2:
        return False
    weights = {step: _weight_of(step) for step in (*steps, projection) if step.op != "RotaryEmbedding"}
    if not all(changeable(rewrite, weight) for weight in weights.values()):
        return False

    def reordered(step: Node, size: int, axis: int) -> Value:
        order = np.arange(members * size).reshape(groups, members, -1).swapaxes(0, 1).ravel()
        return rewrite.constant(np.take(np.asarray(weights[step].array()), order, axis))

    query = steps[0].inputs[0]
    for step in steps:
        query = rewrite.like(step, query, *([reordered(step, key_size, -1)] if step in weights else step.inputs[1:]))
    if (mask := node.input(3)) is not ABSENT:
        shape = rewrite.op("Mul", rewrite.op("Shape", mask), _factors(rewrite, mask, -2, members))
        mask = rewrite.op("Reshape", rewrite.op("Tile", mask, _factors(rewrite, mask, -1, members)), shape)
    query = rewrite.op("Reshape", query, rewrite.ints([0, -1, key_size]))
    mixed = _attend(node, rewrite, query, mask, q_num_heads=groups)
    mixed = rewrite.op("Reshape", mixed, rewrite.ints([0, -1, members * value_size]))
    rewrite.replace(projection, [rewrite.like(projection, mixed, reordered(projection, value_size, 0))])
    return True


def _factors(rewrite: Rewriter, mask: Value, axis: int, factor: int) -> Value:
    factors = [1] * (rank_of(mask) or 0)
    factors[axis] = factor
    return rewrite.ints(factors)


def _attend(node: Node, rewrite: Rewriter, query: Value, mask: Value, **heads: int | None) -> Value:
    """Makes an Attention that takes over the node's cache, and returns its first output."""
    stacked = rewrite.for_opset(node, query, *node.inputs[1:3], mask, *node.inputs[4:], outputs=3, **heads)
    for old, new in zip(node.outputs[1:], stacked.outputs[1:], strict=True):
        rewrite.replace_value(old, new)
    return stacked.outputs[0]


def _query_steps(query: Value, heads: int) -> list[Node]:
    """Returns the MatMul that gives a query, with the bias and the rotation after it, or nothing for other queries."""
    steps, value, features = list[Node](), query, (shape_of(query) or ())[-1:]
    if (rotation := sole_producer(value, "RotaryEmbedding")) and rotation.attrs["num_heads"] == heads:
        steps, value = [rotation], rotation.inputs[0]
    if (bias := sole_producer(value, "Add")) and shape_of(_weight_of(bias)) == features:
        steps, value = [bias, *steps], bias.inputs[bias.inputs[0] is _weight_of(bias)]
    product = sole_producer(value, "MatMul")
    return [product, *steps] if product and (shape_of(product.inputs[1]) or ())[1:] == features else []


def _weight_of(step: Node) -> Value:
    return step.inputs[0 if step.op == "Add" and step.inputs[0].const is not None else 1]
