"""The order stage."""

from graphmill.engine.ir import Model
from graphmill.engine.ir.orders import ordered
from graphmill.engine.report.order import OrderReport
from graphmill.engine.spec.order import OrderSpec


def apply_order(model: Model, spec: OrderSpec) -> OrderReport:
    for graph in model.graph.graphs():
        inputs = spec.inputs if graph is model.graph else ()
        graph.reorder(ordered(graph, spec.by, reverse=spec.reverse, inputs=inputs))
    return OrderReport(by=spec.by, nodes=[node.name for node in model.graph.nodes])
