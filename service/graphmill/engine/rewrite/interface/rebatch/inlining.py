"""Inlines function calls and Ifs with a constant condition, so that the batch can be followed through them."""

from graphmill.engine.formats.onnx.functions import expand_call
from graphmill.engine.formats.onnx.reader import standard_domain
from graphmill.engine.ir import Graph, Model, Node
from graphmill.engine.ir.model import called_functions
from graphmill.engine.ir.sorting import sort_graphs
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.spill import Spill
from graphmill.engine.spec import JobSpec


def inline_fixed_bodies(model: Model) -> None:
    graph = model.graph
    while bodies := [(node, body) for node in graph.nodes if (body := _fixed_body(node, model)) is not None]:
        rewrite = Rewriter(model, JobSpec(), Spill(None))
        rewrite.rule_name = "interface"
        for node, body in bodies:
            function = model.function_of(node)
            for entry in () if function is None else function.opset_import:
                model.opsets.setdefault(standard_domain(entry.domain), entry.version)
            rewrite.begin(graph, node)
            rewrite.replace(node, rewrite.inline(body, node.inputs)[: len(node.outputs)])
            rewrite.commit()
            rewrite.end(undo=False)
        sort_graphs(graph)
        model.functions = {key: model.functions[key] for key in called_functions(model, graph.all_nodes())}


def _fixed_body(node: Node, model: Model) -> Graph | None:
    """A condition that is computed from shapes is not fixed, since it may change with the batch."""
    if model.function_of(node) is not None:
        return expand_call(node, model)
    condition = node.inputs[0].array() if node.is_op("If") else None
    return None if condition is None else node.subgraphs["then_branch" if condition.all() else "else_branch"]
