"""The ops whose form or meaning changed at some opset, and how to say the same afterwards."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from onnx import NodeProto, TensorProto

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats.onnx.writer import write_node
from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.matching import scalar_of
from graphmill.engine.rules.simplify.reductions import REDUCTIONS
from graphmill.engine.shapes import dtype_of, shape_of
from graphmill.engine.shapes.operands import axis_of

_SOFTMAXES = ("Hardmax", "LogSoftmax", "Softmax")
NEED_FACTS = (*_SOFTMAXES, "Clip", "DequantizeLinear", "Pad", "QuantizeLinear")
_REQUANTIZED = ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_OWN_TYPE = ""
_TO_INPUTS: dict[tuple[str, int], dict[str, str]] = {
    ("Upsample", 9): {"scales": "float32"},
    ("Slice", 10): {"starts": "int64", "ends": "int64", "axes": "int64"},
    ("TopK", 10): {"k": "int64"},
    ("Clip", 11): {"min": _OWN_TYPE, "max": _OWN_TYPE},
    ("Pad", 11): {"pads": "int64", "value": _OWN_TYPE},
    ("Dropout", 12): {"ratio": "float32"},
    ("Split", 13): {"split": "int64"},
    **{(op, 13): {"axes": "int64"} for op in ("Squeeze", "Unsqueeze")},
    **{(op, 13 if op == "ReduceSum" else 18): {"axes": "int64"} for op in REDUCTIONS},
}
"""Attributes that became the inputs from the second on, with their types."""


@dataclass
class Upgrade:
    """One node on its way from opset `old` to the rewriter's."""

    node: Node
    rewrite: Rewriter
    old: int

    def edit(self, *inputs: Value, **attrs: Any) -> None:
        """Change the node in place, so that it keeps its names and notes. An attribute that is None goes."""
        node, ports = self.node, list(inputs or self.node.inputs)
        while ports[-1] is ABSENT:
            ports.pop()
        self.rewrite.graph.set_inputs(node, ports)
        node.attrs = {name: content for name, content in (node.attrs | attrs).items() if content is not None}
        source, node.source = node.source, None
        if source is not None and (source.doc_string or source.metadata_props):
            record = NodeProto(doc_string=source.doc_string, metadata_props=source.metadata_props)
            write_node(node, record, self.rewrite.model.ir_version, self.rewrite.model.payloads)
            node.source = record

    def refuse(self, reason: str) -> NoReturn:
        raise InvalidSpecError(
            f"optimize.opset: node {self.node.name!r} ({self.node.op}) cannot be raised from opset {self.old} "
            f"to {self.rewrite.opset}: {reason}"
        )


Step = Callable[[Upgrade], None]
_STEPS: dict[str, list[tuple[int, Step]]] = {}


def changes_between(op: str, old: int, new: int) -> bool:
    return any(old < version <= new for version, _ in _STEPS.get(op, ()))


def upgrade(job: Upgrade) -> None:
    for version, step in sorted(_STEPS[job.node.op], key=lambda entry: entry[0]):
        if job.old < version <= job.rewrite.opset:
            step(job)


def _at(version: int, *ops: str) -> Callable[[Step], Step]:
    def declare(step: Step) -> Step:
        for op in ops:
            _STEPS.setdefault(op, []).append((version, step))
        return step

    return declare


def _moving(attributes: dict[str, str]) -> Step:
    def move(job: Upgrade) -> None:
        node, operands = job.node, []
        for name, dtype in attributes.items():
            content = node.attrs.get(name)
            if content in (None, []) or (name == "value" and repr(content) == "0.0"):
                operands.append(ABSENT)
            elif known := dtype or dtype_of(node.inputs[0]):
                with np.errstate(over="ignore"):
                    operands.append(job.rewrite.constant([content] if name == "k" else content, known))
            elif job.rewrite.opset >= 15:
                operands.append(job.rewrite.op("CastLike", job.rewrite.constant(content, "float32"), node.inputs[0]))
            else:
                job.refuse(f"{name!r} becomes an input of the data's type, which is not known")
        job.edit(node.inputs[0], *operands, **dict.fromkeys(attributes))

    return move


for (_op, _version), _attributes in _TO_INPUTS.items():
    _at(_version, _op)(_moving(_attributes))


@_at(9, "BatchNormalization")
def _spatial_batch_norm(job: Upgrade) -> None:
    if not job.node.attrs.get("spatial", 1):
        job.refuse("spatial=0 was withdrawn in opset 9")
    job.edit(spatial=None)


@_at(14, "BatchNormalization")
def _training_batch_norm(job: Upgrade) -> None:
    if len(job.node.outputs) > 1:
        job.refuse("its training outputs changed in opset 14")


@_at(9, "Scan")
def _batched_scan(job: Upgrade) -> None:
    job.refuse("its batch axis was withdrawn in opset 9")


@_at(10, "Dropout")
@_at(12, "Dropout")
def _dropout_mask(job: Upgrade) -> None:
    for mask in job.node.outputs[1:]:
        if mask.uses:
            job.refuse("its mask is read, and before opset 12 that has no defined value")
        mask.source = None  # its declared type may be the old one


@_at(10, "Upsample")
def _upsample(job: Upgrade) -> None:
    job.node.op = "Resize"
    job.edit()


@_at(11, "Upsample", "Resize")
def _resize_coordinates(job: Upgrade) -> None:
    """It used to count from the corner, and to take the earlier neighbour when enlarging, else the later."""
    rewrite, (data, scales) = job.rewrite, job.node.inputs
    region = ABSENT if rewrite.opset >= 13 else rewrite.constant([], "float32")
    fixed, factors = {"coordinate_transformation_mode": "asymmetric"}, scales.array()
    if job.node.attrs.get("mode", "nearest") != "nearest":
        job.edit(data, region, scales, mode="linear", **fixed)
    elif job.old < 10 or (factors is not None and (factors >= 1).all()):
        job.edit(data, region, scales, nearest_mode="floor", **fixed)
    else:
        one = rewrite.constant(1, "float32")
        smaller = rewrite.op("Resize", data, region, rewrite.op("Min", scales, one), nearest_mode="ceil", **fixed)
        job.edit(smaller, region, rewrite.op("Max", scales, one), nearest_mode="floor", **fixed)


@_at(13, "Resize")
def _resize_operands(job: Upgrade) -> None:
    node = job.node
    if node.attrs.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        if node.attrs.get("mode", "nearest") != "nearest" or node.attrs.get("nearest_mode") != "floor":
            job.refuse("the mode tf_half_pixel_for_nn was withdrawn in opset 13")
        job.edit(coordinate_transformation_mode="half_pixel", nearest_mode="round_prefer_ceil")
    region, scales, sizes = (ABSENT if _is_empty(node.input(port)) else node.input(port) for port in (1, 2, 3))
    job.edit(node.inputs[0], region, scales if sizes is ABSENT else ABSENT, sizes)


def _is_empty(value: Value) -> bool:
    return value.const is not None and value.const.size == 0


@_at(11, "Scatter")
def _scatter(job: Upgrade) -> None:
    job.node.op = "ScatterElements"
    job.edit()


@_at(13, *_SOFTMAXES)
def _flattening_softmax(job: Upgrade) -> None:
    """It used to cover all the axes from `axis` on, and now covers that one."""
    node, rewrite = job.node, job.rewrite
    data, given = node.inputs[0], node.attrs.get("axis", 1)
    shape = shape_of(data)
    axis = None if shape is None else axis_of(node, len(shape), 1)
    long = [] if shape is None or axis is None else [other for other in range(axis, len(shape)) if shape[other] != 1]
    if given == -1 or (axis is not None and len(long) <= 1):
        job.edit(axis=long[0] if long and long[0] != axis else given)
        return
    rows = rewrite.like(node, rewrite.op("Flatten", data, axis=given), axis=1)
    restored = rewrite.op("Reshape", rows, rewrite.op("Shape", data), allowzero=1 if rewrite.opset >= 14 else None)
    rewrite.replace(node, [restored])


@_at(13, "MeanVarianceNormalization")
def _default_axes(job: Upgrade) -> None:
    """ONNX's checker cannot expand its new definition with the attribute left out."""
    job.edit(axes=job.node.attrs.get("axes", [0, 2, 3]))


@_at(16, "RoiAlign")
def _roi_align(job: Upgrade) -> None:
    job.edit(coordinate_transformation_mode="output_half_pixel")


@_at(18, "Split")
def _equal_split(job: Upgrade) -> None:
    if job.node.input(1) is ABSENT:
        job.edit(num_outputs=len(job.node.outputs))


@_at(20, "DFT")
def _dft_axis(job: Upgrade) -> None:
    node = job.node
    job.edit(node.inputs[0], node.input(1), job.rewrite.constant(node.attrs.get("axis", 1), "int64"), axis=None)


@_at(20, "GridSample")
def _grid_sample_modes(job: Upgrade) -> None:
    job.edit(mode=job.node.attrs.get("mode", "bilinear").removeprefix("bi"))


@_at(21, "GroupNormalization")
def _group_norm_parameters(job: Upgrade) -> None:
    """Scale and bias used to be given for each group, and now are for each channel."""
    rewrite, (data, *parameters) = job.rewrite, job.node.inputs
    width = rewrite.op("Div", rewrite.op("Shape", data, start=1, end=2), rewrite.ints([job.node.attrs["num_groups"]]))
    columns = [rewrite.op("Unsqueeze", value, rewrite.ints([1])) for value in parameters]
    job.edit(data, *(rewrite.op("Reshape", rewrite.op("Expand", c, width), rewrite.ints([-1])) for c in columns))


@_at(21, "DequantizeLinear")
def _requantize_after_layout(job: Upgrade) -> None:
    """ONNX Runtime quantizes again what a layout op makes of this, and from opset 21 on that fails to load for int8.

    It leaves alone a pair that is already there, and the pair changes no value.
    """
    node, rewrite = job.node, job.rewrite
    data, scale, zero = (node.input(port) for port in range(3))
    if _origin(data, "Cast", "QuantizeLinear").const is not None or scalar_of(_origin(zero, "Cast")) is None:
        return
    if (dtype_of(scale), dtype_of(zero)) != ("float32", "int8") or not 1e-30 < (scalar_of(_origin(scale)) or 0) < 1e30:
        return
    pending = [node.output]
    while pending:
        for reader, port in list(pending.pop().uses):
            if port or reader.graph is not node.graph or not reader.is_op(*_REQUANTIZED, "Flatten", "Identity"):
                continue
            value, uses = reader.output, list(reader.output.uses)
            if reader.op in _REQUANTIZED and not any(later.is_op("QuantizeLinear") for later, _ in uses):
                value = rewrite.op("DequantizeLinear", rewrite.op("QuantizeLinear", value, scale, zero), scale, zero)
                for later, later_port in uses:
                    rewrite.graph.set_input(later, later_port, value)
            pending.append(value)


def _origin(value: Value, *through: str) -> Value:
    """What a value is made from by Identity and these ops, which a runtime folds before it looks."""
    while (node := value.produced_by("Identity", *through)) is not None:
        value = node.inputs[0]
    return value


@_at(23, "QuantizeLinear")
def _division_precision(job: Upgrade) -> None:
    """It used to divide in float32, and now does in its scale's type, which lands on other integers."""
    if dtype_of(job.node.inputs[1]) in ("float16", "bfloat16"):
        job.edit(precision=TensorProto.FLOAT)


@_at(29, "HammingWindow")
def _hamming_coefficients(job: Upgrade) -> None:
    job.edit(alpha=25 / 46, beta=21 / 46)
