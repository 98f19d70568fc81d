"""One session of the float model in which any weight can be replaced, and any activation read or disturbed.

It measures what each layer's error does to the outputs, without loading a model for each layer.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from graphmill.engine.accuracy.measuring import as_array
from graphmill.engine.accuracy.metrics import cosine
from graphmill.engine.compress.editing import Draft, graph_of
from graphmill.engine.cost.testbed import Testbed
from graphmill.engine.ir import Array, Model, Node, Tensor, TensorType, Value
from graphmill.engine.runtime.protocol import Capability, Session
from graphmill.engine.runtime.runner import Values
from graphmill.engine.runtime.stored_values import run_into_file

_ANY_FLOATS = TensorType("float32")
_FIRST_IR_WITH_DEFAULTS = 4


def can_observe(value: Value) -> bool:
    """Checks whether a value can be made an output of the model. One inside a Loop or a Scan cannot."""
    graph = graph_of(value)
    while graph.parent is not None and graph.parent.is_op("If"):
        graph = graph_of(graph.parent)
    return graph.parent is None


def _lost_cosine(session: Session, feed: Values, expected: Mapping[str, object]) -> float:
    actual, errors = session.run(feed, list(expected)), [0.0]
    for name, value in expected.items():
        before, after = as_array(value), as_array(actual[name])
        if before.dtype.kind not in "fiub":
            continue
        if (found := cosine(before, after)) is not None:
            errors.append(1 - found)
        if found and before.size == 1 and before != after:
            errors.append(float(((before - after) ** 2 / (before**2 + after**2)).item()))
    return max(errors)


class Switchboard:
    def __init__(
        self,
        model: Model,
        weights: Iterable[Value],
        observed: Iterable[Value],
        disturbed: Iterable[Value],
        testbed: Testbed,
    ) -> None:
        self._draft = draft = Draft(model)
        draft.model.ir_version = max(model.ir_version, _FIRST_IR_WITH_DEFAULTS)
        self._outputs = [self._measured_output(port) for port in range(len(model.graph.outputs))]
        readers = {value: list(draft.values[value].uses) for value in disturbed}
        self._taps = {value: self._expose(draft.values[value]) for value in observed}
        self._switches = {value: self._make_replaceable(draft.values[value]) for value in weights}
        self._switches |= {value: self._make_disturbable(draft.values[value], uses) for value, uses in readers.items()}
        self._folder = testbed.scratch.absolute()
        self._runner = testbed.open(draft.model, "the model that measures each layer", Capability.REPLACE_WEIGHTS)

    def observe(self, feed: Values, values: Sequence[Value]) -> dict[Value, Array]:
        """Returns those of the values that this feed computes and that are not empty."""
        found = self._runner.run(feed, [self._taps[value] for value in values]) if values else {}
        return {value: array for value in values if (array := found[self._taps[value]]).size}

    def seconds_of_run(self, feed: Values) -> float:
        return self._runner.time(feed)

    def start_experiments(self, feed: Values) -> None:
        """Sets the feed that `error_with` uses."""
        self._feed = feed
        self._baseline = self._runner.apply(run_into_file, feed, self._folder, self._outputs)

    def error_with(self, changes: Mapping[Value, Array]) -> float:
        """Returns the cosine that the worst output loses. An array replaces a weight, or is added to an activation."""
        feed = self._feed | {self._switches[value]: array for value, array in changes.items()}
        return self._runner.apply(_lost_cosine, feed, self._baseline)

    def _measured_output(self, port: int) -> str:
        """Returns an output's name or, if it holds probabilities, the name of a new output with their logits.

        Probabilities move only on the rare inputs that are close to a tie, so a few samples would say little.
        """
        graph = self._draft.model.graph
        squashing = graph.outputs[port].produced_by("Softmax", "Sigmoid")
        if squashing is None or graph.output_slots[port].type.dtype != "float32":
            return graph.output_slots[port].name
        return self._add_output(graph.sink, squashing.inputs[0])

    def _add_switch(self, default: Tensor, type: TensorType) -> Value:
        switch = self._draft.model.graph.add_input(Value(self._draft.names.fresh("switch"), type))
        switch.default = default
        return switch

    def _make_replaceable(self, weight: Value) -> str:
        assert weight.const is not None
        switch = self._add_switch(weight.const, weight.const.type)
        for reader, port in list(weight.uses):
            self._draft.set_input(reader, port, switch)
        return switch.name

    def _make_disturbable(self, value: Value, readers: list[tuple[Node, int]]) -> str:
        switch = self._add_switch(Tensor.of(np.zeros((), "float32")), _ANY_FLOATS)
        self._draft.reroute(readers, self._draft.op(graph_of(value).sink, "Add", value, switch))
        return switch.name

    def _expose(self, value: Value) -> str:
        """Adds an output for the value, and returns its name. The other branch of an If gives an empty tensor."""
        graph = graph_of(value)
        while (parent := graph.parent) is not None:
            for branch in parent.subgraphs.values():
                self._add_output(branch.sink, value if branch is graph else np.zeros(0, "float32"))
            value, graph = Value(self._draft.names.fresh("exposed")), graph_of(parent)
            value.producer, value.port = parent, len(parent.outputs)
            parent.outputs.append(value)
        return self._add_output(graph.sink, value)

    def _add_output(self, sink: Node, content: Value | Array) -> str:
        graph, output = graph_of(sink), self._draft.op(sink, "Identity", content)
        graph.set_outputs([*graph.outputs, output], [*graph.output_slots, Value(output.name, _ANY_FLOATS)])
        return output.name
