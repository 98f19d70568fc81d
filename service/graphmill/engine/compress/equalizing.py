"""Cross-layer equalization: gives the channels of activations between convolutions more alike ranges, at no cost.

An int8 activation has one range for all channels, so loud channels leave few levels to the others. A channel can be
divided by a factor in the Convs that make it, and multiplied by it in those that read it.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from graphmill.engine.compress.editing import Editor
from graphmill.engine.compress.layers import Layer, find_layers, has_constant_bias
from graphmill.engine.ir import Array, Model, Node, Value
from graphmill.engine.shapes.facts import shape_of
from graphmill.engine.shapes.inference import end_inference, infer_model

Observe = Callable[[Model, Sequence[Value]], Iterable[Mapping[Value, Array]]]
"""Yields the given tensors of a model for each sample."""

_PASSING_OPS = "Relu", "LeakyRelu", "MaxPool", "AveragePool"
"""Scaling a channel of the input scales that channel of the output."""
_POOLING_OPS = "GlobalAveragePool", "GlobalMaxPool", "ReduceMean"
"""Their output is so small that a Mul can restore it."""
_STRENGTH, _QUIETEST_SHARE = 0.75, 0.3
"""Other inputs may use a quiet channel more than the samples do, so channels are not made fully equal."""


def equalized(model: Model, kept: Collection[Node], observe: Observe) -> Model:
    """Returns a copy that computes the same outputs. The `kept` nodes stay as they are."""
    convolutions = {
        layer.node: layer
        for layer in find_layers(model)
        if layer.is_conv and layer.is_float32 and len(layer.uses) == 1 and has_constant_bias(layer.node)
        if layer.node.graph is model.graph and layer.node not in kept
    }
    infer_model(model)
    groups = _groups(model, convolutions)
    end_inference(model)
    if not groups:
        return model
    peaks: dict[Value, Array] = {}
    for arrays in observe(model, [value for group in groups for value in group if not _is_clamped(value)]):
        for value, array in arrays.items():
            per_channel = abs(array.reshape(*array.shape[:2], -1)).max(axis=(0, 2))
            peaks[value] = np.maximum(peaks.get(value, per_channel), per_channel)
    factors = {value: found for group in groups if (found := _factors(group, peaks)) is not None for value in group}
    editor = Editor(model)
    editor.attempt(model.graph.sink, partial(_rescale, editor, model, convolutions, factors))
    return editor.finish()


def _groups(model: Model, convolutions: Collection[Node]) -> list[list[Value]]:
    """Returns the sets of tensors that must share their factors, and that only Convs make and finally read."""
    group_of: dict[Value, list[Value]] = {}
    for node in model.graph.nodes:
        passed = _passed_inputs(node)
        if node in convolutions or (passed and all(value in group_of for value in passed)):
            group = [node.output, *dict.fromkeys(member for value in passed for member in group_of[value])]
            group_of.update(dict.fromkeys(group, group))

    def can_undo(reader: Node, port: int, value: Value) -> bool:
        if reader in convolutions or (reader.graph is model.graph and _pools_each_channel(reader)):
            return port == 0
        return value in _passed_inputs(reader) and reader.output in group_of

    distinct = {id(group): group for group in group_of.values()}.values()
    return [group for group in distinct if all(can_undo(*use, value) for value in group for use in value.uses)]


def _passed_inputs(node: Node) -> Sequence[Value]:
    """Returns the inputs whose factors a node passes on to its output."""
    if node.is_op(*_PASSING_OPS) and len(node.outputs) == 1:
        return node.inputs[:1]
    if node.is_op("Mul"):  # by a gate, as in squeeze-and-excitation
        gated = [value for value in node.inputs if not value.produced_by("Sigmoid", "HardSigmoid")]
        return gated if len(gated) == 1 and _has_channels_of(gated[0], node.output) else ()
    return node.inputs if node.is_op("Add") and all(_has_channels_of(x, node.output) for x in node.inputs) else ()


def _pools_each_channel(node: Node) -> bool:
    return node.is_op(*_POOLING_OPS) and _has_channels_of(node.inputs[0], node.output)


def _has_channels_of(value: Value, other: Value) -> bool:
    first, second = shape_of(value) or (), shape_of(other) or ()
    return len(first) == len(second) > 2 and first[1] == second[1] != 1


def _is_clamped(value: Value) -> bool:
    """A tensor that only a Relu reads is never rounded itself."""
    return value.sole_reader is not None and value.sole_reader.is_op("Relu")


def _factors(group: Sequence[Value], peaks: Mapping[Value, Array]) -> Array | None:
    seen = [peaks[value] for value in group if value in peaks]
    if not seen or not all(np.isfinite(found).all() and found.any() for found in seen):
        return None
    shares = np.max([found / found.max() for found in seen], axis=0)
    typical = np.median(shares[shares > 0])
    return np.asarray((np.where(shares > 0, shares / typical, 1).clip(_QUIETEST_SHARE) ** _STRENGTH), "float32")


def _rescale(editor: Editor, model: Model, convolutions: Mapping[Node, Layer], factors: Mapping[Value, Array]) -> None:
    """Makes a second node for each that reads or writes a scaled tensor. The first ones are then left unread."""
    rewrite, scaled = editor.rewrite, dict[Value, Value]()
    for original in model.graph.nodes:
        before, after = factors.get(original.input(0)), factors.get(original.output)
        if before is None and after is None:
            continue
        rewrite.at(node := editor.node(original))
        inputs = [scaled.get(value, own) for value, own in zip(original.inputs, node.inputs, strict=True)]
        if layer := convolutions.get(original):
            divisors = np.ones(1, "float32") if after is None else after
            matrix = layer.matrix() * (1 if before is None else layer.by_column(before)) / divisors[:, None]
            biases = [bias / divisors for bias in [original.input(2).array()] if bias is not None]
            inputs[1:] = map(rewrite.constant, [layer.layout.as_weight(matrix), *biases])
            inputs[1].name = layer.weight.name
        result = rewrite.like(node, *inputs)
        if after is not None:
            scaled[original.output] = result
            continue
        if layer is None and before is not None:
            ones = [1] * (len(shape_of(node.output) or ()) - 2)
            result = rewrite.op("Mul", result, rewrite.constant(before.reshape(-1, *ones)))
        rewrite.replace(node, [result])
