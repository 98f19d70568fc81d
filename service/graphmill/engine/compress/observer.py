"""One session of the float model in which any weight can be replaced, and any activation read or disturbed.

It shows what each layer's error does to the outputs, without loading a model for each layer.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from graphmill.engine.compress.editing import Editor, graph_of
from graphmill.engine.ir import Array, Model, Node, Tensor, TensorType, Value
from graphmill.engine.ir.naming import Names
from graphmill.engine.rules.widening import cast_to
from graphmill.engine.runtime.job_runtime import JobRuntime
from graphmill.engine.runtime.protocol import Values

_ANY_FLOATS = TensorType("float32")
_FIRST_IR_WITH_DEFAULTS = 4


def can_observe(value: Value) -> bool:
    """Checks whether a value can be made an output of the model. One inside a Loop or a Scan cannot."""
    graph = graph_of(value)
    while graph.parent is not None and graph.parent.is_op("If"):
        graph = graph_of(graph.parent)
    return graph.parent is None


class Observer:
    def __init__(
        self, model: Model, weights: Iterable[Value], read: Iterable[Value], disturbed: Iterable[Value], on: JobRuntime
    ) -> None:
        self._editor = editor = Editor(model)
        self._names = Names.of(editor.model.graph)
        editor.model.ir_version = max(model.ir_version, _FIRST_IR_WITH_DEFAULTS)
        readers = {value: list(editor.values[value].uses) for value in disturbed if can_observe(value)}
        self._outputs = {value: self._expose(editor.values[value]) for value in read if can_observe(value)}
        self.inputs = {value: self._make_replaceable(editor.values[value]) for value in weights}
        """The name of the optional input that replaces each weight, or that is added to each activation."""
        self.inputs |= {value: self._make_disturbable(editor.values[value], uses) for value, uses in readers.items()}
        self.session = on.open(editor.finish(), "the model that measures each layer")

    def observe(self, feed: Values, values: Sequence[Value] | None = None) -> dict[Value, Array]:
        """Returns the values, by default all that can be read, that this feed computes and that are not empty."""
        names = {value: self._outputs[value] for value in (self._outputs if values is None else values)}
        found = self.session.run(feed, list(names.values())) if names else {}
        return {value: found[name] for value, name in names.items() if found[name].size}

    def _add_input(self, default: Tensor, type: TensorType) -> Value:
        added = self._editor.model.graph.add_input(Value(self._names.fresh("experiment"), type))
        added.default = default
        return added

    def _make_replaceable(self, weight: Value) -> str:
        assert weight.const is not None
        replacement = self._add_input(weight.const, weight.const.type)
        graph_of(weight).replace_uses(weight, replacement)
        if weight.home is not None:
            weight.home.remove_constant(weight)
        return replacement.name

    def _make_disturbable(self, value: Value, readers: list[tuple[Node, int]]) -> str:
        noise, graph = self._add_input(Tensor.of(np.zeros((), "float32")), _ANY_FLOATS), graph_of(value)
        self._editor.rewrite.begin(graph, None)
        disturbed = self._editor.rewrite.op("Add", value, noise)
        for reader, port in readers:
            graph.set_input(reader, port, disturbed)
        return noise.name

    def _expose(self, value: Value) -> str:
        """Adds an output for the value, and returns its name. The other branch of an If gives an empty tensor."""
        graph = graph_of(value)
        while (parent := graph.parent) is not None:
            for branch in parent.subgraphs.values():
                self._add_output(branch.sink, value if branch is graph else None)
            value, graph = Value(self._names.fresh("exposed")), graph_of(parent)
            value.producer, value.port = parent, len(parent.outputs)
            parent.outputs.append(value)
        return self._add_output(graph.sink, value)

    def _add_output(self, sink: Node, value: Value | None) -> str:
        graph, rewrite = graph_of(sink), self._editor.rewrite
        rewrite.begin(graph, None)
        output = rewrite.op(
            "Identity", cast_to(rewrite, value, "float32") if value else rewrite.constant([], "float32")
        )
        graph.set_outputs([*graph.outputs, output], [*graph.output_slots, Value(output.name, _ANY_FLOATS)])
        return output.name
