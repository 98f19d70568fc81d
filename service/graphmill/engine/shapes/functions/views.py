"""Shape functions of the ops that keep all elements and only rearrange the axes."""

from collections.abc import Sequence

from graphmill.engine.ir import Model, Node
from graphmill.engine.shapes import dims
from graphmill.engine.shapes.dims import Dim, at_least, product
from graphmill.engine.shapes.facts import Fact, Shape, fact_of, grid_fact, own_dim, own_shape, shape_of
from graphmill.engine.shapes.functions import infers
from graphmill.engine.shapes.operands import dims_operand, has_operand, ints_operand, normalize_axes, permutation


def _view(node: Node, shape: Sequence[Dim] | None) -> Fact:
    """Returns the fact of an output that has the elements of the first input in another shape."""
    source = fact_of(node.inputs[0])
    if shape is None:
        return Fact(source.dtype)
    same_count = source.entries is not None and product(shape) == len(source.entries)
    return Fact(source.dtype, tuple(shape), source.entries if same_count else None)


@infers("Reshape")
def _reshape(node: Node, model: Model) -> Fact:
    source, target = shape_of(node.inputs[0]), dims_operand(node, "shape")
    if target is None:
        return _view(node, None)
    literal = bool(node.attrs.get("allowzero"))
    sizes = [_reshaped_dim(source, target, axis, literal) for axis in range(len(target))]
    known = [size for size in sizes if size is not None]
    missing = None
    divisible = -1 in target or all(at_least(size, 1) for size in known)
    if source is not None and len(known) == len(sizes) - 1 and divisible:
        missing = _quotient(product(source), product(known))
    filled = [missing if size is None else size for size in sizes]
    return _view(node, [own_dim(node.output, axis) if size is None else size for axis, size in enumerate(filled)])


def _reshaped_dim(source: Shape | None, target: list[Dim], axis: int, literal: bool) -> Dim | None:
    """Returns one output dim of a Reshape, or None if it is -1 or unknown. `literal` is the `allowzero` flag."""
    entry = target[axis]
    copied = source[axis] if source is not None and axis < len(source) else None
    if entry == 0 and not literal:
        return copied
    if entry == copied or at_least(entry, 0 if literal or (source is not None and copied is None) else 1):
        return entry
    if (
        at_least(entry, 0)
        and copied is not None
        and (dims.exact_quotient(copied, entry) or _is_multiple(entry, copied))
    ):
        return entry  # the entry is 0 only if the dim that it would copy is 0 too
    return None  # the entry may be 0 at run time, and would then copy a dim that is not 0


def _is_multiple(dim: Dim, of: Dim) -> bool:
    factor = dims.exact_quotient(dim, of)
    return factor is not None and at_least(factor, 1)


def _quotient(total: Dim, divisor: Dim) -> Dim | None:
    exact = dims.exact_quotient(total, divisor)
    if exact is None and isinstance(divisor, int) and divisor > 0 and not isinstance(total, int):
        return dims.floor_divide(total, divisor)
    return exact


@infers("Flatten")
def _flatten(node: Node, model: Model) -> Fact:
    shape, axis = shape_of(node.inputs[0]), node.attrs.get("axis", 1)
    return _view(node, own_shape(node.output, 2) if shape is None else (product(shape[:axis]), product(shape[axis:])))


@infers("Unsqueeze")
def _unsqueeze(node: Node, model: Model) -> Fact:
    shape, given = shape_of(node.inputs[0]), ints_operand(node, "axes")
    if shape is None or given is None or (axes := normalize_axes(given, len(shape) + len(given))) is None:
        return _view(node, None)
    expanded = list(shape)
    for axis in sorted(axes):
        expanded.insert(axis, 1)
    return _view(node, expanded)


@infers("Squeeze")
def _squeeze(node: Node, model: Model) -> Fact:
    shape = shape_of(node.inputs[0])
    if shape is None:
        return _view(node, None)
    if not has_operand(node, "axes"):
        decided = all(isinstance(dim, int) or at_least(dim, 2) for dim in shape)
        return _view(node, [dim for dim in shape if dim != 1] if decided else None)
    axes = normalize_axes(ints_operand(node, "axes"), len(shape))
    # Runtimes disagree on whether an empty list means no axes or all.
    return _view(node, [dim for axis, dim in enumerate(shape) if axis not in axes] if axes else None)


@infers("Transpose")
def _transpose(node: Node, model: Model) -> Fact:
    source, perm = fact_of(node.inputs[0]), permutation(node)
    if perm is None or source.shape is None:
        return Fact(source.dtype, None if perm is None else own_shape(node.output, len(perm)))
    if (grid := source.grid()) is not None:
        return grid_fact(source.dtype, grid.transpose(perm))
    return Fact(source.dtype, tuple([source.shape[axis] for axis in perm]))
