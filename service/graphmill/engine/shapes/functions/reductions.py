"""The shape function of the Reduce ops."""

from graphmill.engine.ir import Model, Node
from graphmill.engine.ops import Trait, ops_with
from graphmill.engine.shapes.dims import product
from graphmill.engine.shapes.dispatch import infers
from graphmill.engine.shapes.facts import Fact, fact_of, own_shape
from graphmill.engine.shapes.operands import reduced_axes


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
