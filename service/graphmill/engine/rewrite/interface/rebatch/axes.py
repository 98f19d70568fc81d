"""Describes the axes along which an op works on each slice by itself. A batch can only lie along such an axis."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from graphmill.engine.ir import Model, Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, ops_with
from graphmill.engine.shapes.dims import at_least
from graphmill.engine.shapes.facts import Shape, fact_of, shape_of
from graphmill.engine.shapes.operands import (
    FAR,
    axis_of,
    einsum_labels,
    has_operand,
    ints_operand,
    normalize_axes,
    pad_amounts,
    permutation,
    reduced_axes,
    slice_windows,
)


class UnknownError(Exception):
    """A shape or an operand that the answer depends on cannot be inferred."""


@dataclass(frozen=True)
class AxisMapping:
    """Axes that correspond to each other, by port. Slice `i` of the outputs depends only on slice `i` of the inputs."""

    inputs: Mapping[int, int]
    outputs: Mapping[int, int]
    broadcasts: bool = False
    """Whether an input may have size 1 here, for all slices."""


_T = TypeVar("_T")
_MappingFunction = Callable[[Node, Model], Iterable[AxisMapping]]
MAPPINGS: dict[str, _MappingFunction] = {}
"""The function for each standard op whose axes are understood."""


def _maps_axes_of(*ops: str) -> Callable[[_MappingFunction], _MappingFunction]:
    def register(function: _MappingFunction) -> _MappingFunction:
        MAPPINGS.update(dict.fromkeys(ops, function))
        return function

    return register


def known(found: _T | None) -> _T:
    if found is None:
        raise UnknownError
    return found


def shape(value: Value) -> Shape:
    return known(shape_of(value))


def _rank(value: Value) -> int:
    return len(shape(value))


def _axis(node: Node, default: int) -> int:
    return known(axis_of(node, _rank(node.inputs[0]), default))


def _all_except(node: Node, axes: Collection[int], ports: Iterable[int] = (0,)) -> Iterator[AxisMapping]:
    """Yields a mapping for each other axis, for an op whose outputs and whose inputs at `ports` have the same rank."""
    connected = [port for port in ports if node.input(port) is not ABSENT]
    for axis in range(_rank(node.inputs[0])):
        if axis not in axes:
            yield AxisMapping(dict.fromkeys(connected, axis), dict.fromkeys(range(len(node.outputs)), axis))


def _aligned_right(node: Node, axis: int, ports: Iterable[int]) -> dict[int, int]:
    """Returns the axis of each of these inputs that is broadcast to an axis of the output."""
    from_end = _rank(node.output) - axis
    ranks = {port: _rank(node.input(port)) for port in ports if node.input(port) is not ABSENT}
    return {port: rank - from_end for port, rank in ranks.items() if rank >= from_end}


@_maps_axes_of(*ops_with(Trait.UNARY), "Identity", "CastLike", "Dropout")
def _unary(node: Node, model: Model) -> Iterator[AxisMapping]:
    return _all_except(node, ())


@_maps_axes_of(*ops_with(Trait.BROADCASTING), "PRelu")
def _broadcasting(node: Node, model: Model) -> Iterator[AxisMapping]:
    for axis in range(_rank(node.output)):
        yield AxisMapping(_aligned_right(node, axis, range(len(node.inputs))), {0: axis}, broadcasts=True)


@_maps_axes_of("Expand")
def _expand(node: Node, model: Model) -> Iterator[AxisMapping]:
    return (AxisMapping(_aligned_right(node, axis, [0]), {0: axis}) for axis in range(_rank(node.output)))


@_maps_axes_of(
    *("AveragePool", "Col2Im", "Conv", "ConvInteger", "ConvTranspose", "DepthToSpace", "GlobalAveragePool"),
    *("GlobalLpPool", "GlobalMaxPool", "GroupNormalization", "InstanceNormalization", "LpPool", "LRN", "MaxPool"),
    *("QLinearConv", "SpaceToDepth", "STFT", "Upsample"),
)
def _batch_first(node: Node, model: Model) -> list[AxisMapping]:
    return [AxisMapping({0: 0}, {0: 0})]


@_maps_axes_of("BatchNormalization")
def _batch_normalization(node: Node, model: Model) -> list[AxisMapping]:
    return [] if node.attrs.get("training_mode") else [AxisMapping({0: 0}, {0: 0})]


@_maps_axes_of("GridSample")
def _grid_sample(node: Node, model: Model) -> list[AxisMapping]:
    return [AxisMapping({0: 0, 1: 0}, {0: 0})]


@_maps_axes_of("Resize")
def _resize(node: Node, model: Model) -> list[AxisMapping]:
    return [] if "axes" in node.attrs and 0 in node.attrs["axes"][1:] else [AxisMapping({0: 0}, {0: 0})]


@_maps_axes_of("Attention")
def _attention(node: Node, model: Model) -> list[AxisMapping]:
    has_mask = node.input(3) is not ABSENT and _rank(node.input(3)) == 4
    ports = [port for port in range(len(node.inputs)) if node.input(port) is not ABSENT and (port != 3 or has_mask)]
    return [AxisMapping(dict.fromkeys(ports, 0), dict.fromkeys(range(len(node.outputs)), 0))]


@_maps_axes_of("RotaryEmbedding")
def _rotary_embedding(node: Node, model: Model) -> list[AxisMapping]:
    return [AxisMapping(dict.fromkeys((0, 1, 2) if node.input(3) is ABSENT else (0, 3), 0), {0: 0})]


@_maps_axes_of("GRU", "LSTM", "RNN")
def _recurrent(node: Node, model: Model) -> list[AxisMapping]:
    axis = 0 if node.attrs.get("layout") else 1
    inputs = {port: at for port, at in {0: axis, 4: 0, 5: axis, 6: axis}.items() if node.input(port) is not ABSENT}
    return [AxisMapping(inputs, {0: 2 * axis, 1: axis, 2: axis})]


@_maps_axes_of("Transpose")
def _transpose(node: Node, model: Model) -> Iterator[AxisMapping]:
    return (AxisMapping({0: source}, {0: axis}) for axis, source in enumerate(known(permutation(node))))


@_maps_axes_of("Unsqueeze")
def _unsqueeze(node: Node, model: Model) -> Iterator[AxisMapping]:
    added = known(normalize_axes(ints_operand(node, "axes"), _rank(node.output)))
    kept = [axis for axis in range(_rank(node.output)) if axis not in added]
    return (AxisMapping({0: source}, {0: axis}) for source, axis in enumerate(kept))


def _without_axes(node: Node, removed: Collection[int]) -> Iterator[AxisMapping]:
    kept = [axis for axis in range(_rank(node.inputs[0])) if axis not in removed]
    return (AxisMapping({0: source}, {0: axis}) for axis, source in enumerate(kept))


@_maps_axes_of("Squeeze")
def _squeeze(node: Node, model: Model) -> Iterable[AxisMapping]:
    if not has_operand(node, "axes"):
        return []  # a new batch size changes which axes have size 1
    return _without_axes(node, known(normalize_axes(ints_operand(node, "axes"), _rank(node.inputs[0]))))


@_maps_axes_of("Flatten")
def _flatten(node: Node, model: Model) -> list[AxisMapping]:
    return [AxisMapping({0: 0}, {0: 0})] if node.attrs.get("axis", 1) == 1 else []


@_maps_axes_of(*ops_with(Trait.REDUCTION), "ArgMax", "ArgMin")
def _reduction(node: Node, model: Model) -> Iterator[AxisMapping]:
    axes = [_axis(node, 0)] if node.op.startswith("Arg") else known(reduced_axes(node))
    return _all_except(node, axes) if node.attrs.get("keepdims", 1) else _without_axes(node, axes)


@_maps_axes_of(*ops_with(Trait.SOFTMAX_LIKE))
def _softmax(node: Node, model: Model) -> Iterator[AxisMapping]:
    return _all_except(node, [_axis(node, -1)] if model.opset >= 13 else range(_axis(node, 1), FAR))


@_maps_axes_of("LayerNormalization", "RMSNormalization")
def _layer_normalization(node: Node, model: Model) -> Iterator[AxisMapping]:
    for axis in range(_axis(node, -1)):
        inputs = _aligned_right(node, axis, range(len(node.inputs)))
        yield AxisMapping(inputs, dict.fromkeys(range(len(node.outputs)), axis), broadcasts=True)


@_maps_axes_of("LpNormalization", "TopK")
def _along_last_axis(node: Node, model: Model) -> Iterator[AxisMapping]:
    return _all_except(node, [_axis(node, -1)])


@_maps_axes_of("Split")
def _split(node: Node, model: Model) -> Iterator[AxisMapping]:
    return _all_except(node, [_axis(node, 0)])


@_maps_axes_of("Concat", "GatherElements", "ScatterElements")
def _along_one_axis_of_all(node: Node, model: Model) -> Iterator[AxisMapping]:
    return _all_except(node, [_axis(node, 0)], range(len(node.inputs)))


@_maps_axes_of("CumSum")
def _cumulative(node: Node, model: Model) -> Iterator[AxisMapping]:
    return _all_except(node, known(normalize_axes(fact_of(node.inputs[1]).ints, _rank(node.inputs[0]))))


@_maps_axes_of("Trilu")
def _trilu(node: Node, model: Model) -> Iterator[AxisMapping]:
    return _all_except(node, range(_rank(node.inputs[0]) - 2, FAR))


@_maps_axes_of("QuantizeLinear", "DequantizeLinear")
def _quantization(node: Node, model: Model) -> Iterator[AxisMapping]:
    scale = shape(node.inputs[1])
    if len(scale) > 1:  # blocks of elements share a scale
        return _all_except(node, [_axis(node, 1)], (0, 1, 2))
    return _all_except(node, () if scale in ((), (1,)) else [_axis(node, 1)])


@_maps_axes_of("Pad")
def _pad(node: Node, model: Model) -> Iterator[AxisMapping]:
    return _all_except(node, [axis for axis, pair in enumerate(known(pad_amounts(node))) if pair != (0, 0)])


@_maps_axes_of("Tile")
def _tile(node: Node, model: Model) -> Iterator[AxisMapping]:
    return _all_except(node, [axis for axis, times in enumerate(known(fact_of(node.inputs[1]).entries)) if times != 1])


@_maps_axes_of("Slice")
def _slice(node: Node, model: Model) -> Iterator[AxisMapping]:
    """A lone `x[0:1]` picks the first row. Next to other axes, it is how some exporters write "all rows"."""
    windows = known(slice_windows(node))
    whole = [w for w in windows if (w.start, w.step) == (0, 1) and (len(windows) > 1 or at_least(w.end, FAR))]
    return _all_except(node, [window.axis for window in windows if window not in whole])


@_maps_axes_of("Gather")
def _gather(node: Node, model: Model) -> Iterator[AxisMapping]:
    picked, added = _axis(node, 0), _rank(node.inputs[1])
    for axis in range(_rank(node.inputs[0])):
        if axis != picked:
            yield AxisMapping({0: axis}, {0: axis if axis < picked else axis + added - 1})
    yield from (AxisMapping({1: axis}, {0: picked + axis}) for axis in range(added))


@_maps_axes_of("GatherND")
def _gather_nd(node: Node, model: Model) -> Iterator[AxisMapping]:
    shared = node.attrs.get("batch_dims", 0)
    for axis in range(_rank(node.inputs[1]) - 1):
        yield AxisMapping({0: axis, 1: axis} if axis < shared else {1: axis}, {0: axis})


@_maps_axes_of("OneHot")
def _one_hot(node: Node, model: Model) -> Iterator[AxisMapping]:
    rank = _rank(node.inputs[0])
    added = node.attrs.get("axis", -1) % (rank + 1)
    return (AxisMapping({0: axis}, {0: axis + (axis >= added)}) for axis in range(rank))


@_maps_axes_of("MatMul", "MatMulInteger", "QLinearMatMul")
def _matmul(node: Node, model: Model) -> Iterator[AxisMapping]:
    right = 3 if node.op == "QLinearMatMul" else 1
    ranks = {0: _rank(node.inputs[0]), right: _rank(node.inputs[right])}
    stacked = max(*ranks.values(), 2) - 2
    for axis in range(stacked):
        axes = {port: axis + rank - 2 - stacked for port, rank in ranks.items()}
        yield AxisMapping({port: at for port, at in axes.items() if at >= 0}, {0: axis}, broadcasts=True)
    if ranks[0] > 1:
        yield AxisMapping({0: ranks[0] - 2}, {0: stacked})
    if ranks[right] > 1:
        yield AxisMapping({right: ranks[right] - 1}, {0: stacked + (ranks[0] > 1)})


@_maps_axes_of("Gemm")
def _gemm(node: Node, model: Model) -> Iterator[AxisMapping]:
    for axis, own in enumerate((node.attrs.get("transA", 0), 1 - node.attrs.get("transB", 0))):
        yield AxisMapping({axis: own} | _aligned_right(node, axis, [2]), {0: axis}, broadcasts=True)


@_maps_axes_of("Einsum")
def _einsum(node: Node, model: Model) -> Iterator[AxisMapping]:
    labels = einsum_labels(node.attrs["equation"], list(map(_rank, node.inputs)))
    if labels is None:
        raise UnknownError
    terms, result = labels
    for axis, label in enumerate(result):
        if all(term.count(label) < 2 for term in terms):
            yield AxisMapping({port: term.index(label) for port, term in enumerate(terms) if label in term}, {0: axis})
