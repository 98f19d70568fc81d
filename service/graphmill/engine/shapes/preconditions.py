"""What nodes need of their inputs in order to run. That gives lower bounds of dims, or proves that a node fails."""

from math import prod

from graphmill.engine.ir import Graph, Node
from graphmill.engine.shapes.dims import Dim, at_least, learn_at_least
from graphmill.engine.shapes.facts import Shape, fact_of, rank_of, shape_of
from graphmill.engine.shapes.functions.convolutions import POOLS
from graphmill.engine.shapes.operands import dims_operand, ints_operand

BOUNDING_OPS = frozenset({"Conv", "Pad", "Reshape", "Squeeze"})
"""The ops that `learn_bounds` has a case for."""
_BINARY = ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub")
_RECURRENT = ("GRU", "LSTM", "RNN")
_RANKS = {
    **{op: {0: 3, 4: 1, 5: 3, 6: 3} for op in _RECURRENT},
    **{op: {0: 4} for op in ("DepthToSpace", "SpaceToDepth")},
}
"""The rank that each of these inputs must have."""
_WITH_ONE_AXIS = ("ArgMax", "ArgMin", "Concat", "Gather", "GatherElements", "LogSoftmax", "Softmax", "Split", "TopK")


def learn_bounds(node: Node) -> None:
    """Records the bounds that a standard node proves. The node must be one that runs in every run."""
    if node.op == "Pad":
        for dim in shape_of(node.output) or ():
            learn_at_least(dim, 0)
    elif node.op == "Conv":
        for dim in (shape_of(node.output) or ())[2:]:
            learn_at_least(dim, 1 if not node.attrs.get("auto_pad", "").startswith("SAME") else 0)
    elif node.op == "Reshape":
        for dim in (*divisors(node), *_sizes_past_input_rank(node)):
            learn_at_least(dim, 1)
    elif node.op == "Squeeze":
        shape = shape_of(node.inputs[0]) or ()
        for axis in ints_operand(node, "axes") or ():
            learn_at_least(shape[axis] if -len(shape) <= axis < len(shape) else 1, 1)


def divisors(reshape: Node) -> list[Dim]:
    """Returns a Reshape's output dims other than the -1. The -1 is found by dividing by them, so they are not 0."""
    target, shape = dims_operand(reshape, "shape"), shape_of(reshape.output)
    if target is None or shape is None or -1 not in target:
        return []
    return [dim for dim, entry in zip(shape, target, strict=False) if entry != -1]


def _sizes_past_input_rank(reshape: Node) -> list[Dim]:
    """Returns the target sizes past the input's rank. They are not 0, because a 0 would have no dim to copy."""
    target, source = dims_operand(reshape, "shape"), shape_of(reshape.inputs[0])
    if target is None or source is None or reshape.attrs.get("allowzero"):
        return []
    return [entry for entry in target[len(source) :] if at_least(entry, 0)]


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
