"""Adds jitter to a copy of a model: small random errors that imitate a different rounding of its arithmetic."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphmill.engine.formats.onnx.types import DTYPE_CODES
from graphmill.engine.ir import Graph, Model, Tensor, Value
from graphmill.engine.ir.dtypes import FLOATS
from graphmill.engine.ir.naming import Names
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.report.target import Approximation
from graphmill.engine.runtime.seeding import seed_from_name
from graphmill.engine.verify.onnx.allowances import Allowances
from graphmill.engine.verify.onnx.edits import InferredTypes, add_node, stand_in_for

_ROUNDING_OPS = {
    *("Add", "Attention", "AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "Div", "Einsum", "Gemm"),
    *("GlobalAveragePool", "InstanceNormalization", "LayerNormalization", "MatMul", "Mean", "Mul", "Pow"),
    *("Reciprocal", "ReduceMean", "ReduceSum", "Sqrt", "Sub", "Sum"),
}
"""The standard ops whose results get jitter. So do all ops of other domains."""
_OUTPUT_SCALE_PORTS = {
    **dict.fromkeys(("QLinearAdd", "QLinearConv", "QLinearMatMul", "QLinearMul"), 6),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid"), 3),
    "QGemm": 7,
    "QLinearConcat": 0,
}
"""These ops round to integers inside, so the jitter goes into the scale of their result."""
_SCALE_JITTER = 2.0**-16
"""One factor moves all elements alike, and integer sums take few values. A smaller one often changes none."""
_RELATIVE_SIZES = {"float64": 2.0**-50, "float32": 2.0**-21, "float16": 2.0**-10}
"""Four units in the last place. Float16 gets only one, which is already a large error."""
_LAST_OPSET_WITH_RANDOM_KERNELS = 21
_MIN_DRAWS_PER_SHAPE = 8
_MAX_NODES_PER_DRAW = 16


@dataclass(frozen=True)
class _Draw:
    """One tensor of random factors, and the nodes whose results it disturbs."""

    dtype: str
    precision: str
    """The type whose rounding is imitated."""
    nodes: list[int]
    """Positions in `Graph.all_nodes`, which are the same in every copy of the model."""


class Jitter:
    """Chooses once which results of a model to disturb, and then edits any number of its copies.

    Drawing random numbers costs more than most ops do, so results that provably have the same shape may share one
    tensor of factors. Each is multiplied or divided by it at random, which leaves the errors uncorrelated on average.
    """

    def __init__(
        self, model: Model, types: InferredTypes, approximations: Sequence[Approximation], narrowed: Mapping[str, str]
    ) -> None:
        """`narrowed` maps each type that the result computes in a narrower one to that type."""
        self._allowances = Allowances(model, types, approximations)
        inexact = computed_from_data(model.graph) - _whole_numbers(model.graph, types)
        by_shape: dict[tuple[str, Hashable], list[int]] = defaultdict(list)
        for position, node in enumerate(model.graph.all_nodes()):
            if node.outputs and (node.op in _ROUNDING_OPS or node.domain):
                value = node.output
                dtype = types.dtype(value) or ""
                if value in inexact and value.uses and dtype in _RELATIVE_SIZES:
                    by_shape[dtype, (node.graph, types.shape_key(value))].append(position)
        self._draws = [
            _Draw(dtype, narrowed.get(dtype, dtype), group)
            for (dtype, _), positions in by_shape.items()
            for group in _groups(positions, may_share=_has_random_kernel(model, narrowed.get(dtype, dtype)))
        ]

    def add_to(self, copy: Model, gain: int = 1, *, share: bool = True) -> None:
        """Disturbs the result of each arithmetic op by `gain` times the error that another algorithm might have.

        Sharing a draw makes a node depend on an earlier one, so turn it off for a copy that will be split.
        """
        nodes, names = list(copy.graph.all_nodes()), Names.of(copy.graph)
        draws = self._draws if share else [replace(draw, nodes=[node]) for draw in self._draws for node in draw.nodes]
        for draw in draws:
            first = nodes[draw.nodes[0]]
            assert first.graph is not None
            values = [nodes[position].output for position in draw.nodes]
            readers = [list(value.uses) for value in values]
            size = min(gain * _RELATIVE_SIZES[draw.precision], _RELATIVE_SIZES["float16"])
            rng = np.random.default_rng(seed_from_name(first.output.name))
            factor = _factor(copy, first.graph, names, first.output, draw, size)
            for value, uses in zip(values, readers, strict=True):
                op = "Div" if len(values) > 1 and rng.random() < 0.5 else "Mul"
                stand_in_for(value, uses, add_node(first.graph, names, op, value, factor))
        for node in nodes:
            port = _OUTPUT_SCALE_PORTS.get(node.op)
            scale = ABSENT if port is None else node.input(port)
            if port is not None and node.graph is not None and scale.const and scale.const.dtype == "float32":
                factor = _factor(copy, node.graph, names, scale, _Draw("float32", "float32", []), gain * _SCALE_JITTER)
                node.graph.set_input(node, port, add_node(node.graph, names, "Mul", scale, factor))
        self._allowances.add_to(copy, names, gain)


def _groups(positions: list[int], may_share: bool) -> Iterator[list[int]]:
    """Splits nodes of one shape into groups that share a draw. With few nodes none is shared, or errors may cancel."""
    length = min(max(len(positions) // _MIN_DRAWS_PER_SHAPE, 1), _MAX_NODES_PER_DRAW) if may_share else 1
    return (positions[start : start + length] for start in range(0, len(positions), length))


def _has_random_kernel(model: Model, dtype: str) -> bool:
    """The bounds of RandomUniformLike are 32-bit floats, which are too coarse for the jitter of float64."""
    return model.opset <= _LAST_OPSET_WITH_RANDOM_KERNELS and dtype != "float64"


def _factor(model: Model, graph: Graph, names: Names, like: Value, draw: _Draw, size: float) -> Value:
    """Returns a random factor for each element. Failing that it returns one, whose products still round differently."""
    seed, dtype = seed_from_name(like.name), draw.dtype
    if not _has_random_kernel(model, draw.precision):
        factor = np.array(1 + size * np.random.default_rng(seed).choice([-1, -0.75, 0.75, 1]), dtype)
        return add_node(graph, names, "Constant", value=Tensor.of(factor))
    drawn = add_node(graph, names, "RandomUniformLike", like, dtype=1, low=1 - size, high=1 + size, seed=float(seed))
    return drawn if dtype == "float32" else add_node(graph, names, "Cast", drawn, to=DTYPE_CODES[dtype])


def computed_from_data(root: Graph) -> set[Value]:
    """Returns the values that depend on more than shapes and constants. The others often have to be whole numbers."""
    found: set[Value] = set()
    for graph in root.graphs():
        found.update(graph.inputs)
        for node in graph.nodes:
            reads_data = not has_trait(node, Trait.READS_SHAPE_ONLY) and any(value in found for value in node.inputs)
            if reads_data or node.subgraphs or has_trait(node, Trait.RANDOM):
                found.update(node.outputs)
    return found


def _whole_numbers(root: Graph, types: InferredTypes) -> set[Value]:
    """Returns the floats that hold counts. Their arithmetic is exact in any order, and is often truncated next."""
    found: set[Value] = set()

    def is_whole(value: Value) -> bool:
        if value.const is not None and value.const.dtype in _RELATIVE_SIZES:
            return value.const.size == 1 and float(value.const.numpy().item()).is_integer()
        return value in found or not value.name or (types.dtype(value) or "float32") not in FLOATS

    for node in root.all_nodes():
        preserves = has_trait(node, Trait.PRESERVES_INTEGERS) and all(map(is_whole, node.inputs))
        if preserves or has_trait(node, Trait.ROUNDS_TO_INTEGER):
            found.update(node.outputs)
    return found
