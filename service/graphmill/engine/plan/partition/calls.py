"""Builds the graph of calls for the formats with control edges: a PartitionedCall for each part."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from graphmill.engine.ir import Graph, Model, Node, NodeMarks, Value, ValueMarks
from graphmill.engine.ir.copying import ValueMap, copy_nodes, copy_value
from graphmill.engine.ir.naming import Names
from graphmill.engine.ir.sorting import sort_graphs
from graphmill.engine.ops import stateful as ops
from graphmill.engine.ops.aliases import Aliases, variable_homes
from graphmill.engine.ops.effects import is_task
from graphmill.engine.plan.partition.parts import Part

BODY = "f"
PARENT_INDEX = "_parent_node_index"


def calling_graph(model: Model, parts: Sequence[Part], by: str) -> Model:
    """Inputs, outputs and variables stay in the root. A part reads written storage where it is, and gets no copy."""
    return replace(model, graph=_Builder(model, parts, by).build())


class _Builder:
    def __init__(self, model: Model, parts: Sequence[Part], by: str) -> None:
        self._graph, self._parts, self._by = model.graph, parts, by
        self._aliases, self._targets, self._names = (
            Aliases(model.graph),
            _write_targets(model.graph),
            Names.of(model.graph),
        )
        self._homes = variable_homes(model.graph)
        self._root = Graph(model.graph.name)
        self._outer = ValueMap()
        """What the root has for each value that it can see."""
        self._twins: dict[Node, Node] = {}
        self._copied: set[Node] = set()
        """Constants whose name one copy has taken."""

    def build(self) -> Graph:
        graph, root = self._graph, self._root
        root.source = graph.source
        staying = [node for node in graph.nodes if not is_task(node) and not _only_feeds_tasks(node)]
        self._copied.update(staying)
        for node, twin in zip(staying, copy_nodes(staying, self._outer), strict=True):
            twin.inputs, twin.control_predecessors, twin.control_successors = [], {}, {}
            self._twins[node] = root.add(twin)
        for number, part in enumerate(self._parts):
            self._add_call(part, self._names.fresh(f"part_{number:03}"))
        for node in staying:
            root.set_inputs(self._twins[node], list(map(self._from_root, node.inputs)))
        root.set_outputs(list(map(self._from_root, graph.outputs)))
        self._twins[graph.sink] = root.sink
        self._add_control_edges()
        sort_graphs(root)
        return root

    def _from_root(self, value: Value) -> Value:
        """Whoever reads a write's result in another part reads the variable itself, once the write is done."""
        value = self._targets.get(value, value)
        return self._outer.get(value, value)

    def _is_written(self, value: Value) -> bool:
        """Whether it is storage that changes, so that a copy would miss or lose a write."""
        node, aliases = value.producer, self._aliases
        if value.marks.assign_var_name or (node and node.inputs and node.op in ops.VARIABLES):
            return True
        return aliases.changes(value) and not aliases.owns_buffer(value)

    def _add_call(self, part: Part, name: str) -> None:
        body = Graph(name)
        inner = {value: self._from_root(value) for value in part.inputs if self._is_written(value)}
        inputs = [value for value in part.inputs if value not in inner]
        outputs = [value for value in part.outputs if value not in self._targets]
        for port, value in enumerate(inputs):
            data = self._node(f"{name}/input_{port}", "Data", [], [value], {"index": port, PARENT_INDEX: port})
            inner[value] = body.add(data).output
        self._copy_constants(part, body, inner)
        for node, twin in zip(part.nodes, copy_nodes(part.nodes, inner), strict=True):
            twin.control_predecessors, twin.control_successors = {}, {}
            self._twins[node] = body.add(twin)
            _forget_reuse_of_inputs(twin)
        made = [inner[value] for value in outputs]
        end = body.add(self._node(f"{name}/output", "NetOutput", made, [], {PARENT_INDEX: list(range(len(made)))}))
        body.add_control(end, body.sink)
        call = self._node(name, "PartitionedCall", map(self._from_root, inputs), outputs, {}, body)
        for value, result in zip(outputs, call.outputs, strict=True):
            result.marks, self._outer[value] = ValueMarks(value.marks.assign_var_name), result
            if value in self._homes and not value.marks.assign_var_name and self._is_written(value):
                result.source = (result.source or {}) | {"reference": True}
        call.marks, call.attrs, part.call = self._marks(part), {"kind": part.kind.name}, name
        self._root.add(call)

    def _copy_constants(self, part: Part, body: Graph, inner: ValueMap) -> None:
        constants = list(dict.fromkeys(value.producer for value in part.constants if value.producer))
        for node, twin in zip(constants, copy_nodes(constants, inner), strict=True):
            twin.inputs, twin.control_predecessors, twin.control_successors = [], {}, {}
            if node in self._copied:
                twin.name = self._names.fresh(f"{body.name}/{node.name}")
                twin.output.name = f"{twin.name}:0"
            self._copied.add(node)
            body.add(twin)

    def _node(
        self,
        stem: str,
        op: str,
        inputs: Iterable[Value],
        like: Sequence[Value],
        attrs: dict[str, object],
        body: Graph | None = None,
    ) -> Node:
        name, outputs = stem if body is not None else self._names.fresh(stem), list(map(copy_value, like))
        for port, value in enumerate(outputs):
            value.name, value.marks, value.const = f"{name}:{port}", ValueMarks(), None
        domain = self._parts[0].nodes[0].domain
        return Node(name, op, inputs, outputs, attrs, domain, None if body is None else {BODY: body})

    def _marks(self, part: Part) -> NodeMarks:
        return NodeMarks(
            engine=part.kind.name if self._by == "engine" else None,
            stream_label=part.kind.stream_label,
            stage=int(part.kind.name.removeprefix("stage")) if self._by == "stages" else None,
            force_dynamic=self._by == "shape" and part.kind.name == "dynamic",
        )

    def _add_control_edges(self) -> None:
        """An edge within a part stays there, and one that crosses is lifted onto the calls."""
        root, through = self._root, dict[Node, list[Node]]()
        for node in (*self._graph.nodes, self._graph.sink):
            predecessors = self._predecessors(node, through)
            if ops.is_in(node, ops.CONSTANTS):
                through[node] = predecessors
            for first in map(self._twins.__getitem__, predecessors if node in self._twins else ()):
                then = self._twins[node]
                if first.graph is not then.graph:
                    first, then = first.within(root) or first, then.within(root) or then
                (first.graph or root).add_control(first, then)
        for call in (root.node(part.call) for part in self._parts):
            if call is not None:
                _wait_for_loose_ends(call.subgraphs[BODY])

    def _predecessors(self, node: Node, through: dict[Node, list[Node]]) -> list[Node]:
        """Copies of a constant have no edges into them, so its readers wait for those nodes."""
        found, is_constant = dict[Node, None](), ops.is_in(node, ops.CONSTANTS)
        for predecessor in node.control_predecessors:
            found.update(dict.fromkeys(through.get(predecessor, [predecessor])))
        for value in node.reads():
            if (producer := value.producer) in through:
                found.update(dict.fromkeys(through[producer]))
            elif producer and (is_constant or (value in self._targets and self._are_parted(producer, node))):
                found[producer] = None
        return list(found)

    def _are_parted(self, first: Node, then: Node) -> bool:
        return self._twins[first].graph is not self._twins[then].graph


def _write_targets(graph: Graph) -> dict[Value, Value]:
    """For the result of each write to a variable or an input, that target."""
    targets: dict[Value, Value] = {}
    for node in graph.nodes:
        if node.outputs and ops.written_ports(node):
            target = targets.get(node.inputs[0], node.inputs[0])
            if target.producer is not None and target.producer.op in ops.VARIABLES | ops.INPUTS:
                targets[node.output] = target
    return targets


def _only_feeds_tasks(node: Node) -> bool:
    """Whether it is a constant that the root has no use for."""
    if not ops.is_in(node, ops.CONSTANTS):
        return False
    readers = [reader.within(node.graph) for value in node.outputs for reader, _ in value.uses]
    return bool(readers) and all(reader and not reader.is_sink and is_task(reader) for reader in readers)


def _forget_reuse_of_inputs(node: Node) -> None:
    """What enters a part belongs to its caller."""
    for value in node.outputs:
        port = value.marks.inplace_input
        if port is not None and (source := node.inputs[port].producer) is not None and source.op == "Data":
            value.marks = replace(value.marks, inplace_input=None)


def _wait_for_loose_ends(body: Graph) -> None:
    """A call ends when its NetOutput does, so that has to wait for whatever nothing else in the part does."""
    *nodes, end = body.nodes
    for node in nodes:
        if not node.control_successors and not any(value.uses for value in node.outputs):
            body.add_control(node, end)
