"""Builds the graph of calls for the formats that have control edges, with one PartitionedCall for each part."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from graphmill.engine.ir import Graph, Model, Node, NodeMarks, Value, ValueMarks
from graphmill.engine.ir.copying import ValueMap, copy_nodes, copy_value
from graphmill.engine.ir.naming import Names
from graphmill.engine.ir.sorting import sort_graphs
from graphmill.engine.ops import STATEFUL, Trait, has_trait, ops_with
from graphmill.engine.ops.aliases import Aliases, variable_homes
from graphmill.engine.ops.effects import is_task
from graphmill.engine.ops.stateful import written_ports
from graphmill.engine.plan.partition.partition_plan import Part

BODY = "f"
PARENT_INDEX = "_parent_node_index"


def calling_graph(model: Model, parts: Sequence[Part], by: str) -> Model:
    """Returns a model whose main graph calls each part.

    Inputs, outputs and variables stay in the main graph. A part refers directly to storage that is written, and never
    gets a copy of it.
    """
    return replace(model, graph=_CallGraphBuilder(model, parts, by).build())


class _CallGraphBuilder:
    def __init__(self, model: Model, parts: Sequence[Part], by: str) -> None:
        self._graph, self._parts, self._by = model.graph, parts, by
        self._aliases, self._targets, self._names = (
            Aliases(model.graph),
            _write_targets(model.graph),
            Names.of(model.graph),
        )
        self._in_variables = variable_homes(model.graph)
        self._root = Graph(model.graph.name)
        self._outer = ValueMap()
        """Maps each original value that the new main graph can see to its value there."""
        self._copies: dict[Node, Node] = {}
        self._copied: set[Node] = set()
        """The nodes whose name a copy already uses. Further copies of such a constant need new names."""

    def build(self) -> Graph:
        graph, root = self._graph, self._root
        root.source = graph.source
        staying = [node for node in graph.nodes if not is_task(node) and not _only_feeds_tasks(node)]
        self._copied.update(staying)
        for node, copy in zip(staying, copy_nodes(staying, self._outer), strict=True):
            copy.inputs, copy.control_predecessors, copy.control_successors = [], {}, {}
            self._copies[node] = root.add(copy)
        for number, part in enumerate(self._parts):
            self._add_call(part, self._names.fresh(f"part_{number:03}"))
        for node in staying:
            root.set_inputs(self._copies[node], list(map(self._from_root, node.inputs)))
        root.set_outputs(list(map(self._from_root, graph.outputs)))
        self._copies[graph.sink] = root.sink
        self._add_control_edges()
        sort_graphs(root)
        return root

    def _from_root(self, value: Value) -> Value:
        """Returns the value in the new main graph that stands for an original value.

        The result of a write stands for the variable itself, which other parts read after the write has finished.
        """
        value = self._targets.get(value, value)
        return self._outer.get(value, value)

    def _is_written(self, value: Value) -> bool:
        """Returns whether a value is storage that changes, so that a copy would miss a write or lose one."""
        node, aliases = value.producer, self._aliases
        if value.marks.assign_var_name or (node and node.inputs and has_trait(node, Trait.VARIABLE)):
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
        for node, copy in zip(part.nodes, copy_nodes(part.nodes, inner), strict=True):
            copy.control_predecessors, copy.control_successors = {}, {}
            self._copies[node] = body.add(copy)
            _forget_reuse_of_inputs(copy)
        made = [inner[value] for value in outputs]
        end = body.add(self._node(f"{name}/output", "NetOutput", made, [], {PARENT_INDEX: list(range(len(made)))}))
        body.add_control(end, body.sink)
        call = self._node(name, "PartitionedCall", map(self._from_root, inputs), outputs, {}, body)
        for value, result in zip(outputs, call.outputs, strict=True):
            result.marks, self._outer[value] = ValueMarks(value.marks.assign_var_name), result
            if value in self._in_variables and not value.marks.assign_var_name and self._is_written(value):
                result.source = (result.source or {}) | {"reference": True}
        call.marks, call.attrs, part.call = self._marks(part), {"kind": part.kind.name}, name
        self._root.add(call)

    def _copy_constants(self, part: Part, body: Graph, inner: ValueMap) -> None:
        constants = list(dict.fromkeys(value.producer for value in part.constants if value.producer))
        for node, copy in zip(constants, copy_nodes(constants, inner), strict=True):
            copy.inputs, copy.control_predecessors, copy.control_successors = [], {}, {}
            if node in self._copied:
                copy.name = self._names.fresh(f"{body.name}/{node.name}")
                copy.output.name = f"{copy.name}:0"
            self._copied.add(node)
            body.add(copy)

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
        """Copies the control edges. An edge between two parts becomes an edge between their calls."""
        root, through = self._root, dict[Node, list[Node]]()
        for node in (*self._graph.nodes, self._graph.sink):
            predecessors = self._predecessors(node, through)
            if has_trait(node, Trait.CONSTANT):
                through[node] = predecessors
            for first in map(self._copies.__getitem__, predecessors if node in self._copies else ()):
                then = self._copies[node]
                if first.graph is not then.graph:
                    first, then = first.within(root) or first, then.within(root) or then
                (first.graph or root).add_control(first, then)
        for call in (root.node(part.call) for part in self._parts):
            if call is not None:
                _wait_for_unused_nodes(call.subgraphs[BODY])

    def _predecessors(self, node: Node, through: dict[Node, list[Node]]) -> list[Node]:
        """Returns the nodes that need a control edge to `node`.

        The copies of a constant have no incoming edges, so its readers wait for the constant's predecessors instead.
        """
        found, is_constant = dict[Node, None](), has_trait(node, Trait.CONSTANT)
        for predecessor in node.control_predecessors:
            found.update(dict.fromkeys(through.get(predecessor, [predecessor])))
        for value in node.reads():
            if (producer := value.producer) in through:
                found.update(dict.fromkeys(through[producer]))
            elif producer and (is_constant or (value in self._targets and self._in_different_graphs(producer, node))):
                found[producer] = None
        return list(found)

    def _in_different_graphs(self, first: Node, then: Node) -> bool:
        return self._copies[first].graph is not self._copies[then].graph


def _write_targets(graph: Graph) -> dict[Value, Value]:
    """Maps the result of each write to a variable or an input to that variable or input."""
    targets: dict[Value, Value] = {}
    for node in graph.nodes:
        if node.outputs and written_ports(node):
            target = targets.get(node.inputs[0], node.inputs[0])
            if target.producer is not None and target.producer.op in ops_with(
                Trait.VARIABLE, Trait.INPUT, domain=STATEFUL
            ):
                targets[node.output] = target
    return targets


def _only_feeds_tasks(node: Node) -> bool:
    """Returns whether a node is a constant that only tasks read, so that the main graph does not need it."""
    if not has_trait(node, Trait.CONSTANT):
        return False
    readers = [reader.within(node.graph) for value in node.outputs for reader, _ in value.uses]
    return bool(readers) and all(reader and not reader.is_sink and is_task(reader) for reader in readers)


def _forget_reuse_of_inputs(node: Node) -> None:
    """Removes the marks that let a node overwrite an input of its part, since that belongs to the caller."""
    for value in node.outputs:
        port = value.marks.inplace_input
        if port is not None and (source := node.inputs[port].producer) is not None and source.op == "Data":
            value.marks = replace(value.marks, inplace_input=None)


def _wait_for_unused_nodes(body: Graph) -> None:
    """Makes the NetOutput wait for each node that nothing else waits for, since the call ends when it does."""
    *nodes, end = body.nodes
    for node in nodes:
        if not node.control_successors and not any(value.uses for value in node.outputs):
            body.add_control(node, end)
