"""The order stage."""

from graphmill.engine.ir import Model
from graphmill.engine.ir.sorting import ordered
from graphmill.engine.report.order import OrderReport
from graphmill.engine.shapes.planning import Sizes
from graphmill.engine.spec.order import OrderSpec
from graphmill.engine.stages.streams import order_for_memory


def apply_order(model: Model, spec: OrderSpec, sample_shapes: Sizes | None = None) -> OrderReport:
    for graph in model.graph.graphs():
        inputs = spec.inputs if graph is model.graph else ()
        graph.reorder(ordered(graph, "stable" if spec.by == "memory" else spec.by, reverse=spec.reverse, inputs=inputs))
    if spec.by == "memory":
        order_for_memory(model, sample_shapes or {})
    return OrderReport(by=spec.by, nodes=[node.name for node in model.graph.nodes])
