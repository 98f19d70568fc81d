"""Detects nodes whose input shapes are proved to be incompatible, so that they fail in every run."""

from math import prod

from graphmill.engine.ir import Graph, Node
from graphmill.engine.shapes.dims import Dim, at_least
from graphmill.engine.shapes.facts import Shape, fact_of, rank_of, shape_of
from graphmill.engine.shapes.functions.convolutions import POOLS
from graphmill.engine.shapes.operands import ints_operand

_BINARY = ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub")
_RECURRENT = ("GRU", "LSTM", "RNN")
_RANKS = {
    **{op: {0: 3, 4: 1, 5: 3, 6: 3} for op in _RECURRENT},
    **{op: {0: 4} for op in ("DepthToSpace", "SpaceToDepth")},
}
"""The rank that each of these inputs must have."""
_WITH_ONE_AXIS = ("ArgMax", "ArgMin", "Concat", "Gather", "GatherElements", "LogSoftmax", "Softmax", "Split", "TopK")


def must_fail(node: Node) -> bool:
    """Returns whether the node is proved to fail. The answer is valid from opset 7 on.

    Runtimes accept mismatched shapes when a dim is empty, so only sizes above 0 are compared.
    """
    if node.is_op("If"):
        return all(map(cannot_run, node.subgraphs.values()))
    if node.domain or (first := shape_of(node.input(0))) is None:
        return False
    return _has_wrong_rank(node, len(first)) or _has_wrong_sizes(node, first)


def cannot_run(branch: Graph) -> bool:
    """Returns whether a node that the branch needs is proved to fail."""
    return any(any(value.uses for value in node.outputs) and must_fail(node) for node in branch.nodes)


def _has_wrong_rank(node: Node, rank: int) -> bool:
    attrs = node.attrs
    if node.op in _WITH_ONE_AXIS and "axis" in attrs and not -rank <= attrs["axis"] < rank:
        return True
    if node.op == "Transpose":
        return len(attrs.get("perm") or range(rank)) != rank
    if node.op in POOLS:
        return len(attrs.get("kernel_shape", ())) + 2 != rank
    if node.op in ("Conv", "ConvTranspose"):
        return rank_of(node.input(1)) not in (None, rank)
    return any(rank_of(node.input(port)) not in (None, needed) for port, needed in _RANKS.get(node.op, {}).items())


def _has_wrong_sizes(node: Node, first: Shape) -> bool:
    if node.op == "Squeeze":
        axes = ints_operand(node, "axes") or ()
        return any(not -len(first) <= axis < len(first) or _differ(first[axis], 1) for axis in axes)
    if node.op == "Reshape":
        source, target = fact_of(node.inputs[0]).static_shape, ints_operand(node, "shape")
        if source is None or target is None or 0 in target:
            return False
        return prod(source) % prod(target) != 0 if -1 in target else _differ(prod(source), prod(target))
    second = shape_of(node.input(1))
    if not first or not second or 0 in (*first, *second):
        return False
    if node.op == "MatMul":
        return _differ(first[-1], second[max(len(second) - 2, 0)])
    if node.op == "Gemm" and len(first) == len(second) == 2:
        return _differ(first[0 if node.attrs.get("transA") else 1], second[1 if node.attrs.get("transB") else 0])
    if node.op in _RECURRENT:
        return _differ(first[-1], second[-1])
    if node.op == "Conv" and min(len(first), len(second)) > 1:
        return _differ(first[1], second[1] * node.attrs.get("group", 1))
    if node.op == "Concat" and all(at_least(dim, 1) for dim in (*first, *second)):
        others = [axis for axis in range(len(first)) if axis != node.attrs.get("axis", 1) % len(first)]
        return len(first) != len(second) or any(_differ(first[axis], second[axis]) for axis in others)
    pairs = zip(first[::-1], second[::-1], strict=False)
    return node.op in _BINARY and any(_differ(*pair) and 1 not in pair for pair in pairs)


def _differ(first: Dim, second: Dim) -> bool:
    """Returns whether both dims are positive numbers and are not equal."""
    return isinstance(first, int) and isinstance(second, int) and 0 < min(first, second) < max(first, second)
