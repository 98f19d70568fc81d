"""Stores the nodes in the order that the spec asks for. This happens before the model is saved and verified."""

from graphmill.engine.formats.onnx.binding import bind_names
from graphmill.engine.ir import ONNX, Graph, Model, Node
from graphmill.engine.ir.sorting import stable
from graphmill.engine.job import Job
from graphmill.engine.ops.effects import is_task
from graphmill.engine.plan.memory.low_peak_order import low_peak_order
from graphmill.engine.plan.tasks import freeze, ordered
from graphmill.engine.report.schedule import OrderReport
from graphmill.engine.shapes.planning import planning_types
from graphmill.engine.shapes.sample_sizes import Sizes, result_sizes
from graphmill.engine.stages.base import Results, dump


def run(job: Job, earlier: Results) -> Results:
    model, spec = earlier.model, job.spec.order
    assert spec is not None
    if model.dialect == ONNX:
        bind_names(model)  # it may add Identity nodes, which saving would otherwise add after the order is fixed
    for graph in model.graph.graphs():
        inputs = spec.inputs if graph is model.graph else ()
        graph.reorder(ordered(graph, "stable" if spec.by == "memory" else spec.by, reverse=spec.reverse, inputs=inputs))
    if spec.by == "memory":
        _order_for_memory(model, job.spec.sample_shapes)
    dump(job, "order", model)
    return earlier.reporting(order=OrderReport(by=spec.by, nodes=[node.name for node in model.graph.nodes]))


def _order_for_memory(model: Model, sample_shapes: Sizes) -> None:
    """Stores the nodes of every graph in an order with a low peak of memory."""
    types, graphs = planning_types(model, result_sizes(model, sample_shapes)), list(model.graph.graphs())
    nodes = max(1, sum(map(len, graphs)))
    for graph in graphs:
        frozen = freeze(graph, types)
        _store_tasks(graph, [frozen.nodes[task] for task in low_peak_order(frozen.dag, len(graph) / nodes)])


def _store_tasks(graph: Graph, tasks: list[Node]) -> None:
    """A node that launches no task comes first if it has no predecessor, and otherwise just before it is needed."""
    others = [node for node in graph.nodes if not is_task(node)]
    sources = dict.fromkeys(node for node in others if not node.predecessors())
    graph.reorder([*sources, *tasks, *(node for node in others if node not in sources)])
    graph.reorder(stable(graph))
