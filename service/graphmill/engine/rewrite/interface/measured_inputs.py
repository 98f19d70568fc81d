"""Removes the inputs that a cut model only measures, such as one that a Shape reads to size a Reshape."""

import numpy as np

from graphmill.engine.ir import Graph, Model, Value
from graphmill.engine.ir.dtypes import NATIVE
from graphmill.engine.ir.sorting import sort_graphs
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.rewrite.interface.cutting import NodeBuilder, remove_unused
from graphmill.engine.shapes.dims import Dim
from graphmill.engine.shapes.facts import dtype_of, fact_of, shape_of
from graphmill.engine.shapes.inference import end_inference, infer_model


def remove_measured_inputs(model: Model, kept: list[str]) -> None:
    """Removes each input whose elements no output needs, if its sizes are static or those of other inputs.

    The inputs named in `kept` stay, and so do those that the model never read.
    """
    graph = model.graph
    needed = _values_needed(graph) | {value for value in graph.inputs if value.name in kept}
    measured = {value for value in graph.inputs if value.uses and value not in needed}
    if not measured:
        return
    infer_model(model)
    _SizeBuilder(graph, [value for value in graph.inputs if value in needed]).detach(measured)
    end_inference(model)
    sort_graphs(graph)
    remove_unused(graph)
    graph.inputs = [value for value in graph.inputs if value.uses or value not in measured]


def _values_needed(graph: Graph) -> set[Value]:
    """Returns the values whose elements reach an output."""
    needed = set(graph.outputs)
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs) and not has_trait(node, Trait.READS_SHAPE_ONLY):
            needed.update(node.inputs[:1] if node.is_op("CastLike") else node.reads())
    return needed


class _SizeBuilder(NodeBuilder):
    """Computes sizes from constants and from the dims of the inputs that stay."""

    def __init__(self, graph: Graph, inputs: list[Value]) -> None:
        super().__init__(graph, "cut")
        self._sources = {dim: (value, axis) for value in inputs for axis, dim in enumerate(shape_of(value) or ())}

    def detach(self, measured: set[Value]) -> None:
        """Computes without these inputs whatever can be."""
        dependent = set(measured)
        for node in self._graph.nodes:
            if node.is_op("CastLike") and node.inputs[1] in dependent and (dtype := dtype_of(node.output)) in NATIVE:
                self._graph.set_input(node, 1, self._constant(np.zeros((), dtype)))
            for value in () if dependent.isdisjoint(node.reads()) else node.outputs:
                if (rebuilt := self._rebuilt(value)) is None:
                    dependent.add(value)
                else:
                    self._replace(value, rebuilt)

    def _rebuilt(self, value: Value) -> Value | None:
        fact = fact_of(value)
        if fact.entries is None or (shape := fact.static_shape) is None:
            return None
        if (array := fact.array()) is not None:
            return self._constant(array)
        if fact.dtype != "int64" or not all(isinstance(dim, int) or dim in self._sources for dim in fact.entries):
            return None
        vector = self._op("Concat", *map(self._entry, fact.entries), axis=0)
        return vector if len(shape) == 1 else self._op("Reshape", vector, self._ints(shape))

    def _entry(self, dim: Dim) -> Value:
        if isinstance(dim, int):
            return self._ints([dim])
        source, axis = self._sources[dim]
        return self._op("Gather", self._op("Shape", source), self._ints([axis]), axis=0)
