"""Builds the compressed model for a choice of forms, one layer at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from onnx import TensorProto

from graphmill.engine.compress.calibration import Calibration
from graphmill.engine.compress.chains import Step
from graphmill.engine.compress.editing import MICROSOFT, Draft, graph_of
from graphmill.engine.compress.encoding import Encoded, encode
from graphmill.engine.compress.forms import Choice
from graphmill.engine.compress.layers import Layer, Use
from graphmill.engine.compress.ranges import Range
from graphmill.engine.compress.storage import StoredWeight
from graphmill.engine.formats.onnx.binding import bind_names
from graphmill.engine.ir import Array, Graph, Model, Node, Value
from graphmill.engine.ir.node import ABSENT

_LARGEST_BIAS = 2**30
"""A static layer adds its bias as an int32, which must leave room for the sum."""
_LSTM_PORTS = {1: (1, 8, 9), 2: (2, 10, 11)}
"""Where DynamicQuantizeLSTM takes the levels, scales and zero points of the weight that LSTM takes at each port."""


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a compressed model."""

    choices: Mapping[Layer, Choice]
    """The layers that are missing stay float."""
    steps: Sequence[Step] = ()
    """The convolutions and light ops that read and write int8."""
    calibration: Calibration = field(default_factory=Calibration)
    corrects_biases: bool = False
    may_add_sum: bool = True
    """Whether the target runs Sum, which shields float layers."""


def build(model: Model, recipe: Recipe, folder: Path | None = None) -> Model:
    """Returns a compressed copy of the model. Its large weights lie in `folder`."""
    builder = _Builder(Draft(model, folder), recipe)
    builder.connect_steps()
    for layer, choice in recipe.choices.items():
        builder.compress(layer, choice)
    builder.convert_lstms()
    if recipe.may_add_sum:
        builder.shield_float_layers()
    bind_names(builder.draft.model)
    return builder.draft.model


class _Builder:
    def __init__(self, draft: Draft, recipe: Recipe) -> None:
        self.draft, self._recipe, self._calibration = draft, recipe, recipe.calibration

    def connect_steps(self) -> None:
        """Puts QuantizeLinear and DequantizeLinear around each step, which engines read as an int8 op."""
        draft, ranges, rounded = self.draft, self._calibration.ranges, dict[tuple[Value, Graph], Value]()
        for step in self._recipe.steps:
            node = draft.node(step.node)
            for port, value in enumerate(step.inputs):
                if (value, graph_of(node)) not in rounded:
                    rounded[value, graph_of(node)] = self._round(node, node.inputs[port], ranges[value])
                draft.set_input(node, port, rounded[value, graph_of(node)])
            for result in step.results:
                if readers := list(draft.values[result].uses):
                    rounded[result, graph_of(node)] = self._round(node, draft.values[result], ranges[result])
                    draft.reroute(readers, rounded[result, graph_of(node)])
                else:  # a Split counts as an int8 op only if its unused outputs are quantized too
                    self._quantize(node, draft.values[result], ranges[result])

    def compress(self, layer: Layer, choice: Choice) -> None:
        form, matrix, summary = choice.form, layer.matrix(), self._calibration.inputs.get(layer)
        factors = self._calibration.factors[layer] if choice.evened else np.ones(1, "float32")
        corrects = self._recipe.corrects_biases and layer.bias is not None
        if choice.evened:
            matrix = matrix * layer.by_column(factors)
            self._divide_input(layer, factors)
        importance = layer.by_column(summary.importance(without_mean=corrects) / factors**2) if summary else None
        ranges = {use: self._input_range(layer, use, choice) for use in layer.products if form.kernel == "static"}
        encoded = encode(matrix, form, importance, self._scales_that_keep_biases(layer, ranges))
        if corrects and summary:
            self._correct_bias(layer, matrix, encoded, layer.by_column(summary.mean / factors))
        stored = StoredWeight(self.draft, layer, form, encoded)
        for use in layer.uses:
            node = self.draft.node(use.node)
            if use.role == "product" and form.kernel in ("dynamic", "blocks"):
                product = stored.dynamic_product if form.kernel == "dynamic" else stored.block_product
                self._replace_product(node, product(node, node.inputs[0]))
            elif form.kernel == "lstm":
                for port, operand in zip(_LSTM_PORTS[use.port], stored.lstm_operands(), strict=True):
                    self.draft.set_input(node, port, operand)
            elif use.role == "lookup" and (rows := stored.rows(node, node.inputs[1])):
                self.draft.replace(node, rows)
            else:
                weight = stored.as_float(node)
                weight = self.draft.op(node, "Transpose", weight) if use.is_transposed else weight
                self.draft.set_input(node, use.port, weight)
            if use in ranges:
                self._make_static(node, ranges[use], stored.channel_scales)
            elif form.kernel == "half":
                self._compute_in_float16(node)

    def convert_lstms(self) -> None:
        """Gives the integer kernel to each LSTM whose weights have been prepared for it."""
        choices = self._recipe.choices
        for node in dict.fromkeys(layer.node for layer, choice in choices.items() if choice.form.kernel == "lstm"):
            attrs = {name: content for name, content in node.attrs.items() if name != "layout"}
            self.draft.change_op(self.draft.node(node), "DynamicQuantizeLSTM", attrs, MICROSOFT)

    def shield_float_layers(self) -> None:
        """Keeps ONNX Runtime from quantizing a float layer between two int8 ones, with one scale for all channels.

        It does so if the layer's input comes straight from DequantizeLinear. A Sum of one input hides that. An
        AveragePool that is faster as float needs the same.
        """
        steps = {self.draft.node(step.node) for step in self._recipe.steps}
        for node in list(self.draft.model.graph.all_nodes()):
            is_int8 = node in steps or node.input(1).produced_by("DequantizeLinear")
            if is_int8 or not node.is_op("Conv", "ConvTranspose", "Gemm", "AveragePool"):
                continue
            readers = node.output.readers
            if len(readers) == 1 and readers[0].is_op("Relu", "Clip"):
                readers = readers[0].output.readers
            if node.inputs[0].produced_by("DequantizeLinear") and any(r.is_op("QuantizeLinear") for r in readers):
                self.draft.set_input(node, 0, self.draft.op(node, "Sum", node.inputs[0]))

    def _quantize(self, at: Node, value: Value, range: Range) -> Node:
        return self.draft.add(at, "QuantizeLinear", value, range.scale, range.zero_point)

    def _round(self, at: Node, value: Value, range: Range) -> Value:
        quantize = self._quantize(at, value, range)
        return self.draft.op(at, "DequantizeLinear", quantize.output, *quantize.inputs[1:])

    def _divide_input(self, layer: Layer, factors: Array) -> None:
        node = self.draft.node(layer.node)
        shape = [-1, *[1] * (len(layer.layout.shape) - 2)] if layer.is_conv else [-1]
        self.draft.set_input(node, 0, self.draft.op(node, "Mul", node.inputs[0], (1 / factors).reshape(shape)))

    def _input_range(self, layer: Layer, use: Use, choice: Choice) -> Range:
        found = self._calibration.ranges[use.node.inputs[0]]
        if not choice.evened:
            return found
        return self._calibration.inputs[layer].evened_range(self._calibration.factors[layer], is_signed=found.is_signed)

    def _scales_that_keep_biases(self, layer: Layer, ranges: Mapping[Use, Range]) -> Array:
        """A bias counts in steps of the input's scale times the weight's, which overflows in a nearly dead channel."""
        lowest = np.zeros(layer.layout.channels)
        for use, range in ranges.items():
            if (bias := _channel_bias(use.node, layer.layout.channels)) is not None:
                lowest = np.maximum(lowest, abs(bias) / (float(range.scale) * _LARGEST_BIAS))
        return lowest

    def _correct_bias(self, layer: Layer, matrix: Array, encoded: Encoded, mean: Array) -> None:
        """Subtracts what the rounding of the weights adds to each channel on average."""
        assert layer.bias is not None
        node, port = self.draft.node(layer.bias[0]), layer.bias[1]
        errors = encoded.decoded()
        errors -= matrix
        errors *= mean
        shift = errors.sum(axis=1) * node.attrs.get("alpha", 1) / node.attrs.get("beta", 1)
        old = node.input(port).array()
        corrected = np.asarray(-shift if old is None else old - shift, "float32")
        self.draft.set_input(node, port, self.draft.constant(f"{layer.weight.name}_bias", corrected))

    def _make_static(self, node: Node, range: Range, weight_scales: Array) -> None:
        if node.op != "Conv":  # a Conv is a step, and already connected
            self.draft.set_input(node, 0, self._round(node, node.inputs[0], range))
        # Engines with symmetric activations dequantize no int32, and round a float bias themselves.
        if not range.is_signed and (bias := _channel_bias(node, len(weight_scales))) is not None:
            scales = range.scale * weight_scales
            levels = np.rint(bias / scales).clip(-1.5 * _LARGEST_BIAS, 1.5 * _LARGEST_BIAS).astype("int32")
            self.draft.set_input(node, 2, self.draft.op(node, "DequantizeLinear", levels, scales, axis=0))

    def _compute_in_float16(self, node: Node) -> None:
        draft, output, readers = self.draft, node.output, list(node.output.uses)
        draft.set_input(node, 0, draft.op(node, "Cast", node.inputs[0], to=TensorProto.FLOAT16))
        if (bias := node.input(2).array()) is not None:
            draft.set_input(node, 2, draft.constant(f"{node.name}_bias", bias.astype("float16")))
        draft.reroute(readers, draft.op(node, "Cast", output, to=TensorProto.FLOAT))
        output.type = replace(output.type, dtype="float16")

    def _replace_product(self, node: Node, product: Value) -> None:
        """Replaces a MatMul or a Gemm, given the product of its first two inputs."""
        op, added = self.draft.op, node.input(2)
        alpha, beta = (np.array(node.attrs.get(name, 1), "float32") for name in ("alpha", "beta"))
        if alpha != 1:
            product = op(node, "Mul", product, alpha)
        if added is not ABSENT and beta != 0:
            product = op(node, "Add", product, added if beta == 1 else op(node, "Mul", added, beta))
        self.draft.replace(node, product)


def _channel_bias(node: Node, channels: int) -> Array | None:
    """Returns the bias of a Conv or a Gemm, if it has one number for each channel."""
    bias = node.input(2).array()
    return bias.astype("float64") if bias is not None and bias.shape == (channels,) else None
