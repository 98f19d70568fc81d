"""Checks that the links of a graph are intact."""

from collections.abc import Iterator

from graphmill.engine.errors import InvalidGraphError
from graphmill.engine.ir.graph import Graph
from graphmill.engine.ir.node import ABSENT, Node
from graphmill.engine.ir.sorting import stable


def validate(root: Graph) -> None:
    """Raises InvalidGraphError for the first broken link, value out of scope or cycle. The error names the node."""
    for graph in root.graphs():
        for fault in _faults(graph):
            raise InvalidGraphError(fault)
        stable(graph)


def _faults(graph: Graph) -> Iterator[str]:
    if len(graph.outputs) != len(graph.output_slots):
        yield f"graph {graph.name!r} has {len(graph.outputs)} outputs but {len(graph.output_slots)} names for them"
    for node in graph.nodes:
        if node.graph is not graph or graph.node(node.name) is not node:
            yield f"node {node.name!r} is not linked to its graph"
    for node in (*graph.nodes, graph.sink):
        label = f"the outputs of graph {graph.name!r}" if node.is_sink else f"node {node.name!r}"
        yield from (f"{label}: {fault}" for fault in _node_faults(node, graph))
    for value in graph.values():
        for reader, port in value.uses:
            if reader.within(graph) is None or reader.input(port) is not value:
                yield f"value {value.name!r} lists a use by {reader.name!r} that does not exist"


def _node_faults(node: Node, graph: Graph) -> Iterator[str]:
    for port, value in enumerate(node.inputs):
        if value is not ABSENT and not graph.can_read(value):
            yield f"input {port} reads {value.name!r}, which nothing in scope defines"
        if value is not ABSENT and (node, port) not in value.uses:
            yield f"input {port} is missing from the uses of {value.name!r}"
    for port, value in enumerate(node.outputs):
        if value.producer is not node or value.port != port:
            yield f"output {port} does not name this node and port as its producer"
    for predecessor in node.control_predecessors:
        if predecessor.graph is not graph or node not in predecessor.control_successors:
            yield f"the control edge from {predecessor.name!r} is broken"
    for successor in node.control_successors:
        if successor.graph is not graph or node not in successor.control_predecessors:
            yield f"the control edge to {successor.name!r} is broken"
    for name, subgraph in node.subgraphs.items():
        if subgraph.parent is not node:
            yield f"subgraph {name!r} does not name this node as its parent"
