"""Lowers tensors above the target's rank.

A node with such an output cannot fit on its own. So the node that leads back to a lower rank rebuilds all the nodes
before it. In place of each high tensor it uses a stand-in: a tensor of lower rank with the same elements in the same
order.
"""

from collections.abc import Callable, Sequence
from itertools import groupby

from graphmill.engine.ir import Node, Value
from graphmill.engine.ops import Trait, sorted_ops_with
from graphmill.engine.rules.lower.permuting import around, permute, repeat
from graphmill.engine.rules.lower.terms import Site, Term, concat, fixed, formula, known, require
from graphmill.engine.rules.regions import region_before
from graphmill.engine.shapes.dims import Dim, product
from graphmill.engine.shapes.facts import Shape, fact_of, shape_of
from graphmill.engine.shapes.operands import normalize_axes, pad_amounts, reduced_axes, slice_windows

_VIEWS = sorted_ops_with(Trait.VIEW, Trait.IDENTITY)
_REDUCTIONS = sorted_ops_with(Trait.REDUCTION)


class _Step:
    """One node to rebuild, with the stand-ins of its inputs."""

    def __init__(self, site: Site, node: Node, stand_ins: dict[Value, Term]) -> None:
        self.node, self.attributes = node, Site(node, site.rewrite)
        self.inputs = [stand_ins.get(value) or Term(site, value) for value in node.inputs]
        self.x, self.dims, self.limit = self.inputs[0], self.shape(0), site.max_rank

    def shape(self, port: int) -> Shape:
        """Returns the shape that an input has in the original graph."""
        return known(shape_of(self.node.inputs[port]))

    @property
    def result_shape(self) -> Shape:
        return known(shape_of(self.node.output))

    def along_axis(self, port: int = 0) -> Term:
        """Returns an input in three axes, of which the middle one is the node's `axis`."""
        axis = self.attributes["axis"]
        return around(self.inputs[port], self.shape(port), axis, axis + 1)


@formula(*_VIEWS, *_REDUCTIONS, "Gather", any_rank=True)
def lower_rank(site: Site, *_: Term | None) -> Term:
    """Rebuilds the tensors above the target's rank before a node, by merging axes or in several steps."""
    require(any(map(site.is_too_high, site.node.inputs)) and not site.is_too_high(site.node.output))
    stand_ins: dict[Value, Term] = {}
    region = [node for value in site.node.inputs for node in region_before(value, site.is_too_high)]
    for node in dict.fromkeys([*region, site.node]):
        require(node.domain == "")
        results = known(_REBUILDERS.get(node.op))(_Step(site, node, stand_ins))
        stand_ins.update(zip(node.outputs, [results] if isinstance(results, Term) else results, strict=False))
        require(all(value in stand_ins or not value.uses for value in node.outputs))
    return stand_ins[site.node.output].reshape(site.output.shape)


def _unary(step: _Step) -> Term:
    x = step.x if step.x.rank <= step.limit else step.x.reshape([product(step.dims)])
    return x.op(step.node, *step.inputs[1:])


def _merge_broadcast(
    operands: Sequence[Term], shapes: Sequence[Shape], tails: Sequence[Shape], limit: int
) -> list[Term]:
    """Reshapes operands so that they broadcast in at most `limit` axes. Each keeps its tail of further axes."""
    rank = max(map(len, shapes))
    operands, padded = list(operands), [(1,) * (rank - len(shape)) + shape for shape in shapes]
    columns = [{*column} - {1} for column in zip(*padded, strict=True)]
    require(all(len(column) <= 1 for column in columns))
    full = tuple(column.pop() if column else 1 for column in columns)

    def groups() -> list[list[int]]:
        """Returns the runs of axes along which the same operands are repeated."""
        axes = [axis for axis in range(rank) if full[axis] != 1]
        return [list(run) for _, run in groupby(axes, lambda axis: [shape[axis] == 1 for shape in padded])]

    for index, tail in enumerate(tails):
        if len(groups()) > limit:
            operands[index], padded[index] = repeat(operands[index], padded[index] + tail, full + tail), full
    return [
        operand.reshape([*(product(shape[axis] for axis in run) for run in groups()), *tail])
        for operand, shape, tail in zip(operands, padded, tails, strict=True)
    ]


def _broadcasting(step: _Step) -> Term:
    shapes = [step.shape(port) for port in range(len(step.inputs))]
    first, *others = _merge_broadcast(step.inputs, shapes, [()] * len(shapes), step.limit)
    return first.op(step.node, *others)


def _matmul(step: _Step) -> Term:
    (a, b), left, right = step.inputs, step.dims, step.shape(1)
    left, right = (1, *left) if len(left) == 1 else left, (*right, 1) if len(right) == 1 else right
    if len(right) == 2:
        return a.reshape([product(left[:-1]), left[-1]]) @ b.reshape(right)
    a, b = _merge_broadcast([a, b], [left[:-2], right[:-2]], [left[-2:], right[-2:]], step.limit - 2)
    return a @ b


def _gather(step: _Step) -> Term:
    indices = step.inputs[1]
    return step.along_axis().take(indices if indices.rank <= 1 else indices.reshape([product(step.shape(1))]), 1)


def _softmax(step: _Step) -> Term:
    axis = step.attributes["axis"]
    if step.x.site.rewrite.opset >= 13 and axis < len(step.dims) - 1:
        return step.along_axis().op(step.node, axis=1)
    return _as_matrix(step, axis).op(step.node, axis=1)


def _as_matrix(step: _Step, axis: int) -> Term:
    return step.x.reshape([product(step.dims[:axis]), product(step.dims[axis:])])


def _last_axes_norm(step: _Step) -> Term:
    axis = step.attributes["axis"]
    tail = step.dims[axis:]
    require(all(len(step.shape(port)) <= len(tail) for port in range(1, len(step.inputs))))
    return step.x.reshape([product(step.dims[:axis]), *tail]).op(step.node, *step.inputs[1:], axis=-len(tail))


def _channel_norm(step: _Step) -> Term:
    return around(step.x, step.dims, 1, 2).op(step.node, *step.inputs[1:])


def _cumsum(step: _Step) -> Term:
    (axis,) = known(normalize_axes(fact_of(step.node.inputs[1]).ints, len(step.dims)))
    return around(step.x, step.dims, axis, axis + 1).op(step.node, step.inputs[1].term(1))


def _split(step: _Step) -> list[Term]:
    return step.along_axis().ops(step.node, *step.inputs[1:], outputs=len(step.node.outputs), axis=1)


def _axis_by_axis(step: _Step, changes: dict[int, Callable[[Term], Term]]) -> Term:
    """Applies each change to its axis, which it is given as the middle one of three."""
    x, dims = step.x, list[Dim](step.dims)
    for axis, change in changes.items():
        x, dims[axis] = change(around(x, dims, axis, axis + 1)), step.result_shape[axis]
    return x


def _slice(step: _Step) -> Term:
    def sliced(start: Dim, end: Dim, stride: int) -> Callable[[Term], Term]:
        return lambda x: x.slice(1, fixed(start), fixed(end), stride)

    return _axis_by_axis(step, {w.axis: sliced(w.start, w.end, w.step) for w in known(slice_windows(step.node))})


def _pad(step: _Step) -> Term:
    def padded(before: Dim, after: Dim) -> Callable[[Term], Term]:
        return lambda x: x.op(step.node, *step.inputs[1:3], pads=[0, fixed(before), 0, 0, fixed(after), 0])

    amounts = enumerate(known(pad_amounts(step.node)))
    return _axis_by_axis(step, {axis: padded(*pair) for axis, pair in amounts if pair != (0, 0)})


def _tile(step: _Step) -> Term:
    def tiled(count: int) -> Callable[[Term], Term]:
        return lambda x: x.op("Tile", step.inputs[1].term([1, count, 1]))

    counts = enumerate(known(fact_of(step.node.inputs[1]).ints))
    return _axis_by_axis(step, {axis: tiled(count) for axis, count in counts if count != 1})


def _reduction(step: _Step) -> Term:
    axes = sorted(known(reduced_axes(step.node)))
    require(axes)
    if axes[-1] - axes[0] < len(axes):
        return around(step.x, step.dims, axes[0], axes[-1] + 1).reduce(step.node.op, [1])
    others = [axis for axis in range(len(step.dims)) if axis not in axes]
    sizes = [product(step.dims[axis] for axis in group) for group in (others, axes)]
    return permute(step.x, step.dims, others + axes, sizes).reduce(step.node.op, [1])


_REBUILDERS: dict[str, Callable[[_Step], Term | list[Term]]] = {
    **dict.fromkeys(_VIEWS, lambda step: step.x),
    **dict.fromkeys(sorted_ops_with(Trait.UNARY), _unary),
    **dict.fromkeys((*sorted_ops_with(Trait.BROADCASTING), "PRelu"), _broadcasting),
    **dict.fromkeys(_REDUCTIONS, _reduction),
    **dict.fromkeys(sorted_ops_with(Trait.SOFTMAX_LIKE), _softmax),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _last_axes_norm),
    **dict.fromkeys(("BatchNormalization", "InstanceNormalization"), _channel_norm),
    "Concat": lambda step: concat([step.along_axis(port) for port in range(len(step.inputs))], 1),
    "CumSum": _cumsum,
    "Expand": lambda step: repeat(step.x, step.dims, step.result_shape),
    "Gather": _gather,
    "MatMul": _matmul,
    "Pad": _pad,
    "Slice": _slice,
    "Split": _split,
    "Tile": _tile,
    "Transpose": lambda step: permute(step.x, step.dims, known(step.attributes["perm"])),
}
