"""Lowers tensors above the target's rank.

A node with such an output cannot fit on its own. So the node that leads back to a lower rank rebuilds all the nodes
before it. In place of each high tensor it uses one of lower rank, with the same elements in the same order.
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


class _HighRankNode:
    """One node to rebuild, with its inputs at a lower rank."""

    def __init__(self, site: Site, node: Node, reshaped: dict[Value, Term]) -> None:
        self.node, self.attributes = node, Site(node, site.rewrite)
        self.inputs = [reshaped.get(value) or Term(site, value) for value in node.inputs]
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
    reshaped: dict[Value, Term] = {}
    region = [node for value in site.node.inputs for node in region_before(value, site.is_too_high)]
    for node in dict.fromkeys([*region, site.node]):
        require(node.domain == "")
        results = known(_REBUILDERS.get(node.op))(_HighRankNode(site, node, reshaped))
        reshaped.update(zip(node.outputs, [results] if isinstance(results, Term) else results, strict=False))
        require(all(value in reshaped or not value.uses for value in node.outputs))
    return reshaped[site.node.output].reshape(site.output.shape)


def _unary(high: _HighRankNode) -> Term:
    x = high.x if high.x.rank <= high.limit else high.x.reshape([product(high.dims)])
    return x.op(high.node, *high.inputs[1:])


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


def _broadcasting(high: _HighRankNode) -> Term:
    shapes = [high.shape(port) for port in range(len(high.inputs))]
    first, *others = _merge_broadcast(high.inputs, shapes, [()] * len(shapes), high.limit)
    return first.op(high.node, *others)


def _matmul(high: _HighRankNode) -> Term:
    (a, b), left, right = high.inputs, high.dims, high.shape(1)
    left, right = (1, *left) if len(left) == 1 else left, (*right, 1) if len(right) == 1 else right
    if len(right) == 2:
        return a.reshape([product(left[:-1]), left[-1]]) @ b.reshape(right)
    a, b = _merge_broadcast([a, b], [left[:-2], right[:-2]], [left[-2:], right[-2:]], high.limit - 2)
    return a @ b


def _gather(high: _HighRankNode) -> Term:
    indices = high.inputs[1]
    return high.along_axis().take(indices if indices.rank <= 1 else indices.reshape([product(high.shape(1))]), 1)


def _softmax(high: _HighRankNode) -> Term:
    axis = high.attributes["axis"]
    if high.x.site.rewrite.opset >= 13 and axis < len(high.dims) - 1:
        return high.along_axis().op(high.node, axis=1)
    return _as_matrix(high, axis).op(high.node, axis=1)


def _as_matrix(high: _HighRankNode, axis: int) -> Term:
    return high.x.reshape([product(high.dims[:axis]), product(high.dims[axis:])])


def _last_axes_norm(high: _HighRankNode) -> Term:
    axis = high.attributes["axis"]
    tail = high.dims[axis:]
    require(all(len(high.shape(port)) <= len(tail) for port in range(1, len(high.inputs))))
    return high.x.reshape([product(high.dims[:axis]), *tail]).op(high.node, *high.inputs[1:], axis=-len(tail))


def _channel_norm(high: _HighRankNode) -> Term:
    return around(high.x, high.dims, 1, 2).op(high.node, *high.inputs[1:])


def _cumsum(high: _HighRankNode) -> Term:
    (axis,) = known(normalize_axes(fact_of(high.node.inputs[1]).ints, len(high.dims)))
    return around(high.x, high.dims, axis, axis + 1).op(high.node, high.inputs[1].term(1))


def _split(high: _HighRankNode) -> list[Term]:
    return high.along_axis().ops(high.node, *high.inputs[1:], outputs=len(high.node.outputs), axis=1)


def _axis_by_axis(high: _HighRankNode, changes: dict[int, Callable[[Term], Term]]) -> Term:
    """Applies each change to its axis, which it is given as the middle one of three."""
    x, dims = high.x, list[Dim](high.dims)
    for axis, change in changes.items():
        x, dims[axis] = change(around(x, dims, axis, axis + 1)), high.result_shape[axis]
    return x


def _slice(high: _HighRankNode) -> Term:
    def sliced(start: Dim, end: Dim, stride: int) -> Callable[[Term], Term]:
        return lambda x: x.slice(1, fixed(start), fixed(end), stride)

    return _axis_by_axis(high, {w.axis: sliced(w.start, w.end, w.step) for w in known(slice_windows(high.node))})


def _pad(high: _HighRankNode) -> Term:
    def padded(before: Dim, after: Dim) -> Callable[[Term], Term]:
        return lambda x: x.op(high.node, *high.inputs[1:3], pads=[0, fixed(before), 0, 0, fixed(after), 0])

    amounts = enumerate(known(pad_amounts(high.node)))
    return _axis_by_axis(high, {axis: padded(*pair) for axis, pair in amounts if pair != (0, 0)})


def _tile(high: _HighRankNode) -> Term:
    def tiled(count: int) -> Callable[[Term], Term]:
        return lambda x: x.op("Tile", high.inputs[1].term([1, count, 1]))

    counts = enumerate(known(fact_of(high.node.inputs[1]).ints))
    return _axis_by_axis(high, {axis: tiled(count) for axis, count in counts if count != 1})


def _reduction(high: _HighRankNode) -> Term:
    axes = sorted(known(reduced_axes(high.node)))
    require(axes)
    if axes[-1] - axes[0] < len(axes):
        return around(high.x, high.dims, axes[0], axes[-1] + 1).reduce(high.node.op, [1])
    others = [axis for axis in range(len(high.dims)) if axis not in axes]
    sizes = [product(high.dims[axis] for axis in group) for group in (others, axes)]
    return permute(high.x, high.dims, others + axes, sizes).reduce(high.node.op, [1])


_REBUILDERS: dict[str, Callable[[_HighRankNode], Term | list[Term]]] = {
    **dict.fromkeys(_VIEWS, lambda high: high.x),
    **dict.fromkeys(sorted_ops_with(Trait.UNARY), _unary),
    **dict.fromkeys((*sorted_ops_with(Trait.BROADCASTING), "PRelu"), _broadcasting),
    **dict.fromkeys(_REDUCTIONS, _reduction),
    **dict.fromkeys(sorted_ops_with(Trait.SOFTMAX_LIKE), _softmax),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _last_axes_norm),
    **dict.fromkeys(("BatchNormalization", "InstanceNormalization"), _channel_norm),
    "Concat": lambda high: concat([high.along_axis(port) for port in range(len(high.inputs))], 1),
    "CumSum": _cumsum,
    "Expand": lambda high: repeat(high.x, high.dims, high.result_shape),
    "Gather": _gather,
    "MatMul": _matmul,
    "Pad": _pad,
    "Slice": _slice,
    "Split": _split,
    "Tile": _tile,
    "Transpose": lambda high: permute(high.x, high.dims, known(high.attributes["perm"])),
}
