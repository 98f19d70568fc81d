"""Measures the largest magnitude of each float32 tensor, inside the model so that no tensor leaves the runtime."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from math import inf

import numpy as np

from graphmill.engine.formats.onnx.binding import bind_names
from graphmill.engine.ir import Graph, Model, Node, TensorType, Value
from graphmill.engine.ir.copying import ValueMap, copy_graph
from graphmill.engine.rules.opsets.editing import unlimited_rewriter
from graphmill.engine.runtime.protocol import Values
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.shapes import dtype_of

NOT_REACHED = -1.0
_FIRST_OPSET_WITH_WHERE = 9


def measure_peaks(model: Model, open_model: Callable[[Model], Runner], feeds: Iterable[Values]) -> dict[Value, float]:
    """Returns the largest finite magnitude of each computed tensor that a feed reached. The values must hold facts.

    It looks into If and Loop nodes, but not into other ops that have a body.
    """
    copies: ValueMap = {}
    probed = replace(model, graph=copy_graph(model.graph, copies), opsets=dict(model.opsets))
    floats = {copy: value for value, copy in copies.items() if dtype_of(value) == "float32" and value.const is None}
    values, name = _Probes(probed, floats).add_to(probed.graph)
    bind_names(probed)
    runner, peaks = open_model(probed), np.full(len(values), NOT_REACHED)
    for feed in feeds:
        peaks = np.fmax(peaks, runner.run(feed, [name])[name][1:])
    return {floats[value]: peak for value, peak in zip(values, peaks.tolist(), strict=True) if peak != NOT_REACHED}


class _Probes:
    """Gives each graph one more output: a vector with a first element that means nothing, and then the peaks."""

    def __init__(self, model: Model, floats: ValueMap) -> None:
        self._floats, self._rewrite = floats, unlimited_rewriter(model, "probe")

    def add_to(self, graph: Graph, before: int = 0, after: int = 0) -> tuple[list[Value], str]:
        """Returns the tensors in the order of their peaks, and the output's name.

        `before` and `after` leave room for the peaks of an If's other branch.
        """
        rewrite = self._rewrite
        values = self._own(graph)
        inner = [self._of_body(node) for node in graph.nodes if node.is_op("If", "Loop")]
        rewrite.begin(graph, None)
        parts = [*map(self._peak, values), *(vector for _, vector in inner)]
        vector = rewrite.op("Concat", self._unreached(1 + before), *parts, self._unreached(after), axis=0)
        graph.set_outputs([*graph.outputs, vector], [*graph.output_slots, Value(vector.name, TensorType("float32"))])
        return [*values, *(value for found, _ in inner for value in found)], vector.name

    def _own(self, graph: Graph) -> list[Value]:
        return [value for value in graph.values() if value in self._floats and value.name]

    def _count(self, graph: Graph) -> int:
        bodies = (body for node in graph.nodes if node.is_op("If", "Loop") for body in node.subgraphs.values())
        return len(self._own(graph)) + sum(map(self._count, bodies))

    def _of_body(self, node: Node) -> tuple[list[Value], Value]:
        """The node gets one more output, which for a Loop has a row for each turn."""
        rewrite, bodies, values = self._rewrite, list(node.subgraphs.values()), list[Value]()
        counts = list(map(self._count, bodies))
        for index, body in enumerate(bodies):
            values += self.add_to(body, sum(counts[:index]), sum(counts[index + 1 :]))[0]
        output = Value(f"{bodies[0].output_slots[-1].name}/outer")
        output.producer, output.port, node.source = node, len(node.outputs), None
        node.outputs.append(output)
        assert node.graph is not None
        rewrite.begin(node.graph, None)
        width = len(values) + 1
        flat = rewrite.op("Concat", self._unreached(width), rewrite.op("Reshape", output, rewrite.ints([-1])), axis=0)
        rows = rewrite.op("Reshape", flat, rewrite.ints([-1, width]))
        peaks = rewrite.for_opset("ReduceMax", rows, axes=[0], keepdims=0).output
        return values, rewrite.for_opset("Slice", peaks, starts=[1], ends=[width]).output

    def _peak(self, value: Value) -> Value:
        """An infinity, as in a mask, is left out, because float16 holds it."""
        rewrite = self._rewrite
        zero = rewrite.constant([0], "float32")
        sizes = rewrite.op("Abs", rewrite.op("Reshape", value, rewrite.ints([-1])))
        if rewrite.opset >= _FIRST_OPSET_WITH_WHERE:
            sizes = rewrite.op("Where", rewrite.op("Less", sizes, rewrite.constant(inf, "float32")), sizes, zero)
        return rewrite.op("ReduceMax", rewrite.op("Concat", sizes, zero, axis=0))

    def _unreached(self, count: int) -> Value:
        return self._rewrite.constant(np.full(count, NOT_REACHED), "float32")
