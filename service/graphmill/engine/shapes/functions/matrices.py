"""Shape functions of matrix products and attention."""

from graphmill.engine.ir import Model, Node
from graphmill.engine.shapes.dims import floor_divide
from graphmill.engine.shapes.dispatch import infers
from graphmill.engine.shapes.facts import Fact, broadcast_shapes, dtype_of, shape_of


def product_dtype(node: Node) -> str | None:
    """Returns the output dtype of a matrix product or a convolution."""
    return "int32" if node.op.endswith("Integer") else dtype_of(node.inputs[0]) or dtype_of(node.input(1))


@infers("MatMul", "MatMulInteger")
def _matmul(node: Node, model: Model) -> Fact:
    left, right = shape_of(node.inputs[0]), shape_of(node.inputs[1])
    if not left or not right:
        return Fact(product_dtype(node))
    batch = broadcast_shapes([left[:-2], right[:-2]]) or ()
    return Fact(product_dtype(node), batch + left[-2:-1] + (right[-1:] if len(right) > 1 else ()))


@infers("Gemm")
def _gemm(node: Node, model: Model) -> Fact | None:
    left, right = shape_of(node.inputs[0]), shape_of(node.inputs[1])
    if left is None or right is None or not len(left) == len(right) == 2:
        return None
    rows, columns = left[1 if node.attrs.get("transA") else 0], right[0 if node.attrs.get("transB") else 1]
    return Fact(product_dtype(node), (rows, columns))


@infers("Attention")
def _attention(node: Node, model: Model) -> Fact | None:
    query, values = shape_of(node.inputs[0]), shape_of(node.inputs[2])
    if query is None or values is None or len(node.outputs) > 1:
        return None
    size = values[-1]
    if len(query) == 3:  # the last axis holds all heads
        size = floor_divide(size, node.attrs["kv_num_heads"]) * node.attrs["q_num_heads"]
    return Fact(dtype_of(node.inputs[0]), (*query[:-1], size))
