"""Layer, instance and RMS normalization that exporters spell out in several nodes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.matching import (
    both_ways,
    next_op,
    other_operand,
    replace_if_gone,
    scalar_of,
    sole_producer,
)
from graphmill.engine.rules.simplify.algebra import reciprocal_of
from graphmill.engine.rules.simplify.reductions import kept_reduction
from graphmill.engine.rules.simplify.views import reshape_to
from graphmill.engine.shapes import Shape, dtype_of, rank_of, shape_of
from graphmill.engine.shapes.dims import at_least


@dataclass
class _Norm:
    """`(source - mean) / sqrt(variance + epsilon) * gamma + beta`, over the axes from `axis` on."""

    source: Value
    shape: Shape
    axis: int
    epsilon: float
    centred: bool
    root: Node
    last: Node
    gamma: Value = ABSENT
    beta: Value = ABSENT

    @property
    def fixed_size(self) -> list[int] | None:
        sizes = [dim for dim in self.shape[self.axis :] if isinstance(dim, int) and dim > 0]
        return sizes if len(sizes) == len(self.shape) - self.axis else None


@rule("Sqrt", "Pow", min_opset=17)
def fuse_layer_norm(node: Node, rewrite: Rewriter) -> bool:
    """Normalizing the trailing axes by their mean and variance is a LayerNormalization."""
    norm = _match(node)
    return norm is not None and norm.centred and _fuse_trailing(rewrite, norm, "LayerNormalization")


@rule("Sqrt", "Pow", min_opset=23)
def fuse_rms_norm(node: Node, rewrite: Rewriter) -> bool:
    """Dividing the trailing axes by their root mean square is an RMSNormalization."""
    norm = _match(node)
    return norm is not None and not norm.centred and _fuse_trailing(rewrite, norm, "RMSNormalization")


@rule("Sqrt", "Pow")
def fuse_instance_norm(node: Node, rewrite: Rewriter) -> bool:
    """Normalizing each channel over its spatial axes, and scaling it, is an InstanceNormalization."""
    norm = _match(node)
    if norm is None or not norm.centred or norm.axis != 2 or not isinstance(channels := norm.shape[1], int):
        return False
    if not all(at_least(dim, 1) for dim in norm.shape[2:]):
        return False  # ONNX Runtime crashes on an empty signal, which the spelled-out ops pass through
    spread = (channels,) + (1,) * (len(norm.shape) - 2)
    _take_parameters(norm, spread)
    if norm.gamma is ABSENT and norm.fixed_size is not None:
        return False  # as likely a layer normalization, which runtimes fuse by themselves
    gamma, beta = (_parameter(rewrite, v, spread, [channels], fill) for v, fill in ((norm.gamma, 1), (norm.beta, 0)))
    if gamma is None or beta is None:
        return False
    result = rewrite.op("InstanceNormalization", norm.source, gamma, beta, epsilon=norm.epsilon)
    return replace_if_gone(rewrite, norm.last, result, norm.root)


def _fuse_trailing(rewrite: Rewriter, norm: _Norm, op: str) -> bool:
    if (size := norm.fixed_size) is None:
        return False
    _take_parameters(norm, tuple(size))
    gamma = _parameter(rewrite, norm.gamma, tuple(size), size, 1)
    beta = ABSENT if norm.beta is ABSENT else _parameter(rewrite, norm.beta, tuple(size), size, 0)
    if gamma is None or beta is None:
        return False
    result = rewrite.op(op, norm.source, gamma, beta, axis=-len(size), epsilon=norm.epsilon)
    return replace_if_gone(rewrite, norm.last, result, norm.root)


def _take_parameters(norm: _Norm, spread: Shape) -> None:
    """Extend a match over the Mul and the Add that follow it, where their operands have this shape."""
    if norm.gamma is ABSENT and norm.beta is ABSENT and (scaling := next_op(norm.last.output, "Mul")):
        gamma = other_operand(scaling, norm.last.output)
        if _has_shape(gamma, spread) and rank_of(scaling.output) == len(norm.shape):
            norm.gamma, norm.last = gamma, scaling
    if norm.centred and norm.beta is ABSENT and (shifting := next_op(norm.last.output, "Add")):
        beta = other_operand(shifting, norm.last.output)
        if _has_shape(beta, spread) and rank_of(shifting.output) == len(norm.shape):
            norm.beta, norm.last = beta, shifting


def _has_shape(value: Value, spread: Shape) -> bool:
    shape = shape_of(value)
    return shape is not None and shape == (1,) * (len(shape) - len(spread)) + spread


def _parameter(rewrite: Rewriter, value: Value, spread: Shape, size: list[int], fill: float) -> Value | None:
    if value is ABSENT:
        return rewrite.constant(np.full(size, fill, "float32")) if rewrite.can_afford(4 * int(np.prod(size))) else None
    return reshape_to(rewrite, value, size) if _has_shape(value, spread) else None


def _match(root: Node) -> _Norm | None:
    """From the square root. Only float32: in half precision the variance can overflow, and the fused op's cannot."""
    guarded = root.inputs[0].produced_by("Add")
    if guarded is None or dtype_of(root.output) != "float32":
        return None
    for variance, constant in both_ways(guarded):
        epsilon, moment = scalar_of(constant), _moment(variance)
        if epsilon is None or moment is None or not 0 < epsilon < 1:
            continue
        source, axes, centred = moment
        shape = shape_of(source)
        if shape is None or axes != list(range(axes[0], len(shape))):
            continue
        for last, gamma, beta in _endings(root, source, axes, centred):
            if rank_of(last.output) == len(shape):
                return _Norm(source, shape, axes[0], epsilon, centred, root, last, gamma, beta)
    return None


def _moment(value: Value) -> tuple[Value, list[int], bool] | None:
    """Of which tensor and axes this is the variance (True) or the mean square (False)."""
    if (mean := _mean_of(value)) is None or (base := _base_of_square(mean[0])) is None:
        return None
    shift = base.produced_by("Sub")
    if shift is not None and _is_centred(base, shift.inputs[0], mean[1]):
        return shift.inputs[0], mean[1], True
    return base, mean[1], False


def _endings(root: Node, source: Value, axes: list[int], centred: bool) -> Iterator[tuple[Node, Value, Value]]:
    """The node that applies the root to the data, with the gamma and beta that it already includes."""

    def is_data(value: Value) -> bool:
        return _is_centred(value, source, axes) if centred else value is source

    reader = root.output.sole_reader
    if root.op == "Pow":
        inverse = root.output if scalar_of(root.inputs[1]) == -0.5 else ABSENT
    elif reader is not None and reader.is_op("Div") and is_data(reader.inputs[0]):
        yield reader, ABSENT, ABSENT
        return
    else:
        inverse = reader.output if reader is not None and reciprocal_of(reader.output) is root.output else ABSENT
    if (product := next_op(inverse, "Mul")) is None:
        return
    gamma = other_operand(product, inverse)
    if is_data(gamma):
        yield product, ABSENT, ABSENT
        return
    for reader in product.output.readers:  # TensorFlow and JAX multiply the inverse by gamma first
        operand = (
            other_operand(reader, product.output) if reader.is_op("Mul") and reader.graph is root.graph else ABSENT
        )
        if is_data(operand):
            yield reader, gamma, ABSENT
        elif centred and operand is source and (total := next_op(reader.output, "Add")):
            offset = sole_producer(other_operand(total, reader.output), "Sub")  # beta - mean * factor
            for mean, factor in both_ways(offset and offset.inputs[1].produced_by("Mul")):
                if offset is not None and factor is product.output and _mean_of(mean) == (source, axes):
                    yield total, gamma, offset.inputs[0]


def _mean_of(value: Value) -> tuple[Value, list[int]] | None:
    pool = value.produced_by("GlobalAveragePool")
    if pool is not None and (rank := rank_of(value) or 0) > 2:
        return pool.inputs[0], list(range(2, rank))
    return kept_reduction(value, "ReduceMean")


def _is_centred(value: Value, source: Value, axes: list[int]) -> bool:
    shift = value.produced_by("Sub")
    return shift is not None and shift.inputs[0] is source and _mean_of(shift.inputs[1]) == (source, axes)


def _base_of_square(value: Value) -> Value | None:
    node = value.produced_by("Pow", "Mul")
    if node is None:
        return None
    squares = scalar_of(node.inputs[1]) == 2 if node.op == "Pow" else node.inputs[0] is node.inputs[1]
    return node.inputs[0] if squares else None
