"""Runs each form on a model of one layer, to see whether the runtime takes it and how long it needs.

Layers of the same kind and shape share one probe, and so do the two weights of an LSTM.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from graphmill.engine.compress.building import Builder
from graphmill.engine.compress.calibration import Calibration
from graphmill.engine.compress.forms.base import Choice, Form
from graphmill.engine.compress.layers import Layer, Layout, Use, find_layers
from graphmill.engine.compress.ranges import Range
from graphmill.engine.cost.testbed import Testbed
from graphmill.engine.ir import Array, Graph, Model, Node, Tensor, TensorType, Value
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.job_runtime import JobRuntime
from graphmill.engine.runtime.protocol import ONE_THREAD, Settings, Values
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.runtime.speed import time_in_turns

Shapes = Mapping[Value, tuple[int, ...]]

_MAX_ELEMENTS = 2**22
"""A larger matrix is probed with fewer channels, and its time is scaled up."""
_ASSUMED_SIDE = 32
_CONVERTED_SHAPE = 1, 64, 48, 48
_TIMING_SECONDS = 1


class Probe:
    def __init__(self, model: Model, layer: Layer, shapes: Shapes, *, is_signed: bool) -> None:
        self._model, dtype = _empty_model(model), layer.tensor.dtype
        self.feed: Values = {"x": _random(input_shape(layer, shapes), dtype)} if layer.is_timed else {}
        graph = self._model.graph
        for name, array in self.feed.items():
            graph.add_input(Value(name, TensorType(dtype, array.shape)))
        self._layers = self._add_lstm(layer.node) if layer.partner else [self._add_layer(layer)]
        self.elements = sum(probed.tensor.size for probed in self._layers)
        """The size of the probe's weights. A layer's time is the probe's, scaled to the layer's own size."""
        _set_outputs(graph, [use.node.output for use in self._layers[0].uses], dtype)
        ranges = dict.fromkeys([*graph.inputs, graph.outputs[0]], Range(-1, 1, is_signed))
        self._builder = Builder(self._model, Calibration(ranges=ranges))

    def model(self, form: Form | None) -> Model:
        """Returns the layer as float or in a form."""
        return self._builder.build(dict.fromkeys(self._layers, Choice(form))).model if form else self._model

    def open(self, form: Form | None, runtime: JobRuntime, settings: Settings = ONE_THREAD) -> Runner | None:
        """Returns a session of that model, or None if the runtime cannot run it."""
        with suppress(RunError):
            session = runtime.open(self.model(form), "one layer", settings)
            session.run(self.feed)
            return session
        return None

    def _add_layer(self, layer: Layer) -> Layer:
        layout = layer.layout
        if len(layout.shape) == 2 and layer.tensor.size > _MAX_ELEMENTS:
            channels = max(_MAX_ELEMENTS // layout.width, 1)
            shape = (layout.width, channels) if layout.axis else (channels, layout.width)
            layout = Layout(shape, shape, layout.channel_axes)
        tensor = Tensor.of(_random(layout.shape, layer.tensor.dtype))
        weight = self._model.graph.add_constant(Value("weight", tensor.type, tensor))
        return Layer(weight, tensor, layout, [self._add_reader(use, weight, layout) for use in _distinct_uses(layer)])

    def _add_lstm(self, node: Node) -> list[Layer]:
        weights = [_random(weight.const.shape, weight.const.dtype) for weight in node.inputs[1:3] if weight.const]
        _add(self._model.graph, "LSTM", self._model.graph.inputs[0], *weights, **node.attrs)
        return find_layers(self._model)

    def _add_reader(self, use: Use, weight: Value, layout: Layout) -> Use:
        graph = self._model.graph
        read = _add(graph, "Transpose", weight).output if use.is_transposed else weight
        if use.role == "product":
            biases = [] if use.node.op == "MatMul" else [np.ones(layout.channels, weight.type.dtype)]
            return use._replace(node=_add(graph, use.node.op, graph.inputs[0], read, *biases, **use.node.attrs))
        if use.role == "lookup":
            return use._replace(node=_add(graph, "Gather", read, np.zeros(1, "int64")))
        return use._replace(node=_add(graph, "Identity", read), port=0)


def signature(layer: Layer, shapes: Shapes) -> Hashable:
    """Returns a key that is equal for layers that can share a probe."""
    return (
        frozenset([layer.layout, layer.partner.layout]) if layer.partner else layer.layout,
        tuple((use.role, use.is_transposed) for use in _distinct_uses(layer)),
        layer.tensor.dtype,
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
    testbed: Testbed, model: Model, wanted: Iterable[tuple[Probe, Form | None]], *, is_signed: bool
) -> tuple[dict[tuple[Probe, Form | None], float], float]:
    """Returns the seconds of each probe in each form that runs, and those for converting an element to or from int8."""
    by_form: defaultdict[Form | None, list[Probe]] = defaultdict(list)
    for probe, form in wanted:  # as in a whole model, a kernel's code then stays in the cache
        by_form[form].append(probe)
    sessions = {
        (one, form): one.open(form, testbed.runtime, testbed.settings) for form in by_form for one in by_form[form]
    }
    runs = {key: (session, key[0].feed) for key, session in sessions.items() if session}
    others = _conversion_run(testbed, model, Range(-1, 1, is_signed)), _idle_run(testbed, model)
    *seconds, idle = time_in_turns([*runs.values(), *others], _TIMING_SECONDS)
    *seconds, converting = (max(spent - idle, spent / 10) for spent in seconds)
    return dict(zip(runs, seconds, strict=True)), converting / prod(_CONVERTED_SHAPE) / 2


def _idle_run(testbed: Testbed, like: Model) -> tuple[Runner, Values]:
    """Computes next to nothing. Each probe pays for starting a run, but a layer in a model does not."""
    model = _empty_model(like)
    x = model.graph.add_input(Value("x", TensorType("float32", (1, 1))))
    _set_outputs(model.graph, _add(model.graph, "Relu", x).outputs, "float32")
    return testbed.open(model, "an idle model"), {"x": _random((1, 1), "float32")}


def _conversion_run(testbed: Testbed, like: Model, range: Range) -> tuple[Runner, Values]:
    """Converts a tensor to int8 and back. An int8 Conv on a CPU also needs the channels last."""
    model = _empty_model(like)
    model.opsets[""], graph = max(like.opset, 13), model.graph
    x = graph.add_input(Value("x", TensorType("float32", _CONVERTED_SHAPE)))
    integers = _add(graph, "QuantizeLinear", x, range.scale, range.zero_point).output
    moved = _add(graph, "Transpose", integers, perm=[0, 2, 3, 1]).output
    _set_outputs(graph, _add(graph, "DequantizeLinear", moved, range.scale, range.zero_point).outputs, "float32")
    return testbed.open(model, "a conversion to int8"), {"x": _random(_CONVERTED_SHAPE, "float32")}


def _distinct_uses(layer: Layer) -> list[Use]:
    first_of_each_role = {use.role: use for use in reversed(layer.uses)}
    return sorted(first_of_each_role.values(), key=layer.uses.index)


def _empty_model(like: Model) -> Model:
    return Model(Graph("probe"), opsets={"": like.opset}, ir_version=max(like.ir_version, 4))


def _add(graph: Graph, op: str, *inputs: Value | Array, **attrs: Any) -> Node:
    name, values = f"{op}_{len(graph)}", []
    for port, item in enumerate(inputs):
        if not isinstance(item, Value):
            item = graph.add_constant(Value(f"{name}_{port}", Tensor.of(item).type, Tensor.of(item)))
        values.append(item)
    return graph.add(Node(name, op, values, [Value(f"{name}_output")], attrs))


def _set_outputs(graph: Graph, values: Sequence[Value], dtype: str) -> None:
    """TensorRT refuses an output that declares no dtype."""
    graph.set_outputs(values, [Value(value.name, TensorType(dtype)) for value in values])


def _random(shape: tuple[int, ...], dtype: str) -> Array:
    return (np.random.default_rng(0).random(shape, "float32") - 0.5).astype(dtype, copy=False)
