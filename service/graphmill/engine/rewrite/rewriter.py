"""The one way in which a rule edits a graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphmill.engine.ir import ONNX, Graph, Model, Node, Tensor, Value
from graphmill.engine.ir.copying import ValueMap, copy_nodes, copy_value
from graphmill.engine.ir.journal import Journal
from graphmill.engine.ir.naming import Names
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ir.sorting import stable
from graphmill.engine.ir.validate import is_visible
from graphmill.engine.ops.effects import Effect, effect_of
from graphmill.engine.rewrite.spill import Spill
from graphmill.engine.shapes import fact_of, infer_node
from graphmill.engine.shapes.inference import merge_facts
from graphmill.engine.spec import JobSpec

_NAME_STEM = 80
_RECORD_BYTES = 16
"""About what a node or a constant takes in a file besides its names and data."""


class Rewriter:
    """Edits take effect at once, and are all undone if the rule declines, raises or breaks the size budget.

    A value never changes its meaning: to compute something else, make a new node. What a rewrite leaves unread goes.
    """

    def __init__(self, model: Model, spec: JobSpec, spill: Spill) -> None:
        self.model = model
        self.spec = spec
        self.opset = model.opset
        self.graph = model.graph
        self.journal = Journal()
        self.revisits: list[Node] = []
        self.notes: dict[Any, Any] = {}
        """For what a rule wants to remember from one call to the next, under a key of its own."""
        self._spill = spill
        self._names = Names.of(model.graph)
        self._budget = spec.optimize.size_budget if spec.optimize else 0
        self.rule_name = ""
        self._anchor: Node | None = None
        self._growth = self.pending_growth = self._swept = 0
        self._made: dict[Value, None] = {}
        self._heirs: dict[Node, str] = {}

    def at(self, node: Node) -> None:
        """In a whole-graph pass: put new nodes in this one's place, and name them after it."""
        self._anchor, self.graph = node, node.graph or self.graph

    def op(self, op: str, *inputs: Value, **attrs: Any) -> Value:
        """A new node with one output. Attributes that are None are left out."""
        return self.node(op, inputs, attrs).output

    def like(self, template: Node, *inputs: Value, **attrs: Any) -> Value:
        """A new node with another's op and attributes, but for those given. It takes that one's name if it goes."""
        node = self.node(template.op, inputs, template.attrs | attrs)
        node.marks = template.marks
        if template.graph is node.graph:
            self._heirs[node] = template.name
        return node.output

    def node(
        self,
        op: str,
        inputs: Sequence[Value],
        attrs: dict[str, Any] | None = None,
        outputs: int = 1,
        subgraphs: dict[str, Graph] | None = None,
    ) -> Node:
        ports = list(inputs)
        while ports and ports[-1] is ABSENT and op != "Loop":
            ports.pop()
        name, dialect = self._fresh_name(op), self.model.dialect
        values = [Value(self._names.fresh(f"{name}:{port}")) for port in range(outputs)]
        given = {key: content for key, content in (attrs or {}).items() if content is not None}
        return self._add(Node(name, op, ports, values, given, "" if dialect == ONNX else dialect, subgraphs))

    def constant(self, data: ArrayLike | Tensor, dtype: str | None = None) -> Value:
        """A new ONNX initializer."""
        tensor = data if isinstance(data, Tensor) else self._spill.keep(np.asarray(data, dtype))
        return self._add_constant(Value(self._fresh_name("const"), tensor.type, tensor))

    def ints(self, numbers: Sequence[int]) -> Value:
        return self.constant(numbers, "int64")

    def can_afford(self, nbytes: int, *freeing: Value) -> bool:
        """Whether new constants would fit the size budget, so that a rule need not compute them to find out."""
        freed = sum(value.const.nbytes for value in set(freeing) if value.const is not None and _has_one_reader(value))
        return self._growth + self.pending_growth + nbytes - freed <= self._budget

    def charge(self, nbytes: int) -> None:
        """Count growth that is not in constants against the size budget."""
        self.pending_growth += nbytes

    def set_input(self, node: Node, port: int, value: Value) -> None:
        """Give a node another input with which it computes the same outputs."""
        self.graph.set_input(node, port, value)
        self.graph.update(node, "changed_by", self.rule_name)

    def mark(self, target: Node | Value, marks: Any) -> None:
        self.graph.update(target, "marks", marks)
        if node := target if isinstance(target, Node) else target.producer:
            self.graph.update(node, "changed_by", self.rule_name)

    def revisit(self, node: Node) -> None:
        """Ask for a node to be offered to the rules again."""
        self.revisits.append(node)

    def replace(self, node: Node, values: Sequence[Value | None]) -> None:
        """Remove a node, giving its readers equal values. Orderings that ran through it are kept."""
        graph = node.graph
        if graph is None:
            raise ValueError(f"node {node.name!r} was already removed")
        replacements = {port: value for port, value in enumerate(values) if value is not None}
        for port, new in replacements.items():
            if not is_visible(new, graph) or node in [new.producer, *_producers_read_by(new)]:
                raise ValueError(f"{new.name!r} cannot stand in for an output of {node.name!r}")
            self._inherit(node, node.outputs[port], new)
        self.pending_growth -= _node_bytes(node)
        if self.model.dialect == ONNX:  # pure dataflow: the only orderings are the data edges
            for port, new in replacements.items():
                graph.replace_uses(node.outputs[port], new)
            graph.erase(node)
        else:
            graph.replace(node, replacements)

    def erase(self, node: Node) -> None:
        """Remove a node that nothing reads."""
        self.replace(node, [])

    def drop_constant(self, value: Value) -> None:
        """Remove an initializer that nothing reads."""
        if value.home is not None and value.const is not None:
            self.pending_growth -= _constant_bytes(value)
            value.home.remove_constant(value)

    def inline(self, body: Graph, arguments: Sequence[Value] = ()) -> list[Value]:
        """Copy a graph's nodes to here under fresh names, and return what stands for its outputs."""
        mapping: ValueMap = dict(zip(body.inputs, arguments, strict=False))
        for value in body.constants:
            mapping[value] = self._add_constant(copy_value(value))
            mapping[value].name = self._names.fresh(value.name)
        for node in copy_nodes(stable(body), mapping):
            for member in (node, *node.nested_nodes()):
                name = self._names.fresh(member.name)
                if member.graph is None:
                    member.name = name
                elif member.graph.node(name) is None:
                    member.graph.rename(member, name)
            for value in node.outputs:
                value.name = value.name and self._names.fresh(value.name)
            self._add(node)
        return [mapping.get(value, value) for value in body.outputs]

    def sweep(self) -> None:
        """Remove what the edits so far have left unread. Every rewrite ends with this."""
        released = self.journal.released
        released.extend(self._made)
        while self._swept < len(released):
            value = released[self._swept]
            self._swept += 1
            if value.uses:
                continue
            if (node := value.producer) is None:
                self.drop_constant(value)
            elif node.graph is not None and self.is_dead(node):
                self.erase(node)

    def is_dead(self, node: Node) -> bool:
        unread = not node.control_successors and not any(value.uses for value in node.outputs)
        return unread and effect_of(node, self.model) is Effect.PURE

    def begin(self, graph: Graph, anchor: Node | None) -> None:
        """For the driver."""
        self.graph, self._anchor = graph, anchor

    def commit(self) -> bool:
        """For the driver. False if the rewrite does not fit the size budget."""
        self.sweep()
        if self.pending_growth > 0 and not self.can_afford(0):
            return False
        for node, name in self._heirs.items():
            if node.graph is not None and node.graph.node(name) is None:
                node.graph.rename(node, name)
        self._growth = max(0, self._growth + self.pending_growth)
        return True

    def end(self, *, undo: bool) -> None:
        """For the driver."""
        if undo:
            self.journal.undo()
        self.journal.clear()
        self.revisits.clear()
        self.pending_growth = self._swept = 0
        self._made.clear()
        self._heirs.clear()

    def _fresh_name(self, kind: str) -> str:
        return self._names.fresh(kind if self._anchor is None else f"{self._anchor.name[:_NAME_STEM]}/{kind}")

    def _add(self, node: Node) -> Node:
        node.changed_by = self.rule_name
        self.graph.add(node, beside=self._anchor)
        for predecessor in list(self._anchor.control_predecessors) if self._anchor else ():
            self.graph.add_control(predecessor, node)
        if self.model.dialect == ONNX:
            infer_node(node, self.model)
        self._made.update(dict.fromkeys(node.outputs))
        self.pending_growth += _node_bytes(node)
        return node

    def _add_constant(self, value: Value) -> Value:
        # Before IR version 4 an initializer is also an input, and a subgraph's inputs are fixed.
        (self.graph if self.model.ir_version >= 4 else self.model.graph).add_constant(value)
        self._made[value] = None
        self.pending_growth += _constant_bytes(value)
        return value

    def _inherit(self, node: Node, old: Value, new: Value) -> None:
        """A value that was just made carries on under the name of the one that it stands for."""
        if new not in self._made or not old.name:
            return
        del self._made[new]
        self.journal.released.append(new)
        if new.const is None:
            new.type, new.source = old.type, old.source
            new.fact = merge_facts(fact_of(new), fact_of(old), new)
        self.pending_growth += len(old.name) - len(new.name)
        new.name = old.name
        if new.producer is not None:
            self._heirs.setdefault(new.producer, node.name)


def _has_one_reader(value: Value) -> bool:
    readers = (node for node, _ in value.uses)
    first = next(readers, None)
    return all(node is first for node in readers)


def _producers_read_by(value: Value) -> list[Node | None]:
    return [] if value.producer is None else [source.producer for source in value.producer.inputs]


def _constant_bytes(value: Value) -> int:
    return _RECORD_BYTES + len(value.name) + (0 if value.const is None else value.const.nbytes)


def _node_bytes(node: Node) -> int:
    """Only the constants that it holds, and what a constant in its place would take at the least."""
    held = [value for graph in node.subgraphs.values() for inner in graph.graphs() for value in inner.values()]
    return sum(map(_constant_bytes, (*node.outputs, *held))) + _RECORD_BYTES
