"""Tries each form on a model of one layer, to see whether the target takes it and how long it runs.

Layers of the same kind and shape share one probe, and so do the two weights of an LSTM.
"""

from collections.abc import Hashable, Mapping, Sequence
from math import prod

import numpy as np

from graphmill.engine.compress.building import Recipe, build
from graphmill.engine.compress.calibration import Calibration
from graphmill.engine.compress.chains import find_steps
from graphmill.engine.compress.editing import Draft
from graphmill.engine.compress.forms import Choice, Form
from graphmill.engine.compress.layers import Layer, Layout, Use, find_layers
from graphmill.engine.compress.ranges import Range
from graphmill.engine.cost.testbed import Testbed
from graphmill.engine.ir import Array, Graph, Model, Node, TensorType, Value
from graphmill.engine.runtime.runner import Runner, Values
from graphmill.engine.runtime.speed import time_in_turns
from graphmill.engine.shapes.planning import planning_types
from graphmill.engine.spec.target import TargetSpec
from graphmill.engine.targets import Cause, Target

Shapes = Mapping[Value, tuple[int, ...]]

_MAX_ELEMENTS = 2**22
"""A larger matrix is probed with fewer channels, and its time is scaled up."""
_ASSUMED_SIDE = 32
_CONVERTED_SHAPE = 1, 64, 48, 48
_TIMING_SECONDS = 3


class Probe:
    def __init__(self, model: Model, layer: Layer, shapes: Shapes, *, is_signed: bool) -> None:
        self._draft = _empty_draft(model)
        self.feed: Values = {"x": _random(input_shape(layer, shapes))} if layer.is_timed else {}
        graph = self._draft.model.graph
        for name, array in self.feed.items():
            graph.add_input(Value(name, TensorType("float32", array.shape)))
        self._layers = self._add_lstm(layer.node) if layer.partner else [self._add_layer(layer)]
        self.elements = sum(probed.tensor.size for probed in self._layers)
        """The size of the probe's weights. A layer's time is the probe's, scaled to the layer's own size."""
        graph.set_outputs([use.node.output for use in self._layers[0].uses])
        self._calibration = Calibration(
            ranges=dict.fromkeys([*graph.inputs, graph.outputs[0]], Range(-1, 1, is_signed))
        )

    def in_form(self, form: Form | None) -> Model:
        model, layers = self._draft.model, self._layers
        if form is None:
            return model
        steps = find_steps(model, layers) if form.kernel == "static" and layers[0].is_conv else []
        return build(model, Recipe(dict.fromkeys(layers, Choice(form)), steps, self._calibration))

    def fits(self, form: Form, spec: TargetSpec) -> bool:
        """Checks whether the target takes the nodes that the form adds."""
        model = self.in_form(form)
        target = Target(spec, model, planning_types(model).__getitem__)
        added = [node for node in model.graph.nodes if self._draft.model.graph.node(node.name) is None]
        return all(obstacle.cause is Cause.PLACEMENT for node in added for obstacle in target.obstacles(node))

    def _add_layer(self, layer: Layer) -> Layer:
        layout = layer.layout
        if len(layout.shape) == 2 and layer.tensor.size > _MAX_ELEMENTS:
            channels = max(_MAX_ELEMENTS // layout.width, 1)
            shape = (layout.width, channels) if layout.axis else (channels, layout.width)
            layout = Layout(shape, shape, layout.channel_axes)
        weight = self._draft.constant("weight", _random(layout.shape))
        uses = [self._add_reader(use, weight, layout) for use in _distinct_uses(layer)]
        assert weight.const is not None
        return Layer(weight, weight.const, layout, uses)

    def _add_lstm(self, node: Node) -> list[Layer]:
        graph = self._draft.model.graph
        weights = [_random(weight.const.shape) for weight in node.inputs[1:3] if weight.const]
        self._draft.add(graph.sink, "LSTM", graph.inputs[0], *weights, **node.attrs)
        return find_layers(self._draft.model)

    def _add_reader(self, use: Use, weight: Value, layout: Layout) -> Use:
        draft, graph = self._draft, self._draft.model.graph
        weight = draft.op(graph.sink, "Transpose", weight) if use.is_transposed else weight
        if use.role == "product":
            biases = [] if use.node.op == "MatMul" else [np.ones(layout.channels, "float32")]
            node = draft.add(graph.sink, use.node.op, graph.inputs[0], weight, *biases, **use.node.attrs)
            return use._replace(node=node)
        if use.role == "lookup":
            return use._replace(node=draft.add(graph.sink, "Gather", weight, np.zeros(1, "int64")))
        return use._replace(node=draft.add(graph.sink, "Identity", weight), port=0)


def signature(layer: Layer, shapes: Shapes) -> Hashable:
    """Returns a key that is equal for layers that can share a probe."""
    uses = tuple((use.role, use.is_transposed) for use in _distinct_uses(layer))
    return (
        frozenset([layer.layout, layer.partner.layout]) if layer.partner else layer.layout,
        uses,
        layer.node.op,
        repr(layer.node.attrs),
        input_shape(layer, shapes) if layer.is_timed else None,
    )


def input_shape(layer: Layer, shapes: Shapes) -> tuple[int, ...]:
    """Returns the shape of a timed layer's input. Where it was not observed, as in a Loop, a small one is assumed."""
    node, layout = layer.node, layer.layout
    if node.inputs[0] in shapes:
        return shapes[node.inputs[0]]
    if layer.is_conv:
        return 1, layout.shape[1] * node.attrs.get("group", 1), *(_ASSUMED_SIDE * side for side in layout.shape[2:])
    if layer.partner:
        return 1, 1, (layer if layer.uses[0].port == 1 else layer.partner).layout.width
    return *layout.shape[:-2], 1, layout.width


def time_forms(
    testbed: Testbed, model: Model, wanted: Sequence[tuple[Probe, Form | None]]
) -> tuple[dict[tuple[Probe, Form | None], float], float]:
    """Returns the seconds of each probe in each form, and the seconds for converting one element to or from int8."""
    runs = [(testbed.open(probe.in_form(form), "one layer"), probe.feed) for probe, form in wanted]
    *seconds, converting = time_in_turns([*runs, _conversion_run(testbed, model)], _TIMING_SECONDS)
    return dict(zip(wanted, seconds, strict=True)), converting / prod(_CONVERTED_SHAPE) / 2


def _conversion_run(testbed: Testbed, model: Model) -> tuple[Runner, Values]:
    """Converts a tensor to int8 and back. ONNX Runtime's int8 Conv also needs the channels last."""
    draft, range = _empty_draft(model), Range(-1, 1)
    draft.model.opsets[""] = max(model.opset, 13)
    graph = draft.model.graph
    x = graph.add_input(Value("x", TensorType("float32", _CONVERTED_SHAPE)))
    integers = draft.op(graph.sink, "QuantizeLinear", x, range.scale, range.zero_point)
    moved = draft.op(graph.sink, "Transpose", integers, perm=[0, 2, 3, 1])
    graph.set_outputs([draft.op(graph.sink, "DequantizeLinear", moved, range.scale, range.zero_point)])
    return testbed.open(draft.model, "a conversion to int8"), {"x": _random(_CONVERTED_SHAPE)}


def _distinct_uses(layer: Layer) -> list[Use]:
    first_of_each_role = {use.role: use for use in reversed(layer.uses)}
    return sorted(first_of_each_role.values(), key=layer.uses.index)


def _empty_draft(model: Model) -> Draft:
    return Draft(Model(Graph("probe"), opsets={"": model.opset}, ir_version=max(model.ir_version, 4)))


def _random(shape: tuple[int, ...]) -> Array:
    return np.random.default_rng(0).random(shape, "float32") - 0.5
