"""The one way in which a rule edits a graph."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graphmill.engine.formats.onnx.metadata import inherit_metadata
from graphmill.engine.ir import ONNX, Graph, Model, Node, Tensor, Value
from graphmill.engine.ir.copying import ValueMap, copy_nodes, copy_value
from graphmill.engine.ir.graph import Journal
from graphmill.engine.ir.naming import Names
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ir.sorting import stable
from graphmill.engine.ops import Effect, arrange_operands
from graphmill.engine.ops.effects import effect_of
from graphmill.engine.report.target import Approximation
from graphmill.engine.rewrite.budget import SizeBudget, constant_bytes, node_bytes
from graphmill.engine.rewrite.guards import Edit, Guards, Veto
from graphmill.engine.rewrite.legality import check_new_node, check_replacement, check_rewired_node
from graphmill.engine.rewrite.patterns import split_op_name
from graphmill.engine.rewrite.recording import FinishedEdit, record_edit
from graphmill.engine.rewrite.rule import Phase
from graphmill.engine.rewrite.spill import Spill
from graphmill.engine.shapes.facts import dtype_of, fact_of
from graphmill.engine.shapes.inference import infer_node, merge_facts
from graphmill.engine.spec import JobSpec
from graphmill.engine.targets import Target

_NAME_STEM = 80


class Savepoint(NamedTuple):
    """A point within a rewrite, to which the rewriter can go back."""

    journal: tuple[int, int, int]
    pending_bytes: int
    swept: int
    new_nodes: int
    approximations: int
    records: tuple[Any, ...]


class Rewriter:
    """Edits take effect at once. They are all undone if the rule declines or raises, or if the result is refused.

    A value never changes its meaning: to compute something else, make a new node. Nodes and constants that a rewrite
    leaves unread are removed.
    """

    def __init__(
        self, model: Model, spec: JobSpec, spill: Spill, veto: Veto | None = None, target: Target | None = None
    ) -> None:
        self.model = model
        self.target = target or Target(None, model)
        """What the result should fit. If the job has no target, this one takes every node."""
        self.approximations: list[Approximation] = []
        self.floor: Savepoint | None = None
        """Where the current rule began, if a search has made other edits before it."""
        self.spec = spec
        self.opset = model.opset
        self.graph = model.graph
        self.journal = Journal()
        self.budget = SizeBudget.of(spec)
        self.notes: dict[Any, Any] = {}
        """What rules want to remember from one call to the next, each under a key of its own."""
        self.rule_name = ""
        self.revisits: list[Node] = []
        self.better_known: list[tuple[Value, list[Node]]] = []
        """Values with the nodes that now read them in place of others, and whose facts may therefore improve."""
        self._spill = spill
        self._guards = Guards(veto)
        self._names = Names.of(model.graph)
        self._is_onnx = model.dialect == ONNX
        self._anchor: Node | None = None
        self._swept = 0
        self._new_values: dict[Value, None] = {}
        self._new_nodes: dict[Node, Node | None] = {}
        """Each node that the rule made, with the node that it was modelled on."""
        self._removed: list[Node] = []
        self._quantized: set[Node] = set()
        self._rewired: dict[Node, list[Value]] = {}
        """Each node that the rule gave another input, with the inputs that it had before."""
        self._names_to_take: dict[Node, str] = {}
        self._metadata_sources: dict[Node, list[Node]] = {}
        """Each added node, with the nodes whose metadata it takes."""
        self._dropped: list[Value] = []
        self._replacements: dict[Value, Value] = {}
        self._copies: list[tuple[Node, Node]] = []
        self._is_whole_graph_pass = False
        self._records: tuple[Any, ...] = (
            *(self.revisits, self.better_known, self.approximations, self._new_values, self._new_nodes),
            *(self._removed, self._quantized, self._rewired, self._names_to_take, self._metadata_sources),
            *(self._dropped, self._replacements, self._copies),
        )

    def at(self, node: Node) -> None:
        """Makes a whole-graph pass put new nodes in this node's place, and name them after it."""
        self._anchor, self.graph = node, node.graph or self.graph

    def op(self, op: str, *inputs: Value, **attrs: Any) -> Value:
        """Adds a node and returns its one output. Attributes that are None are left out."""
        return self.node(op, inputs, attrs).output

    def like(self, template: Node, *inputs: Value, **attrs: Any) -> Value:
        """Adds a node with the template's op and attributes, except those given, and returns its one output.

        The new node takes the template's name if the template is removed.
        """
        return self._make(template, inputs, template.attrs | attrs).output

    def node(
        self,
        op: str,
        inputs: Sequence[Value],
        attrs: dict[str, Any] | None = None,
        outputs: int = 1,
        subgraphs: dict[str, Graph] | None = None,
    ) -> Node:
        """Adds a node. An op outside the standard domain is written as in `com.microsoft.Gelu`."""
        return self._make(op, inputs, attrs or {}, outputs, subgraphs)

    def for_opset(self, op: str | Node, *inputs: Value, outputs: int = 1, **named: Any) -> Node:
        """Adds a node of an op, or one like a template, with operands such as `axes` in the form of the model's opset.

        Each operand is given by name, and becomes an attribute or a constant input.
        """
        name, given = (op, named) if isinstance(op, str) else (op.op, op.attrs | named)
        ports, attrs = arrange_operands(
            name, self.opset, inputs, given, lambda data, dtype: self.constant(data, dtype or dtype_of(inputs[0]))
        )
        return self._make(op, ports, attrs, outputs)

    def constant(self, data: ArrayLike | Tensor, dtype: str | None = None) -> Value:
        """Adds an ONNX initializer."""
        tensor = data if isinstance(data, Tensor) else self._spill.keep(np.asarray(data, dtype))
        return self._add_constant(Value(self._fresh_name("const"), tensor.type, tensor))

    def ints(self, numbers: Sequence[int]) -> Value:
        return self.constant(numbers, "int64")

    def can_afford(self, nbytes: int, *freeing: Value) -> bool:
        """Tells whether new constants would fit the size budget, so that a rule need not compute them to find out."""
        return self.budget.allows(nbytes, freeing)

    def set_input(self, node: Node, port: int, value: Value) -> None:
        """Gives a node another input with which it computes the same outputs."""
        if self._is_onnx:
            self._rewired.setdefault(node, node.inputs[:])
            self.better_known.append((value, [node]))
        old = node.inputs[port]  # in ONNX the two may differ, as the shape [N, 4] does from [-1, 4]
        if not self._is_onnx or (fact_of(old).entries is not None and fact_of(old) == fact_of(value)):
            self._replace_in_lineage(old, value)
        self.graph.set_input(node, port, value)
        self.graph.update(node, "changed_by", self.rule_name)

    def approximate(self, bound: float | None, description: str) -> None:
        """Declares that the rewrite of the current node is not exact. It is kept only if the target allows that.

        `bound` is the largest absolute error in the node's output. None means that the result is exact while the
        assumption in `description` holds.
        """
        node = self._anchor
        name, tensor, op = ("", "", "") if node is None else (node.name, node.output.name, node.op)
        self.approximations.append(
            Approximation(node=name, tensor=tensor, op=op, rule=self.rule_name, description=description, bound=bound)
        )

    def mark(self, target: Node | Value, marks: Any) -> None:
        self.graph.update(target, "marks", marks)
        if node := target if isinstance(target, Node) else target.producer:
            self.graph.update(node, "changed_by", self.rule_name)

    def revisit(self, node: Node) -> None:
        """Asks for a node to be offered to the rules again."""
        self.revisits.append(node)

    def replace(self, node: Node, values: Sequence[Value | None]) -> None:
        """Removes a node and gives its readers equal values. Control orderings that ran through the node are kept."""
        graph = node.graph
        if graph is None:
            raise ValueError(f"node {node.name!r} was already removed")
        replacements = {port: value for port, value in enumerate(values) if value is not None}
        for port, new in replacements.items():
            source = new.producer
            depends = source is not None and (source is node or any(v.producer is node for v in source.inputs))
            if depends or not graph.can_read(new):
                raise ValueError(f"{new.name!r} cannot stand in for an output of {node.name!r}")
            old = node.outputs[port]
            if self._is_onnx:
                check_replacement(old, fact_of(old), fact_of(new))
            self._inherit(node, old, new)
            self._replace_in_lineage(old, new)
            if self._is_onnx:
                self._note_replacement(old, new)
        self.budget.pending -= node_bytes(node)
        self._removed.append(node)
        if self._is_onnx:  # the only orderings in ONNX are the data edges
            for port, new in replacements.items():
                graph.replace_uses(node.outputs[port], new)
            graph.erase(node)
        else:
            graph.replace(node, replacements)

    def replace_value(self, old: Value, new: Value) -> None:
        """Gives the readers of one ONNX value an equal one, and leaves its producer in place if that is still read."""
        check_replacement(old, fact_of(old), fact_of(new))
        self._note_replacement(old, new)
        self._replace_in_lineage(old, new)
        self.graph.replace_uses(old, new)

    def erase(self, node: Node) -> None:
        """Removes a node that nothing reads."""
        self.replace(node, [])

    def drop_constant(self, value: Value) -> None:
        """Removes an initializer that nothing reads."""
        if value.home is not None and value.const is not None:
            self.budget.pending -= constant_bytes(value)
            value.home.remove_constant(value)
            self._dropped.append(value)

    def inline(self, body: Graph, arguments: Sequence[Value] = (), constants: ValueMap | None = None) -> list[Value]:
        """Copies a graph's nodes to here under fresh names, and returns the copies of its outputs.

        Calls that are given the same dict as `constants` share one copy of the graph's constants.
        """
        constants = {} if constants is None else constants
        for value in body.constants:
            if value not in constants:
                constants[value] = self._add_constant(copy_value(value))
                constants[value].name = self._names.fresh(value.name)
        mapping = dict(zip(body.inputs, arguments, strict=False)) | constants
        originals = stable(body)
        for original, node in zip(originals, copy_nodes(originals, mapping), strict=True):
            self._copies += zip((original, *original.nested_nodes()), (node, *node.nested_nodes()), strict=True)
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
        """Removes what the edits so far have left unread. Every rewrite ends with this."""
        released = self.journal.released
        released.extend(self._new_values)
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
        for value in node.outputs:
            if value.uses:
                return False
        # Each random op of ONNX has a generator of its own, so dropping one changes no other result.
        harmless = Effect.RANDOM if self._is_onnx else Effect.PURE
        return not node.control_successors and effect_of(node, self.model) <= harmless

    def begin(self, graph: Graph, anchor: Node | None) -> None:
        """Starts a rewrite. Only the driver calls this and the methods below."""
        self.graph, self._anchor, self._is_whole_graph_pass = graph, anchor, anchor is None

    def accepts(self, phase: Phase | None) -> bool:
        """Raises `IllegalRewriteError` if the finished rewrite is illegal, and returns False if a guard refuses it."""
        self.sweep()
        if self._is_onnx:
            made = [node for node in self._new_nodes if node.graph is not None]
            self.check_legality(made)
            removed = [node for node in self._removed if node not in self._new_nodes]
            edit = Edit(phase, made, removed, self.journal.changed, self._quantized, self._rewired)
        else:
            edit = Edit(phase)
        if (self.budget.pending > 0 and not self.can_afford(0)) or self._guards.refuse(edit):
            return False
        if self.approximations and not self.target.approximate:
            return False
        self._guards.remember(edit)
        return True

    def check_legality(self, made: list[Node]) -> None:
        for node in made:
            check_new_node(node, self.model, self._new_nodes[node])
        for node in self._rewired:
            check_rewired_node(node, self.model)

    def savepoint(self) -> Savepoint:
        counts = self.budget.pending, self._swept, len(self._new_nodes), len(self.approximations)
        return Savepoint(self.journal.position(), *counts, tuple(record.copy() for record in self._records))

    def roll_back(self, point: Savepoint) -> None:
        """Undoes the edits that were made after a savepoint."""
        self.journal.undo(point.journal)
        self.budget.pending, self._swept = point.pending_bytes, point.swept
        for record, saved in zip(self._records, point.records, strict=True):
            record.clear()
            (record.extend if isinstance(record, list) else record.update)(saved)

    def made_since(self, point: Savepoint) -> list[Node]:
        """Returns the nodes that were made after a savepoint and are still in the graph."""
        return [node for node in list(self._new_nodes)[point.new_nodes :] if node.graph is not None]

    def has_made(self, value: Value) -> bool:
        """Checks whether the rewrite under way made a value."""
        return value in self._new_values or value.producer in self._new_nodes

    def commit(self) -> None:
        """Keeps the rewrite's edits. The journal still lists them until `end`."""
        self.sweep()
        for node, name in self._names_to_take.items():
            if node.graph is not None and node.graph.node(name) is None:
                node.graph.rename(node, name)
        if self._is_onnx and self._metadata_sources:
            self._pass_on_metadata()
        self.budget.settle()

    def undo(self) -> None:
        if self.floor is not None:
            self.roll_back(self.floor)
        elif self.journal.steps or self.approximations:
            self.end(undo=True)

    def end(self, *, undo: bool) -> None:
        if undo:
            self.journal.undo()
        else:
            # Rules may erase nodes from the graph directly. Opsets are converted without a journal.
            removed = self.journal.erased or self._removed
            edit = FinishedEdit(removed, self._metadata_sources, self._dropped, self._replacements, self._copies)
            record_edit(self.model.graph, self.rule_name, edit)
        self.journal.clear()
        self.budget.pending = self._swept = 0
        for record in self._records:
            record.clear()

    def _pass_on_metadata(self) -> None:
        """Gives each new node the metadata of its template and of the nodes that it replaces."""
        # A whole-graph pass makes many unrelated edits, so there a removed node need not be part of a new one.
        fused = [] if self._is_whole_graph_pass else [node for node in self._removed if node.op != "Constant"]
        for node, sources in self._metadata_sources.items():
            if node.graph is not None:
                template = self._new_nodes.get(node)
                inherit_metadata(node, [*([template] if template else ()), *sources, *fused])

    def _make(
        self,
        kind: str | Node,
        inputs: Sequence[Value],
        attrs: dict[str, Any],
        outputs: int = 1,
        subgraphs: dict[str, Graph] | None = None,
    ) -> Node:
        if isinstance(kind, Node):
            template, domain, op = kind, kind.domain, kind.op
        else:
            template, (domain, op) = None, split_op_name(kind) if self._is_onnx else (self.model.dialect, kind)
        if self._is_onnx and domain not in self.model.opsets:
            self.model.opsets[domain] = 1 if domain else 7
            self.journal.steps.append((self.model.opsets.pop, (domain,)))
        ports = list(inputs)
        while ports and ports[-1] is ABSENT and op != "Loop":
            ports.pop()
        name = self._fresh_name(op)
        values = [Value(self._names.fresh(f"{name}:{port}")) for port in range(outputs)]
        given = {key: content for key, content in attrs.items() if content is not None}
        node = Node(name, op, ports, values, given, domain, subgraphs)
        self._new_nodes[node] = template
        if template is not None:
            node.marks, node.overload = template.marks, template.overload
            if template.graph is self.graph:
                self._names_to_take[node] = template.name
        return self._add(node)

    def _fresh_name(self, kind: str) -> str:
        return self._names.fresh(kind if self._anchor is None else f"{self._anchor.name[:_NAME_STEM]}/{kind}")

    def _add(self, node: Node) -> Node:
        node.changed_by = self.rule_name
        self._metadata_sources[node] = [self._anchor] if self._anchor else []
        self.graph.add(node, beside=self._anchor)
        for predecessor in list(self._anchor.control_predecessors) if self._anchor else ():
            self.graph.add_control(predecessor, node)
        if self._is_onnx:
            infer_node(node, self.model)
        for value in node.outputs:
            self._new_values[value] = None
        self.budget.pending += node_bytes(node)
        return node

    def _add_constant(self, value: Value) -> Value:
        # Before IR version 4 an initializer is also an input, and a subgraph's inputs are fixed.
        (self.graph if self.model.ir_version >= 4 else self.model.graph).add_constant(value)
        self._new_values[value] = None
        self.budget.pending += constant_bytes(value)
        return value

    def _replace_in_lineage(self, old: Value, new: Value) -> None:
        self._replacements.pop(new, None)  # it is read again, and the chain of replacements must not loop
        if new is not old:
            self._replacements[old] = new

    def _note_replacement(self, old: Value, new: Value) -> None:
        fact = fact_of(new)
        # Inference also reads some constants whose elements no fact describes, such as the scales of a Resize.
        if fact != fact_of(old) or (new.const is not None and old.const is None and fact.entries is None):
            self.better_known.append((new, old.readers))
        if old.quantization is not None and new.quantization is None:
            self.graph.update(new, "quantization", old.quantization)
        for reader, _ in old.uses:
            if reader.op == "QuantizeLinear" and old.producer is not None:
                self._quantized.add(old.producer)

    def _inherit(self, node: Node, old: Value, new: Value) -> None:
        """Lets a value that was just made carry on under the name of the value that it replaces."""
        if new not in self._new_values or not old.name:
            return
        del self._new_values[new]
        self.journal.released.append(new)
        new.source = old.source
        if new.producer is None:
            new.metadata = node.metadata
        elif new.producer in self._metadata_sources:
            self._metadata_sources[new.producer].insert(0, node)
        self.journal.steps.append((_restore, (new, new.name, new.type, new.fact)))
        if new.const is None:
            new.type = old.type
            new.fact = merge_facts(fact_of(new), fact_of(old), new)
        self.budget.pending += len(old.name) - len(new.name)
        new.name = old.name
        if new.producer is not None:
            self._names_to_take.setdefault(new.producer, self._names_to_take.get(node, node.name))


def _restore(value: Value, *fields: Any) -> None:
    value.name, value.type, value.fact = fields
