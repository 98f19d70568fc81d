"""Builds a model from graph JSON records. Each error names the node at fault."""

from collections import ChainMap

from graphmill.engine.errors import InvalidGraphError, LimitExceededError, did_you_mean
from graphmill.engine.formats.graph_json.schema import GraphRecord, NodeRecord, OutputRecord
from graphmill.engine.formats.graph_json.values import JsonTensor, read_type
from graphmill.engine.ir import Graph, Model, Node, NodeMarks, Value, ValueMarks
from graphmill.engine.ir.naming import Names
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ir.sorting import cycle_error, sort_graphs
from graphmill.engine.job import Limits
from graphmill.engine.ops import Trait, has_trait, op_info
from graphmill.engine.ops import stateful as ops

_UNDECLARED_PORTS = 1024
_MARKS = frozenset(NodeMarks.__slots__)
_Scope = ChainMap[str, Node]


def build_model(record: GraphRecord, limits: Limits) -> Model:
    """Returns the model that the records describe, with its nodes in topological order."""
    loader = _RecordLoader(record.get("dialect") or "graph", limits)
    root = loader.create(record, ChainMap(), 0)
    for graph, graph_record, scope in loader.pending:
        loader.connect(graph, graph_record, scope)
    for graph, _, _ in loader.pending:
        if not graph.outputs and not graph.sink.control_predecessors:
            set_targets(graph, *implied_targets(graph))
    sort_graphs(root)
    _make_names_unique(root)
    if loader.dialect == "graph":  # a dump may be one part of a larger graph
        _check_variable_marks(root)
    return Model(root, loader.dialect)


def implied_targets(graph: Graph) -> tuple[list[Value], list[Node]]:
    """Returns the output values and control targets of a graph that declares none.

    Each node without successors contributes its outputs. A NetOutput, or a node without outputs, is a control target.
    """
    sinks = [node for node in graph.nodes if not node.successors()]
    control_targets = [node for node in sinks if not node.outputs or node.op == "NetOutput"]
    return [value for node in sinks if node.op != "NetOutput" for value in node.outputs], control_targets


def set_targets(graph: Graph, values: list[Value], nodes: list[Node]) -> None:
    """Replaces a graph's outputs with `values`, and the nodes that must run before it ends with `nodes`."""
    for node in list(graph.sink.control_predecessors):
        graph.remove_control(node, graph.sink)
    graph.set_outputs(values)
    for node in nodes:
        graph.add_control(node, graph.sink)


class _RecordLoader:
    def __init__(self, dialect: str, limits: Limits) -> None:
        self.dialect, self.limits = dialect, limits
        self.pending: list[tuple[Graph, GraphRecord, _Scope]] = []
        self.open_ended: set[Node] = set()
        """Nodes that declare no outputs. They get as many ports as other nodes read."""
        self.size = 0

    def create(self, record: GraphRecord, outer: _Scope, depth: int) -> Graph:
        """Returns a graph with its nodes but no edges yet, because a node may read one that is listed later."""
        graph, scope = Graph(record.get("name") or ""), outer.new_child()
        graph.source = record.get("attrs")
        self.pending.append((graph, record, scope))
        self.count(len(record["nodes"]))
        for entry in record["nodes"]:
            name, nested = entry["name"], entry.get("subgraphs")
            if graph.node(name) is not None:
                raise InvalidGraphError(f"two nodes are named {name!r}")
            if nested and depth >= self.limits.nesting:
                raise LimitExceededError(f"node {name!r}: subgraphs are nested more than {self.limits.nesting} deep")
            subgraphs = {key: self.create(body, scope, depth + 1) for key, body in nested.items()} if nested else {}
            scope.maps[0][name] = graph.add(self.node(entry, subgraphs))
        return graph

    def count(self, nodes: int) -> None:
        self.size += nodes
        if self.size > self.limits.nodes:
            raise LimitExceededError(f"the graph has more than {self.limits.nodes} nodes")

    def node(self, entry: NodeRecord, subgraphs: dict[str, Graph]) -> Node:
        name, op, declared = entry["name"], entry["op"], entry.get("outputs")
        traits = op_info(op, self.dialect).traits
        ports: list[OutputRecord] = declared if declared is not None else [] if Trait.NO_OUTPUTS in traits else [{}]
        outputs = [_value(f"{name}:{port}", output) for port, output in enumerate(ports)]
        node = Node(name, op, (), outputs, entry.get("attrs"), self.dialect, subgraphs)
        if not declared and not (ports and Trait.SINGLE_OUTPUT in traits):
            self.open_ended.add(node)
        if marks := {key: mark for key, mark in entry.items() if key in _MARKS and mark not in (None, "")}:
            node.marks = NodeMarks(**marks)  # type: ignore[arg-type]
        if entry.get("value") is not None:
            self.set_value(node, entry["value"])
        return node

    def set_value(self, node: Node, record: object) -> None:
        if not has_trait(node, Trait.CONSTANT) or len(node.outputs) != 1:
            raise InvalidGraphError(f"node {node.name!r}: only a Const with one output has a value")
        try:
            tensor = JsonTensor(record, node.output.type)
        except ValueError as error:
            raise InvalidGraphError(f"node {node.name!r} has a bad value: {error}") from None
        if tensor.nbytes > self.limits.tensor_bytes:
            raise LimitExceededError(f"node {node.name!r}: its value is over {self.limits.tensor_bytes} bytes")
        node.output.const, node.output.type = tensor, tensor.type

    def connect(self, graph: Graph, record: GraphRecord, scope: _Scope) -> None:
        for node, entry in zip(graph.nodes, record["nodes"], strict=True):
            try:
                self.connect_node(graph, node, entry, scope)
            except LookupError as error:
                raise InvalidGraphError(f"node {node.name!r}: {error.args[0]}") from None
        try:
            self.connect_outputs(graph, record, scope)
        except LookupError as error:
            owner = "the graph" if graph.parent is None else f"a subgraph of node {graph.parent.name!r}"
            raise InvalidGraphError(f"the outputs of {owner}: {error.args[0]}") from None

    def connect_node(self, graph: Graph, node: Node, entry: NodeRecord, scope: _Scope) -> None:
        if references := entry.get("inputs"):
            graph.set_inputs(node, [self.value(text, scope) if text else ABSENT for text in references])
        for name in entry.get("after") or ():
            _add_control_edge(graph, _resolve_reference(name, scope)[0], node)
        for value in node.outputs:
            if (port := value.marks.inplace_input) is not None and node.input(port) is ABSENT:
                raise LookupError(f"output {value.port} is to reuse input {port}, which it does not have")

    def connect_outputs(self, graph: Graph, record: GraphRecord, scope: _Scope) -> None:
        values = []
        for text in record.get("outputs") or ():
            node, port = _resolve_reference(text, scope)
            if (has_trait(node, Trait.NO_OUTPUTS) and port in (None, 0)) or (port is None and not node.outputs):
                _add_control_edge(graph, node, graph.sink)
            else:
                values.append(self.value(text, scope))
        graph.set_outputs(values)
        for name in record.get("after") or ():
            _add_control_edge(graph, _resolve_reference(name, scope)[0], graph.sink)

    def value(self, text: str, scope: _Scope) -> Value:
        node, port = _resolve_reference(text, scope)
        port = port or 0
        if len(node.outputs) <= port < _UNDECLARED_PORTS and node in self.open_ended:
            self.count(port - len(node.outputs))
            for added in range(len(node.outputs), port + 1):
                node.outputs.append(value := Value(f"{node.name}:{added}"))
                value.producer, value.port = node, added
        if port >= len(node.outputs):
            raise LookupError(f"{text!r} has a bad port: {node.name!r} has {len(node.outputs)} outputs")
        return node.outputs[port]


def _value(name: str, record: OutputRecord) -> Value:
    if not record:
        return Value(name)
    value = Value(name, read_type(record.get("dtype"), record.get("shape")))
    if "assign_var_name" in record or "inplace_input" in record:
        value.marks = ValueMarks(record.get("assign_var_name") or None, record.get("inplace_input"))
    value.source = record.get("attrs")
    return value


def _resolve_reference(text: str, scope: _Scope) -> tuple[Node, int | None]:
    """Returns the node and port that `node:port` refers to. The port is None if the text is only a name.

    A name may itself contain colons, so the port is what follows the last one.
    """
    if ":" not in text and (node := scope.maps[0].get(text)) is not None:
        return node, None
    name, _, port = text.rpartition(":")
    is_port = port.isascii() and port.isdigit() and len(port) < 10
    for names in scope.maps:
        if is_port and name in names:
            return names[name], int(port)
        if text in names:
            return names[text], None
    if name in scope:
        raise LookupError(f"{text!r} has a bad port: a port is a whole number from 0")
    missing = name if is_port and name else text
    raise LookupError(f"there is no node {missing!r}{did_you_mean(missing, list(scope))}")


def _add_control_edge(graph: Graph, predecessor: Node, node: Node) -> None:
    if node.within(predecessor.graph) is predecessor:
        raise cycle_error([predecessor])
    graph.add_control(predecessor, node)


def _make_names_unique(root: Graph) -> None:
    """Prefixes a duplicate name in a subgraph with its owner's name, because reports identify nodes by name."""
    graphs = list(root.graphs())
    if len(graphs) == 1:
        return
    names, seen = Names.of(root), set[str]()
    for graph in graphs:
        for node in graph.nodes:
            if node.name in seen and graph.parent is not None:
                if has_trait(node, Trait.VARIABLE):
                    node.attrs = node.attrs | {"shared_name": ops.variable_key(node)}
                graph.rename(node, names.fresh(f"{graph.parent.name}/{node.name}"))
                for value in node.outputs:
                    value.name = f"{node.name}:{value.port}"
            seen.add(node.name)


def _check_variable_marks(root: Graph) -> None:
    variables = [node for node in root.all_nodes() if has_trait(node, Trait.VARIABLE)]
    known = {name for node in variables for name in (node.name, ops.variable_key(node))}
    for node in root.all_nodes():
        for value in node.outputs:
            if (name := value.marks.assign_var_name) and name not in known:
                raise InvalidGraphError(f"node {node.name!r}: assign_var_name {name!r} is not a variable")
