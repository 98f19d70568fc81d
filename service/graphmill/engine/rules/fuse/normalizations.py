"""Fuses means, and the layer, instance and RMS normalizations that exporters write as several nodes."""

from collections.abc import Iterator
from math import prod

import numpy as np

from graphmill.engine.ir import Model, Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.patterns import Bindings, OpPattern, Pattern, Scalar, Var, op, variables
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.fuse.affine import WIDE_FLOATS
from graphmill.engine.rules.fuse.scalars import scaled
from graphmill.engine.rules.runtime_patterns import is_misfused_norm
from graphmill.engine.rules.sensitivity import exposes_rounding
from graphmill.engine.rules.simplify.views import reshape_to
from graphmill.engine.shapes.dims import at_least, product
from graphmill.engine.shapes.facts import Shape, dtype_of, rank_of, shape_of
from graphmill.engine.shapes.operands import attribute_of

_DTYPES = ("float32",)
"""In half precision the variance can overflow, while that of the fused op cannot."""

x, axes, keepdims, first_axis, gamma, beta = variables("x axes keepdims axis gamma beta")


class _TrailingMean(OpPattern):
    """Matches a mean that keeps its dims, over all axes from one on, and passes that one to the rule as `axis`."""

    def match_node(self, node: Node, bound: Bindings, model: Model) -> Iterator[Bindings]:
        every_axis = list(range(rank_of(node.inputs[0]) or 0))
        reduced = attribute_of(node, "axes", model) if node.op == "ReduceMean" else every_axis[2:]
        if reduced and reduced == every_axis[reduced[0] :] and node.attrs.get("keepdims", 1):
            for found in first_axis.bind(reduced[0], {**bound, self: node}):
                yield from self.operands[0].match(node.inputs[0], found, model)


def _mean(data: Pattern) -> Pattern:
    return _TrailingMean("", ("ReduceMean", "GlobalAveragePool"), (data,), True).shared()


def _centred() -> Pattern:
    """Returns a new pattern each time, since exporters may compute `x - mean(x)` twice."""
    return (x - _mean(x)).shared()


def _square(data: Pattern, name: str = "base") -> Pattern:
    return data**2 | data.named(name) * Var(name)


def _normalized(data: Pattern, variance: Pattern) -> tuple[Pattern, Pattern]:
    """Returns the patterns for `data / sqrt(variance + epsilon)`, perhaps times gamma, and for its factor."""
    guarded = (variance + Scalar("epsilon", lambda epsilon: 0 < epsilon < 1)).shared()
    root = op.Sqrt(guarded)
    inverse = op.Reciprocal(root) | 1 / root | guarded**-0.5
    factor = inverse * gamma | gamma / root  # TensorFlow and JAX apply gamma to the inverse first
    return data / root | inverse * data | factor * data, factor


_excess = _mean(_square(x)) - _square(_mean(x), "mean")
_flax_variance = op.Max(_excess, 0) | op.Max(0, _excess) | op.Relu(_excess) | op.Clip(_excess, 0)
"""Flax subtracts the squared mean from the mean square. Rounding can make that negative, so it is clamped."""
_standardized, _factor = _normalized(_centred(), _mean(_square(_centred())) | _flax_variance)
_standardized |= _factor * x + (beta - _factor * _mean(x))


@rule(scaled(op.ReduceSum(x, axes=axes, keepdims=keepdims)), dtypes=WIDE_FLOATS)
def fuse_mean(rewrite: Rewriter, node: Node, x: Value, axes: list[int], keepdims: int, factor: float) -> bool:
    """Replaces a sum that is divided by the number of its terms with ReduceMean."""
    count = product(shape[axis] for axis in axes) if (shape := shape_of(x)) else None
    error = 1e-7 if dtype_of(node.output) == "float32" else 1e-15
    if not isinstance(count, int) or abs(factor * count - 1) > error or exposes_rounding(node.output):
        return False
    mean = rewrite.for_opset("ReduceMean", x, axes=axes, keepdims=keepdims)
    rewrite.replace(node, [mean.output])
    value = mean.output
    for op_name in ("Add", "Sqrt", "Div"):
        if (reader := value.sole_reader) is None or not reader.is_op(op_name):
            return True
        value = reader.output
    return not is_misfused_norm(mean, value)


@rule(_standardized, min_opset=17, dtypes=_DTYPES)
def fuse_layer_norm(
    rewrite: Rewriter, node: Node, x: Value, axis: int, epsilon: float, gamma: Value = ABSENT, beta: Value = ABSENT
) -> bool:
    """Replaces a normalization of the trailing axes by their mean and variance with LayerNormalization."""
    if (size := _fixed_size(x, axis)) is None:
        return False
    last, parameters = _with_parameters(node, x, size, [gamma, beta])
    return _fuse(rewrite, last, "LayerNormalization", x, parameters, size, axis=-len(size), epsilon=epsilon)


@rule(_normalized(x, _mean(_square(x)))[0], min_opset=23, dtypes=_DTYPES)
def fuse_rms_norm(rewrite: Rewriter, node: Node, x: Value, axis: int, epsilon: float, gamma: Value = ABSENT) -> bool:
    """Replaces a division of the trailing axes by their root mean square with RMSNormalization."""
    if (size := _fixed_size(x, axis)) is None:
        return False
    last, parameters = _with_parameters(node, x, size, [gamma])
    return _fuse(rewrite, last, "RMSNormalization", x, parameters, size, axis=-len(size), epsilon=epsilon)


@rule(_standardized, dtypes=_DTYPES)
def fuse_instance_norm(
    rewrite: Rewriter, node: Node, x: Value, axis: int, epsilon: float, gamma: Value = ABSENT, beta: Value = ABSENT
) -> bool:
    """Replaces a normalization of each channel over its spatial axes with InstanceNormalization."""
    shape = shape_of(x) or ()
    if axis != 2 or not isinstance(channels := shape[1], int) or not all(at_least(dim, 1) for dim in shape[2:]):
        return False  # ONNX Runtime crashes on an empty signal, which the separate ops accept
    last, parameters = _with_parameters(node, x, (channels,) + (1,) * len(shape[2:]), [gamma, beta])
    if parameters and parameters[0] is ABSENT and _fixed_size(x, axis) is not None:
        return False  # this may well be a layer normalization, which runtimes fuse by themselves
    return _fuse(rewrite, last, "InstanceNormalization", x, parameters, (channels,), epsilon=epsilon)


def _fixed_size(x: Value, axis: int) -> tuple[int, ...] | None:
    dims = (shape_of(x) or ())[axis:]
    sizes = tuple(dim for dim in dims if isinstance(dim, int) and dim > 0)
    return sizes if len(sizes) == len(dims) else None


def _with_parameters(last: Node, x: Value, shape: Shape, given: list[Value]) -> tuple[Node, list[Value]]:
    """Extends a match over the Mul by gamma and the Add of beta that may follow it, if they have this shape.

    Returns the last node, with gamma and perhaps beta. The list is empty if one that was matched has another shape.
    """
    rank, parameters = rank_of(x) or 0, list(given)

    def fits(value: Value) -> bool:
        dims = shape_of(value)
        return dims is not None and len(dims) <= rank and dims == (1,) * (len(dims) - len(shape)) + shape

    for index, op_name in enumerate(("Mul", "Add")[: len(given)]):
        reader = last.output.sole_reader
        if given[index] is ABSENT and reader is not None and reader.is_op(op_name):
            operand = reader.inputs[reader.inputs[0] is last.output]
            if fits(operand):
                last, parameters[index] = reader, operand
    return last, parameters if all(value is ABSENT or fits(value) for value in given) else []


def _fuse(
    rewrite: Rewriter,
    last: Node,
    op_name: str,
    x: Value,
    parameters: list[Value],
    size: tuple[int, ...],
    **attrs: float,
) -> bool:
    operands = []
    for value, neutral in zip(parameters, (1, 0), strict=False):
        if value is not ABSENT:
            operands.append(reshape_to(rewrite, value, size))
        elif neutral == 1 or op_name == "InstanceNormalization":  # the other ops need no beta
            affordable = rewrite.can_afford(4 * prod(size))
            operands.append(rewrite.constant(np.full(size, neutral, "float32")) if affordable else None)
    if not operands or None in operands:
        return False
    rewrite.replace(last, [rewrite.op(op_name, x, *filter(None, operands), **attrs)])
    return True
