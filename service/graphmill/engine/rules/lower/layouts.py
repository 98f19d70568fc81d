"""Lowers the ops that reshape, repeat, split or reorder a tensor."""

from itertools import accumulate, pairwise

import numpy as np

from graphmill.engine.rules.lower.permuting import permute
from graphmill.engine.rules.lower.terms import Site, Term, concat, fixed, formula, known, require
from graphmill.engine.rules.simplify.views import unit_axes_added
from graphmill.engine.shapes.dims import floor_divide, product
from graphmill.engine.shapes.facts import fact_of
from graphmill.engine.shapes.operands import moves_only_unit_axes, pad_amounts

_MAX_CONCATENATED = 8


@formula("Squeeze", "Unsqueeze", "Flatten", "Identity", "Expand", "Transpose")
def lower_view_to_reshape(site: Site, x: Term, *_: Term | None) -> Term:
    """Replaces an op that keeps the elements in their order with Reshape."""
    shape = site.output.shape
    require(site.op != "Transpose" or moves_only_unit_axes(site.node))
    require(site.op != "Expand" or product(shape) == product(x.shape))
    return x.op("Reshape", shape=[0] * x.rank) if site.op == "Identity" else x.reshape(shape)


@formula("Reshape", "Flatten")
def lower_reshape_to_squeeze(site: Site, x: Term, *_: Term | None) -> Term:
    """Replaces a reshape that only adds or removes axes of length 1 with Unsqueeze or Squeeze."""
    short, long = sorted((x.shape, site.output.shape), key=len)
    axes = known(unit_axes_added(short, long))
    return x.op("Unsqueeze" if x.rank == len(short) else "Squeeze", axes=axes) if axes else x


@formula("Reshape")
def lower_reshape_to_flatten(site: Site, x: Term, *_: Term | None) -> Term:
    """Replaces a Reshape into a matrix with Flatten."""
    splits = [(product(x.shape[:axis]), product(x.shape[axis:])) for axis in range(x.rank + 1)]
    require(site.output.shape in splits)
    return x.op("Flatten", axis=splits.index((site.output.shape[0], site.output.shape[1])))


@formula("Identity")
def lower_identity_to_mul(site: Site, x: Term) -> Term:
    """Replaces Identity with a product with 1."""
    require(x.is_float or x.dtype in ("int32", "int64"))
    return x.op("Mul", 1)


@formula("CastLike")
def lower_cast_like(site: Site, x: Term, like: Term) -> Term:
    """Replaces CastLike with Cast."""
    require(not site.node.attrs)
    return x.cast(like.dtype)


def _expansion(site: Site, x: Term) -> list[int]:
    """Returns how often an Expand repeats each axis of its output."""
    shape = site.output.shape
    dims = (1,) * (len(shape) - x.rank) + x.shape
    require(all(old in (1, new) for old, new in zip(dims, shape, strict=True)))
    return [1 if old == new else fixed(new) for old, new in zip(dims, shape, strict=True)]


@formula("Expand")
def lower_expand_to_mul(site: Site, x: Term, _: Term) -> Term:
    """Replaces Expand with a product with ones."""
    repeats = _expansion(site, x)
    require((x.is_float or x.dtype in ("int32", "int64")) and site.rewrite.can_afford(8 * fixed(product(repeats))))
    return x * np.ones(repeats)


@formula("Expand")
def lower_expand_to_tile(site: Site, x: Term, _: Term) -> Term:
    """Replaces Expand with Tile."""
    repeats = _expansion(site, x)
    return x.unsqueeze(*range(len(repeats) - x.rank)).op("Tile", site.constant(repeats, "int64"))


@formula("Tile")
def lower_tile_to_concat(site: Site, x: Term, repeats: Term) -> Term:
    """Replaces Tile with Concats. Many copies are made by doubling."""
    for axis, count in enumerate(known(fact_of(repeats.value).ints)):
        require(count > 0)
        rest = []
        while count > _MAX_CONCATENATED:
            rest += [x] * (count % 2)
            x, count = concat([x, x], axis), count // 2
        x = concat([x] * count + rest, axis)
    return x


@formula("Tile")
def lower_tile_to_gather(site: Site, x: Term, repeats: Term) -> Term:
    """Replaces Tile with a Gather for each repeated axis."""
    for axis, count in enumerate(known(fact_of(repeats.value).ints)):
        if count != 1:
            require(site.rewrite.can_afford(4 * count * fixed(x.shape[axis])))
            x = x.take(np.tile(np.arange(fixed(x.shape[axis])), count), axis)
    return x


@formula("Tile")
def lower_tile_to_expand(site: Site, x: Term, repeats: Term) -> Term:
    """Replaces Tile with an Expand of a new axis before each repeated one."""
    for axis, count in enumerate(known(fact_of(repeats.value).entries)):
        if count != 1:
            shape = [*x.shape[:axis], count * x.shape[axis], *x.shape[axis + 1 :]]
            blocks = x.reshape([product(x.shape[:axis]), 1, product(x.shape[axis:])])
            x = blocks.op("Expand", site.sizes([1, count, 1])).reshape(shape)
    return x


@formula("Split")
def lower_split(site: Site, x: Term, *_: Term | None) -> list[Term]:
    """Replaces Split with a Slice for each part."""
    axis = site["axis"]
    sizes = [fixed(Term(site, part).shape[axis]) for part in site.node.outputs]
    return [x.slice(axis, start, end) for start, end in pairwise(accumulate(sizes, initial=0))]


@formula("Split")
def lower_dynamic_split(site: Site, x: Term, sizes: Term | None = None) -> list[Term]:
    """Replaces a Split whose sizes are computed with Slices whose bounds are computed."""
    axis, count = site["axis"], len(site.node.outputs)
    require(site.rewrite.opset >= 10 and "split" not in site.node.attrs)
    if sizes is None:  # a Slice stops at the end of the axis, so the last part may be shorter
        parts = [(site.sizes([x.shape[axis]]) + (count - 1)) / count] * count
    else:
        parts = [sizes.slice(0, index, index + 1) for index in range(count)]
    bounds = [parts[0].term([0]), *accumulate(parts)]
    return [x.op("Slice", start, end, axes=[axis]) for start, end in pairwise(bounds)]


@formula("Pad")
def lower_pad_to_concat(
    site: Site, x: Term, pads: Term | None = None, fill: Term | None = None, *_: Term | None
) -> Term:
    """Replaces a Pad with a constant with Concats."""
    require(site["mode"] == "constant" and x.dtype != "string")
    fill = fill or x.term(site.node.attrs.get("value", 0))
    for axis, amounts in enumerate(known(pad_amounts(site.node))):
        require(min(map(fixed, amounts)) >= 0)
        shapes = [(*x.shape[:axis], amount, *x.shape[axis + 1 :]) for amount in amounts]
        before, after = ([fill.op("Expand", site.sizes(shape))] if shape[axis] else [] for shape in shapes)
        x = concat([*before, x, *after], axis)
    return x


@formula("Pad")
def lower_pad_to_gather(site: Site, x: Term, *_: Term | None) -> Term:
    """Replaces a Pad that reflects, wraps or repeats the edge with a Gather for each padded axis."""
    require(site["mode"] != "constant")
    for axis, amounts in enumerate(known(pad_amounts(site.node))):
        if amounts != (0, 0):
            size, before, after = map(fixed, (x.shape[axis], *amounts))
            require(size and min(before, after) >= 0 and site.rewrite.can_afford(4 * (size + before + after)))
            x = x.take(np.pad(np.arange(size), (before, after), site["mode"]), axis)
    return x


@formula("DepthToSpace")
def lower_depth_to_space(site: Site, x: Term) -> Term:
    """Replaces DepthToSpace with Reshapes and Transposes."""
    (batch, channels, height, width), block = x.shape, site["blocksize"]
    depth = floor_divide(channels, block * block)
    shape = [batch, depth, height * block, width * block]
    if site["mode"] == "CRD":
        return permute(x, [batch, depth, block, block, height, width], [0, 1, 4, 2, 5, 3], shape)
    return permute(x, [batch, block, block, depth, height, width], [0, 3, 4, 1, 5, 2], shape)


@formula("SpaceToDepth")
def lower_space_to_depth(site: Site, x: Term) -> Term:
    """Replaces SpaceToDepth with Reshapes and Transposes."""
    (batch, channels, height, width), block = x.shape, site["blocksize"]
    rows, columns = fixed(height) // block, fixed(width) // block
    perm = [0, 1, 3, 5, 2, 4] if site["mode"] == "CRD" else [0, 3, 5, 1, 2, 4]
    return permute(x, [batch, channels, rows, block, columns, block], perm, [batch, channels * block**2, rows, columns])
