"""Builds the compressed model for a choice of forms, one layer at a time."""

import gc
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphmill.engine.compress.calibration import Calibration
from graphmill.engine.compress.chains import ChainNode, rounded_activations
from graphmill.engine.compress.editing import Editor, LayerEdit
from graphmill.engine.compress.encoding import Encoded, blank, encode, row_chunks
from graphmill.engine.compress.forms.base import Choice
from graphmill.engine.compress.layers import LARGEST_BIAS, Layer, Use, channel_bias, contiguous
from graphmill.engine.compress.ranges import Range
from graphmill.engine.ir import Array, Model, Node, Value
from graphmill.engine.runtime.stored_values import store
from graphmill.engine.shapes.facts import kind_of
from graphmill.engine.spec.target import TargetSpec


class RoundedWeight(NamedTuple):
    encoded: Encoded
    shift: Array | None = None
    """What the rounding adds to each channel on average, if the layer has a bias that can make up for it."""


class Built(NamedTuple):
    model: Model
    refused: list[Layer]
    """The layers that stayed float, because the target did not take their forms."""


@dataclass
class Builder:
    """Makes compressed copies of one model. Each weight is rounded once for each encoding, and kept in `scratch`."""

    model: Model
    calibration: Calibration
    target: TargetSpec | None = None
    scratch: Path | None = None
    _rounded: dict[object, Mapping[str, RoundedWeight]] = field(default_factory=dict)

    def build(
        self, choices: Mapping[Layer, Choice], chained: Iterable[ChainNode] = (), folder: Path | None = None
    ) -> Built:
        """`chained` are the nodes that read and write int8. The copy's large weights lie in `folder`."""
        editor, refused, members = Editor(self.model, self.target, folder), [], list(chained)
        for layer, choice in choices.items():
            group = [layer, layer.partner] if choice.form.is_joint and layer.partner else [layer]
            if layer is min(group, key=lambda one: one.uses[0].port):
                weights = {one: self._rounded_weight(one, choice) for one in group}
                if not editor.attempt(layer.node, partial(self._edit, editor, choice, weights)):
                    refused += group
        for member in members:
            if member.layer is None:
                editor.attempt(member.node, partial(editor.round_around, member, self.calibration.ranges))
        _shield_float_layers(editor, self.model, {member.node for member in members})
        return Built(editor.finish(), refused)

    def accepted(self, wanted: Iterable[tuple[Layer, Choice]]) -> list[bool]:
        """Asks the rewriter about each choice, on the real graph but without rounding, once for each kind of layer."""
        editor, answers, known = Editor(self.model, self.target), [], dict[Hashable, bool]()
        kind = cache(lambda layer: (*(_kind_of_use(editor.node(use.node), use) for use in layer.uses), layer.layout))
        for layer, choice in wanted:
            group = [layer, layer.partner] if choice.form.is_joint and layer.partner else [layer]
            group.sort(key=lambda one: one.uses[0].port)
            if (key := (kind(layer), choice.form, choice.basis and choice.basis.block)) not in known:
                weights = {one: RoundedWeight(blank(one.layout, choice.form.encoding)) for one in group}
                known[key] = editor.attempt(layer.node, partial(self._edit, editor, choice, weights), keep=False)
                gc.collect(0)  # the nodes that were undone refer to each other, and to arrays as large as the weight
            answers.append(known[key])
        editor.finish()
        return answers

    def _edit(self, editor: Editor, choice: Choice, weights: Mapping[Layer, RoundedWeight]) -> None:
        edit, *partner = (
            LayerEdit(editor, layer, weight.encoded, self._ranges(layer, choice), choice.basis)
            for layer, weight in weights.items()
        )
        edit.partner = next(iter(partner), None)
        layer, rewrite, shift = edit.layer, editor.rewrite, weights[edit.layer].shift
        for use, node in edit.readers(only_products=True):
            if choice.basis:
                rewrite.set_input(node, 0, edit.in_basis(node.inputs[0]))
            if shift is not None and (bias := replace(layer, uses=[use]).bias) is not None:
                adder, port = editor.node(bias[0]), bias[1]
                corrected = adder.inputs[port].array() - shift * node.attrs.get("alpha", 1) / node.attrs.get("beta", 1)
                rewrite.set_input(adder, port, rewrite.constant(corrected, layer.tensor.dtype))
        choice.form.build(edit)

    def _ranges(self, layer: Layer, choice: Choice) -> dict[Value, Range]:
        found = self.calibration
        ranges = {value: found.ranges[value] for value in rounded_activations(layer) if choice.form.is_calibrated}
        ranges |= choice.form.own_ranges(layer, found)
        if choice.basis and (own := ranges.get(x := layer.node.inputs[0])):
            ranges[x] = found.inputs[layer].smoothed_range(choice.basis.factors, is_signed=own.is_signed)
        return ranges

    def _rounded_weight(self, layer: Layer, choice: Choice) -> RoundedWeight:
        if self.scratch is None:
            return self._round(layer, choice)
        key = layer, choice.form.encoding, choice.form.is_calibrated, bool(self._ranges(layer, choice)), choice.basis
        if key not in self._rounded:
            self._rounded[key] = store({"weight": self._round(layer, choice)}, self.scratch)
        return self._rounded[key]["weight"]

    def _round(self, layer: Layer, choice: Choice, factor: float = 1) -> RoundedWeight:
        """Rounds the layer's matrix, or a multiple of it."""
        found, matrix, summary = self.calibration, contiguous(layer.matrix()), self.calibration.inputs.get(layer)
        matrix = matrix if factor == 1 else factor * matrix
        if basis := choice.basis:
            matrix = basis.of_weights(matrix, layer.by_column(basis.factors))
        importance, least_scales = found.importance(layer, basis), self._scales_that_keep_biases(layer, choice)
        encoded = encode(matrix, choice.form.encoding, importance, least_scales, found.feedback_in(layer, basis))
        if summary is None or layer.bias is None:
            return RoundedWeight(encoded)
        means = np.broadcast_to(layer.by_column(basis.of_inputs(summary.mean) if basis else summary.mean), matrix.shape)
        shifts = [np.einsum("ck,ck->c", encoded.decoded(at) - matrix[at], means[at]) for at in row_chunks(matrix)]
        return RoundedWeight(encoded, np.concatenate(shifts))

    def _scales_that_keep_biases(self, layer: Layer, choice: Choice) -> Array:
        """A bias counts in steps of the input's scale times the weight's, which overflows in a nearly dead channel."""
        lowest, ranges = np.zeros(layer.layout.channels), self._ranges(layer, choice)
        for use in layer.products if ranges else ():
            if (bias := channel_bias(use.node, layer.layout.channels)) is not None:
                lowest = np.maximum(lowest, abs(bias) / (float(ranges[use.node.inputs[0]].scale) * LARGEST_BIAS))
        return lowest


def _kind_of_use(node: Node, use: Use) -> Hashable:
    return kind_of(node), node.graph, use.port, use.is_transposed, use.role


def _shield_float_layers(editor: Editor, model: Model, chained: set[Node]) -> None:
    """Keeps ONNX Runtime from quantizing a float layer between two int8 ones, with one scale for all channels.

    It does so if the layer's input comes straight from DequantizeLinear. A Sum of one input hides that. An
    AveragePool that is faster as float needs the same.
    """

    def shield(node: Node) -> None:
        editor.rewrite.set_input(node, 0, editor.rewrite.op("Sum", node.inputs[0]))

    for original in model.graph.all_nodes() if chained else ():
        if original in chained or not original.is_op("Conv", "ConvTranspose", "Gemm", "AveragePool"):
            continue
        node = editor.node(original)
        if node.graph is None or node.input(1).produced_by("DequantizeLinear"):
            continue
        readers = node.output.readers
        if len(readers) == 1 and readers[0].is_op("Relu", "Clip"):
            readers = readers[0].output.readers
        if node.inputs[0].produced_by("DequantizeLinear") and any(r.is_op("QuantizeLinear") for r in readers):
            editor.attempt(original, partial(shield, node))
