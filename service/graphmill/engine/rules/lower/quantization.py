"""Lowers QuantizeLinear and DequantizeLinear: to the int8 form that a target takes, or else to float arithmetic."""

import numpy as np

from graphmill.engine.analysis.intervals import ValueRange
from graphmill.engine.ir import Array, Node, Value
from graphmill.engine.ir.dtypes import INTEGERS
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.lower.indicators import saturate
from graphmill.engine.rules.lower.integer_ops import split_integer_op
from graphmill.engine.rules.lower.terms import Site, Term, fixed, formula, known, require
from graphmill.engine.shapes import dtype_of

_INT8_LIMIT = 127


@rule("DequantizeLinear", dtypes=["float32", "float16"])
def quantize_to_int8(node: Node, rewrite: Rewriter) -> Value | None:
    """Shifts uint8 to int8 for a target that needs it. With `approximate`, it also moves the zero point to 0.

    It runs before the search, which would prefer exact float arithmetic and so lose the int8 kernels.
    """
    target, data = rewrite.target, node.inputs[0]
    source = data.produced_by("QuantizeLinear")
    if dtype_of(data) not in ("int8", "uint8") or all(map(target.takes, filter(None, (node, source)))):
        return None
    parameters = _constant_parameters(node)
    if parameters is None or (data.const is None and not _quantizes_alike(source, node, parameters)):
        return None
    scale, zero = parameters
    stored = None if data.const is None else _signed(data.const.numpy())

    def rebuilt(x: Value, scale: Array, zero: Array) -> Value | None:
        operands = rewrite.constant(scale, dtype_of(node.inputs[1])), rewrite.constant(zero, "int8")
        x = x if source is None else rewrite.like(source, x, *operands, output_dtype=None)
        result = rewrite.like(node, x, *operands)
        return result if all(map(target.takes, rewrite.made_since(start))) else None

    start = rewrite.savepoint()
    exact = rebuilt(known(source).inputs[0] if stored is None else rewrite.constant(stored, "int8"), scale, zero)
    if exact is not None or not target.approximate or node.attrs.get("block_size") or not (scale > 0).all():
        return exact
    if node.changed_by == split_integer_op.name:
        return None  # the original has no such float tensor, so verification could not hold it to the bound
    rewrite.roll_back(start)
    low, high = (-_INT8_LIMIT - 1 - zero) * scale, (_INT8_LIMIT - zero) * scale
    wider = (np.maximum(-low, high) / _INT8_LIMIT).astype(scale.dtype)
    if stored is not None:
        along = [-1 if axis == node.attrs.get("axis", 1) % stored.ndim else 1 for axis in range(stored.ndim)]
        steps = (stored - zero.reshape(along)) * (scale / wider).reshape(along)
        x, bound = rewrite.constant(np.rint(steps), "int8"), wider.max() / 2
    elif scale.size == 1:  # quantizers drop a Relu whose work the old range did
        clamp, bounds = ("Clip", {"min": low.item(), "max": high.item()}) if low else ("Relu", {})
        x = rewrite.for_opset(clamp, known(source).inputs[0], **bounds).output
        bound = (wider + scale).item() / 2
    else:
        return None
    rewrite.approximate(float(bound), "quantization with a zero point becomes symmetric, with larger steps")
    return rebuilt(x, wider, np.zeros_like(zero))


def _signed(numbers: Array) -> Array:
    """Returns the int8 numbers that stand for these 8-bit numbers, in a type that is wide enough to compute in."""
    return np.asarray(numbers.astype("int16") - (128 if numbers.dtype == "uint8" else 0))


def _constant_parameters(node: Node) -> tuple[Array, Array] | None:
    """Returns the scale, and the zero point as it is in int8."""
    scale, zero = node.inputs[1].array(), node.input(2).array()
    if scale is not None and node.input(2) is ABSENT:
        zero = np.zeros(scale.shape, dtype_of(node.output if node.op == "QuantizeLinear" else node.inputs[0]))
    return None if scale is None or zero is None else (scale, _signed(zero))


def _quantizes_alike(source: Node | None, node: Node, parameters: tuple[Array, Array]) -> bool:
    if source is None or (own := _constant_parameters(source)) is None:
        return False
    layouts = [(member.attrs.get("axis", 1), member.attrs.get("block_size", 0)) for member in (source, node)]
    return all(map(np.array_equal, own, parameters)) and (own[0].size == 1 or layouts[0] == layouts[1])


def _spread(site: Site, node: Node, port: int, dtype: str) -> Term | None:
    """Returns a scale or a zero point as floats that broadcast to the data, or None if it is absent or 0."""
    value, x, axis = node.input(port), Term(site, node.inputs[0]), node.attrs.get("axis", 1)
    if value is ABSENT or (port == 2 and value.const is not None and not value.const.numpy().any()):
        return None
    given = Term(site, value).cast(dtype)
    if block := node.attrs.get("block_size"):
        return given.take(np.arange(fixed(x.shape[axis])) // block, axis)
    if given.shape in ((), (1,)):
        return given.reshape([])
    return given.unsqueeze(*range(1, x.rank - axis % x.rank))


def _steps(site: Site, node: Node) -> Term:
    """Returns what a QuantizeLinear gives, as floats."""
    integers, x = Term(site, node.output).dtype, Term(site, node.inputs[0]).widened()
    require(integers in INTEGERS and x.dtype == "float32" and node.attrs.get("precision", 0) in (0, 1))
    steps = (x / known(_spread(site, node, 1, x.dtype))).op("Round")
    zero, limits = _spread(site, node, 2, x.dtype), ValueRange.of_dtype(integers)
    return (steps if zero is None else steps + zero).clip(limits.low, limits.high)


def _as_floats(integers: Term) -> Term:
    """Returns quantized numbers as float32. Where the target cannot make them, they never become integers."""
    site, source = integers.site, integers.value.produced_by("QuantizeLinear")
    return integers.cast("float32") if source is None or site.rewrite.target.takes(source) else _steps(site, source)


@formula("QuantizeLinear")
def lower_quantize(site: Site, *_: Term | None) -> Term:
    """Replaces QuantizeLinear with a Div, a Round, a Clip and a Cast."""
    require(all(reader.is_sink or site.rewrite.target.takes(reader) for reader in site.node.output.readers))
    return _steps(site, site.node).cast(site.output.dtype)  # a reader that does not fit takes it along when it goes


@formula("DequantizeLinear")
def lower_dequantize(site: Site, x: Term, *_: Term | None) -> Term:
    """Replaces DequantizeLinear with a Cast, a Sub and a Mul, or with a constant if that fits the size budget."""
    require("int" in x.dtype)
    steps, zero = _as_floats(x), _spread(site, site.node, 2, "float32")
    scaled = (steps if zero is None else steps - zero) * known(_spread(site, site.node, 1, "float32"))
    return scaled.cast(site.output.dtype)


@formula("DynamicQuantizeLinear")
def lower_dynamic_quantize(site: Site, x: Term) -> list[Term]:
    """Replaces DynamicQuantizeLinear with reductions and arithmetic."""
    low = x.reduce("ReduceMin", range(x.rank), keepdims=False).clip(high=0)
    width = x.reduce("ReduceMax", range(x.rank), keepdims=False).clip(0) - low
    scale = width / 255 + (1 - saturate(width, 0))  # ONNX Runtime gives a tensor of zeros the scale 1
    zero = (-low / scale).clip(0, 255).op("Round")
    return [((x / scale).op("Round") + zero).clip(0, 255).cast("uint8"), scale, zero.cast("uint8")]
