"""Fuses rotary position embeddings into the RotaryEmbedding op of opset 23, or into ONNX Runtime's own."""

from typing import NamedTuple

from graphmill.engine.ir import Model, Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.patterns import Pattern, op, variables
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.fuse.attention import HEADS_FIRST, holds_heads_of, split_into_heads
from graphmill.engine.rules.fuse.rotary_tables import holds_angles_twice
from graphmill.engine.rules.simplify.transposes import transposed
from graphmill.engine.shapes import rank_of, shape_of
from graphmill.engine.shapes.dims import Dim
from graphmill.engine.shapes.operands import attribute_of

_DTYPES = ("float32",)
_STANDARD_OP, _CONTRIB_OP = "RotaryEmbedding", "com.microsoft.RotaryEmbedding"

x, first, second, cos, sin, flat = variables("x first second cos sin flat")


def _column(features: Pattern) -> Pattern:
    return op("Unsqueeze", "Reshape")(features, ...).where(lambda value: (shape_of(value) or ())[4:] == (1,))


_swapped_halves = op.Concat(-second, first, axis=3)
_swapped_neighbours = op.Reshape(op.Concat(_column(-second) | -_column(second), _column(first), axis=4), ...)


class _Features(NamedTuple):
    """A part of the last axis of a tensor of heads."""

    source: Value
    indices: range


@rule(x * cos + (_swapped_halves | _swapped_neighbours).named("swapped") * sin, min_opset=15, dtypes=_DTYPES)
def fuse_rotary_embedding(
    rewrite: Rewriter, node: Node, x: Value, first: Value, second: Value, swapped: Value, cos: Value, sin: Value
) -> bool:
    """Replaces `x * cos + rotate(x) * sin` with RotaryEmbedding, if the tables hold each angle twice."""
    model, interleaved = rewrite.model, swapped.produced_by("Reshape") is not None
    if (whole := _features(x, model)) is None or shape_of(swapped) != shape_of(x):
        return False
    size = len(whole.indices)
    halves = (slice(0, size, 2), slice(1, size, 2)) if interleaved else (slice(0, size // 2), slice(size // 2, size))
    parts = [_Features(whole.source, whole.indices[half]) for half in halves]
    if size % 2 or [_features(first, model), _features(second, model)] != parts:
        return False
    for table in (cos, sin):
        if (shape_of(table) or ())[-1:] != (size,) or not holds_angles_twice(table, model, interleaved=interleaved):
            return False
    bounds = [rewrite.ints([number]) for number in (0, halves[0].stop, -1, halves[0].step or 1)]
    tables = [rewrite.op("Slice", table, *bounds) for table in (cos, sin)]
    return _fuse(rewrite, node, x, tables, interleaved=interleaved)


@rule(op.Concat(first * cos - second * sin, second * cos + first * sin, axis=3), min_opset=15, dtypes=_DTYPES)
def fuse_rotary_embedding_of_halves(
    rewrite: Rewriter, node: Node, first: Value, second: Value, cos: Value, sin: Value
) -> bool:
    """Replaces `concat(a * cos - b * sin, b * cos + a * sin)` with RotaryEmbedding, if a and b are two halves."""
    if (low := _features(first, rewrite.model)) is None:
        return False
    half = len(low.indices)
    if low.indices != range(half) or _features(second, rewrite.model) != (low.source, range(half, 2 * half)):
        return False
    if any((shape_of(table) or ())[-1:] != (half,) for table in (cos, sin)):
        return False
    return _fuse(rewrite, node, low.source, [cos, sin], interleaved=False)


@rule(op.RotaryEmbedding(split_into_heads(flat).named("heads"), ...), min_opset=23)
def rotate_before_head_split(rewrite: Rewriter, node: Node, flat: Value, heads: Value) -> Value | None:
    """Moves a RotaryEmbedding before the split into heads, so that an Attention can take over that split."""
    if not holds_heads_of(heads, flat):
        return None
    steps, value = [], heads
    while value is not flat:
        if value.sole_reader is None or value.producer is None:
            return None
        steps.append(value.producer)
        value = value.producer.inputs[0]
    value = rewrite.like(node, flat, *node.inputs[1:], num_heads=(shape_of(heads) or ())[1])
    for step in reversed(steps):
        value = rewrite.like(step, value, *step.inputs[1:])
    return value


def _op_name(rewrite: Rewriter) -> str | None:
    """Chooses the standard op, or else ONNX Runtime's own if the target names it."""
    if rewrite.opset >= 23 and rewrite.target.has_op(_STANDARD_OP):
        return _STANDARD_OP
    return _CONTRIB_OP if rewrite.target.lists(_CONTRIB_OP) else None


def _features(value: Value, model: Model) -> _Features | None:
    """Follows a value back through the Slices and Splits of its last axis. Returns None if it is no tensor of heads."""
    shape = shape_of(value) or ()
    if len(shape) != 4 or not isinstance(shape[3], int) or not shape[3]:
        return None
    indices = range(shape[3])
    while (cut := _cut(value, model)) is not None:
        value, taken = cut
        indices = taken[indices.start : indices.stop : indices.step]
    return _Features(value, indices)


def _cut(value: Value, model: Model) -> _Features | None:
    """Returns what a value holds of its producer's input, if the producer cuts nothing but the last axis."""
    node = value.produced_by("Slice", "Split")
    if node is None or not isinstance(size := (shape_of(node.inputs[0]) or (None,))[-1], int):
        return None
    if node.op == "Split":
        sizes = [dim for output in node.outputs if isinstance(dim := (shape_of(output) or (None,))[-1], int)]
        if attribute_of(node, "axis", model) != 3 or len(sizes) != len(node.outputs):
            return None
        port = node.outputs.index(value)
        return _Features(node.inputs[0], range(sum(sizes[:port]), sum(sizes[: port + 1])))
    starts, ends, axes = (attribute_of(node, name, model) for name in ("starts", "ends", "axes"))
    steps = attribute_of(node, "steps", model) if node.input(4) is not ABSENT else [1]
    if axes != [3] or not (starts and ends and steps) or steps[0] < 1:
        return None
    return _Features(node.inputs[0], range(size)[starts[0] : ends[0] : steps[0]])


def _fuse(rewrite: Rewriter, last: Node, x: Value, tables: list[Value], *, interleaved: bool) -> bool:
    """Replaces `last`, which rotates the leading features of x by tables that hold each angle once."""
    if (op_name := _op_name(rewrite)) is None:
        return False
    rotated = 2 * (shape_of(tables[0]) or ())[-1]
    last, x = _with_unrotated_features(last, x, rewrite.model)
    shape = shape_of(x) or ()
    shapes = [(1,) * (4 - (rank_of(table) or 0)) + (shape_of(table) or ()) for table in tables]
    head_axis = next((axis for axis in (1, 2) if all(dims[axis] == 1 for dims in shapes)), None)
    if head_axis is None or shape_of(last.output) != shape or not isinstance(shape[head_axis], int):
        return False
    tables = [_for_each_token(rewrite, table, dims, x, head_axis) for table, dims in zip(tables, shapes, strict=True)]
    attrs: dict[str, Dim] = {"interleaved": 1} if interleaved else {}
    if rotated != shape[3]:
        attrs |= {"rotary_embedding_dim": rotated, "num_heads": shape[head_axis]}
    if op_name == _CONTRIB_OP:
        tables = _with_row_numbers(rewrite, *tables)
    order = [0, 1, 2, 3] if head_axis == 1 else HEADS_FIRST
    result = rewrite.op(op_name, transposed(rewrite, x, order), *tables, **attrs)
    rewrite.replace(last, [transposed(rewrite, result, order)])
    return True


def _with_unrotated_features(last: Node, x: Value, model: Model) -> tuple[Node, Value]:
    """Extends a match over the Concat that may put the other features of each head behind the rotated ones."""
    joined, cut = last.output.sole_reader, _cut(x, model)
    if cut is None or joined is None or not joined.is_op("Concat") or attribute_of(joined, "axis", model) != 3:
        return last, x
    count, size = len(cut.indices), (shape_of(cut.source) or ())[-1]
    if joined.inputs[:-1] != [last.output] or cut.indices != range(count) or not isinstance(size, int):
        return last, x
    return (joined, cut.source) if _cut(joined.inputs[1], model) == (cut.source, range(count, size)) else (last, x)


def _for_each_token(rewrite: Rewriter, table: Value, dims: tuple[Dim, ...], x: Value, head_axis: int) -> Value:
    """Gives a table the axes batch, sequence and angle at their full sizes, since the op does not broadcast."""
    if missing := 4 - (rank_of(table) or 0):
        table = rewrite.op("Unsqueeze", table, rewrite.ints(range(missing)))
    table, axes = rewrite.op("Squeeze", table, rewrite.ints([head_axis])), (0, 3 - head_axis)
    if all(dims[axis] == (shape_of(x) or ())[axis] for axis in axes):
        return table
    sizes = [rewrite.op("Shape", x, start=axis, end=axis + 1) for axis in axes]
    return rewrite.op("Expand", table, rewrite.op("Concat", *sizes, rewrite.ints([1]), axis=0))


def _with_row_numbers(rewrite: Rewriter, cos: Value, sin: Value) -> list[Value]:
    """Returns the operands of ONNX Runtime's op, which looks each token up in tables that have one row for it."""
    tokens = rewrite.op("Shape", cos, end=2)
    count = rewrite.op("ReduceProd", tokens, keepdims=0)
    numbers = rewrite.op("Range", rewrite.constant(0, "int64"), count, rewrite.constant(1, "int64"))
    rows = [rewrite.op("Flatten", table, axis=2) for table in (cos, sin)]
    return [rewrite.op("Reshape", numbers, tokens, allowzero=1), *rows]
