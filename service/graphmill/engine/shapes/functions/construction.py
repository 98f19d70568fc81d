"""Shape functions of the ops that read a shape, or build a tensor by filling, repeating, joining or padding."""

from math import prod

import numpy as np

from graphmill.engine.ir import Model, Node, Tensor
from graphmill.engine.shapes.dims import count_steps, product
from graphmill.engine.shapes.facts import (
    Fact,
    broadcast_shapes,
    fact_of,
    first_dtype,
    grid_fact,
    is_trackable,
    own_dim,
    own_shape,
    shape_of,
    unknown_dims_fact,
    vector_fact,
)
from graphmill.engine.shapes.functions import infers
from graphmill.engine.shapes.operands import axis_of, pad_amounts


@infers("Shape")
def _shape(node: Node, model: Model) -> Fact:
    shape = shape_of(node.inputs[0])
    if shape is None:
        return Fact("int64", own_shape(node.output, 1))
    taken = shape[node.attrs.get("start", 0) : node.attrs.get("end")]
    return Fact("int64", (len(taken),), taken)


@infers("Size")
def _size(node: Node, model: Model) -> Fact:
    shape = shape_of(node.inputs[0])
    return Fact("int64", (), None if shape is None else (product(shape),))


@infers("ConstantOfShape")
def _constant_of_shape(node: Node, model: Model) -> Fact:
    fill: Tensor | None = node.attrs.get("value")
    dtype = "float32" if fill is None else fill.dtype
    result = Fact(dtype, fact_of(node.inputs[0]).entries)
    if fill is None or not is_trackable(dtype, sizes := result.static_shape):
        return result
    return Fact(dtype, sizes, (int(fill.numpy().item()),) * prod(sizes or ()))


@infers("Range")
def _range(node: Node, model: Model) -> Fact:
    start, limit, delta = (fact_of(value).entries for value in node.inputs)
    dtype = first_dtype(map(fact_of, node.inputs))
    if not start or not limit or not delta or not isinstance(step := delta[0], int) or step == 0:
        return Fact(dtype, own_shape(node.output, 1))
    length = count_steps(limit[0] - start[0] if step > 0 else start[0] - limit[0], abs(step))
    if isinstance(length, int) and is_trackable(dtype, (length,)):
        return Fact(dtype, (length,), tuple(start[0] + step * index for index in range(length)))
    return Fact(dtype, (length,))


@infers("Expand")
def _expand(node: Node, model: Model) -> Fact:
    source, target = fact_of(node.inputs[0]), fact_of(node.inputs[1]).entries
    result, grid = Fact(source.dtype, broadcast_shapes([source.shape, target])), source.grid()
    if grid is None or not is_trackable(source.dtype, sizes := result.static_shape):
        return result
    return grid_fact(source.dtype, np.broadcast_to(grid, sizes or ()))


@infers("Tile")
def _tile(node: Node, model: Model) -> Fact:
    source, repeats = fact_of(node.inputs[0]), fact_of(node.inputs[1]).entries
    if source.shape is None or repeats is None or model.opset < 6:
        return unknown_dims_fact(node)
    return Fact(source.dtype, tuple(dim * times for dim, times in zip(source.shape, repeats, strict=True)))


@infers("Concat")
def _concat(node: Node, model: Model) -> Fact:
    facts = list(map(fact_of, node.inputs))
    dtype = first_dtype(facts)
    shapes = [fact.shape for fact in facts if fact.shape is not None]
    if not shapes or (axis := axis_of(node, len(shapes[0]), default=1)) is None:
        return Fact(dtype)
    if len(shapes) == len(facts) and all(fact.entries is not None for fact in facts):
        if set(map(len, shapes)) == {1}:  # this is how models build a shape, and it needs no array
            return vector_fact(dtype, [entry for fact in facts for entry in fact.entries or ()])
        grids = [grid for fact in facts if (grid := fact.grid()) is not None]
        if len(grids) == len(facts):
            return grid_fact(dtype, np.concatenate(grids, axis))
    columns = list(zip(*shapes, strict=True))
    shape = [next((dim for dim in column if isinstance(dim, int)), column[0]) for column in columns]
    shape[axis] = sum(columns[axis]) if len(shapes) == len(facts) else own_dim(node.output, axis)
    return Fact(dtype, tuple(shape))


@infers("Pad")
def _pad(node: Node, model: Model) -> Fact:
    source, amounts = fact_of(node.inputs[0]), pad_amounts(node)
    if source.shape is None or amounts is None:
        return unknown_dims_fact(node)
    return Fact(source.dtype, tuple(dim + pair[0] + pair[1] for dim, pair in zip(source.shape, amounts, strict=True)))
