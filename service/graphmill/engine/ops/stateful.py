"""Answers questions about the nodes of the stateful dialects: graph JSON, GE and TensorFlow."""

from graphmill.engine.ir.graph import Graph
from graphmill.engine.ir.node import Node, Value
from graphmill.engine.ops.domains import dialects
from graphmill.engine.ops.entries import Effect, Trait
from graphmill.engine.ops.table import has_trait, op_info


def written_ports(node: Node) -> range:
    """Returns the input ports whose buffers a node overwrites. Such a node's first output is its first input."""
    if not node.op.startswith(dialects.WRITER_PREFIXES) or node.domain not in dialects.DIALECTS:
        return range(0)
    if op_info(node.op, node.domain).effect is Effect.PURE:
        return range(0)
    _, applies, optimizer = node.op.partition("Apply")
    count = dialects.OPTIMIZER_WRITES.get(optimizer.removesuffix("D"), len(node.inputs)) if applies else 1
    return range(min(count, len(node.inputs)))


def is_reference(value: Value) -> bool:
    """Checks whether the file says that an output may be the buffer of one of its producer's inputs."""
    node, attrs = value.producer, value.source
    if node is None or node.domain not in dialects.DIALECTS:
        return False
    return node.attrs.get("reference") is True or bool(attrs and (attrs.get("reuse_input") or attrs.get("reference")))


def variable_key(variable: Node) -> str:
    """Returns the key that identifies a variable. Variable nodes with the same key are the same variable."""
    return str(variable.attrs.get("shared_name") or variable.name)


def parent_index(node: Node, default: int) -> int:
    """Returns the input port of a subgraph's parent node that feeds this input node of the subgraph."""
    given = (node.attrs.get(key) for key in ("_parent_node_index", "parent_index", "index"))
    return next((index for index in given if isinstance(index, int)), default)


def parameters(body: Graph) -> list[tuple[int, Value]]:
    """Returns each input of a subgraph, with the port of the parent node that feeds it."""
    inputs = [node for node in body.nodes if has_trait(node, Trait.INPUT) and node.outputs]
    return [(parent_index(node, place), node.output) for place, node in enumerate(inputs)]


def results(graph: Graph) -> list[Value]:
    """Returns the inputs of a graph's NetOutput nodes if it has any, and otherwise the graph's outputs."""
    returns = [node for node in graph.nodes if node.op == "NetOutput"]
    return [value for node in returns for value in node.inputs] if returns else graph.outputs
