"""Recognizes the patterns that ONNX Runtime's optimizer fuses, so that no rule breaks one or completes a wrong one."""

from graphmill.engine.ir import Node, Value
from graphmill.engine.rewrite.patterns import scalar_of
from graphmill.engine.shapes import dtype_of, shape_of
from graphmill.engine.shapes.operands import reduced_axes

_PATTERN_CORES = ("Sqrt", "Erf", "Tanh", "MatMulInteger")
_PATTERN_DEPTH = 7


def is_misfused_norm(mean: Node, quotient: Value) -> bool:
    """Checks whether the runtime may go wrong if `quotient` is a Div by the root of this ReduceMean plus epsilon.

    It fuses `x / sqrt(mean(pow(x, 2)) + epsilon) * scale`, with or without a bias, and checks little but the ops. It
    mistakes a vector `x` for the scale, keeps epsilon in float32, and does not broadcast the scale as Mul does.
    """
    power, guarded = mean.inputs[0].produced_by("Pow"), mean.output.sole_reader
    if power is None:
        return False
    shape, axes = shape_of(power.inputs[0]) or (), sorted(reduced_axes(mean) or ())
    is_usual = (
        dtype_of(quotient) != "float64"
        and scalar_of(power.inputs[1]) == 2
        and guarded is not None
        and scalar_of(guarded.input(1)) is not None
        and mean.attrs.get("keepdims", 1)
        and 0 < len(axes) < len(shape)
        and axes == list(range(len(shape) - len(axes), len(shape)))
    )
    if not is_usual:
        return True
    for parameter in _scale_and_bias(quotient):
        dims = shape_of(parameter)
        if dims is None or (0 < len(dims) < len(shape) and dims != shape[-len(dims) :]):
            return True
    return False


def _scale_and_bias(value: Value) -> list[Value]:
    """Returns the other operands of the Mul and the Add that follow a value, perhaps after a Cast or an Identity."""
    parameters = []
    for op in ("Mul", "Add"):
        while (reader := value.sole_reader) is not None and reader.is_op("Cast", "Identity"):
            value = reader.output
        if reader is None or not reader.is_op(op):
            break
        parameters.append(reader.inputs[reader.inputs[0] is value])
        value = reader.output
    return parameters


def ends_runtime_pattern(step: Node) -> bool:
    """Checks whether arithmetic with a constant is the end of a decomposed normalization, Gelu or quantized MatMul.

    Runtimes fuse each of those into one kernel, but only when it is whole.
    """
    level = [step]
    for _ in range(_PATTERN_DEPTH):
        producers = dict.fromkeys(value.producer for node in level for value in node.inputs)
        level = [node for node in producers if node is not None and node.domain == ""]
        if any(node.op in _PATTERN_CORES for node in level):
            return True
        level = [node for node in level if _is_within_pattern(node)]
    return False


def _is_within_pattern(node: Node) -> bool:
    return node.op in ("Cast", "Div", "Mul", "Reciprocal") or (
        node.op == "Add" and any(value.const is not None for value in node.inputs)
    )
