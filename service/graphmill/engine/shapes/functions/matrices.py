"""Shape functions of the ops that sum over axes: matrix products, attention and reductions."""

from graphmill.engine.ir import Model, Node
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import MICROSOFT, Trait, ops_with
from graphmill.engine.shapes.dims import Dim, broadcast, floor_divide, product
from graphmill.engine.shapes.facts import Fact, Shape, broadcast_shapes, dtype_of, fact_of, own_shape, shape_of
from graphmill.engine.shapes.functions import infers
from graphmill.engine.shapes.operands import einsum_labels, reduced_axes


def product_dtype(node: Node) -> str | None:
    """Returns the output dtype of a matrix product or a convolution."""
    return "int32" if node.op.endswith("Integer") else dtype_of(node.inputs[0]) or dtype_of(node.input(1))


@infers("MatMul", "MatMulInteger")
def _matmul(node: Node, model: Model) -> Fact:
    return Fact(product_dtype(node), matmul_shape(shape_of(node.inputs[0]), shape_of(node.inputs[1])))


def matmul_shape(left: Shape | None, right: Shape | None) -> Shape | None:
    """Returns the shape of a batched matrix product, or None if a rank is unknown."""
    if not left or not right:
        return None
    batch = broadcast_shapes([left[:-2], right[:-2]]) or ()
    return batch + left[-2:-1] + (right[-1:] if len(right) > 1 else ())


@infers("Gemm")
@infers("FusedGemm", domain=MICROSOFT)
def _gemm(node: Node, model: Model) -> Fact | None:
    shape = gemm_shape(node, shape_of(node.inputs[0]), shape_of(node.inputs[1]))
    return None if shape is None else Fact(product_dtype(node), shape)


def gemm_shape(node: Node, left: Shape | None, right: Shape | None) -> Shape | None:
    """Returns the shape of a product of two matrices that the node's attributes may transpose, if it is known."""
    if left is None or right is None or not len(left) == len(right) == 2:
        return None
    return left[1 if node.attrs.get("transA") else 0], right[0 if node.attrs.get("transB") else 1]


@infers("Einsum")
def _einsum(node: Node, model: Model) -> Fact | None:
    shapes = [shape for value in node.inputs if (shape := shape_of(value)) is not None]
    labels = einsum_labels(node.attrs["equation"], list(map(len, shapes)))
    if labels is None:
        return None
    sizes: dict[str, Dim] = {}
    for names, shape in zip(labels[0], shapes, strict=True):
        for name, dim in zip(names, shape, strict=True):
            sizes[name] = broadcast(sizes.get(name, 1), dim)
    return Fact(dtype_of(node.inputs[0]), tuple(sizes[name] for name in labels[1]))


@infers("Attention")
def _attention(node: Node, model: Model) -> list[Fact] | None:
    query, keys, values = map(shape_of, node.inputs[:3])
    if query is None or values is None:
        return None
    size, heads = values[-1], query[1]
    if len(query) == 3:  # the last axis holds all heads
        heads = node.attrs["q_num_heads"]
        size = floor_divide(size, node.attrs["kv_num_heads"]) * node.attrs["q_num_heads"]
    present_keys, present_values = _cache_shape(node, keys, 4), _cache_shape(node, values, 5)
    scores = present_keys and (query[0], heads, query[-2], present_keys[2])
    shapes = ((*query[:-1], size), present_keys, present_values, scores)
    dtypes = [dtype_of(node.inputs[port]) for port in (0, 0, 2, 0)]
    return list(map(Fact, dtypes, shapes))[: len(node.outputs)]


def _cache_shape(attention: Node, new: Shape | None, past_port: int) -> Shape | None:
    """Returns the shape of the keys or values of an Attention, once the new ones are joined to the past ones."""
    if new is not None and len(new) == 3:
        heads = attention.attrs["kv_num_heads"]
        new = (new[0], heads, new[1], floor_divide(new[2], heads))
    if new is None or attention.input(past_port) is ABSENT:
        return new
    past = shape_of(attention.inputs[past_port])
    return None if past is None else (*new[:2], past[2] + new[2], new[3])


@infers(*ops_with(Trait.REDUCTION))
def _reduce(node: Node, model: Model) -> Fact:
    source, axes, keep = fact_of(node.inputs[0]), reduced_axes(node), node.attrs.get("keepdims", 1)
    if source.shape is None or axes is None:
        return Fact(source.dtype, own_shape(node.output, len(source.shape)) if keep and source.shape else None)
    shape = tuple(1 if axis in axes else dim for axis, dim in enumerate(source.shape) if keep or axis not in axes)
    if (
        node.op == "ReduceProd"
        and source.dtype == "int64"
        and source.entries
        and product(shape) == 1
        and source.ints is None
    ):
        return Fact(source.dtype, shape, (product(source.entries),))
    return Fact(source.dtype, shape)
