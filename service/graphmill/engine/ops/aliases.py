"""Finds the values of a stateful graph that may share a buffer, and the buffers that change during a run.

A variable's output is a reference: each reader sees what the variable holds when that reader runs.
"""

from collections import Counter
from collections.abc import Iterable

from graphmill.engine.ir.graph import Graph
from graphmill.engine.ir.node import ABSENT, Node, Value
from graphmill.engine.ops import STATEFUL, Effect, Trait, has_trait, ops_with, ops_with_effect
from graphmill.engine.ops import stateful as ops

_MAY_RETURN_INPUT = ops_with(Trait.VIEW, Trait.IDENTITY, Trait.FORWARDS, domain=STATEFUL)
_KNOWN = ops_with_effect(Effect.PURE, Effect.RANDOM, domain=STATEFUL) | ops_with(Trait.TASKLESS, domain=STATEFUL)
_NO_NEW_BUFFER = _MAY_RETURN_INPUT | ops_with(Trait.TASKLESS, Trait.HOLDS_VARIABLE, domain=STATEFUL) | {"NoOp"}


def variable_keys(root: Graph) -> dict[str, str]:
    """Maps the name of each variable node to its variable's key. Nodes with the same key are one variable."""
    return {node.name: ops.variable_key(node) for node in root.all_nodes() if has_trait(node, Trait.HOLDS_VARIABLE)}


def variable_homes(root: Graph) -> dict[Value, str]:
    """Maps each value that is certainly stored in a variable to that variable's name.

    These are outputs of variables, values marked `assign_var_name`, and results of writing to or viewing such a value.
    """
    found: dict[Value, str] = {}
    for node in root.all_nodes():
        if node.outputs and has_trait(node, Trait.VARIABLE):
            found[node.output] = node.name
        elif node.outputs and node.input(0) in found and (has_trait(node, Trait.VIEW) or ops.written_ports(node)):
            found[node.output] = found[node.inputs[0]]
        for value in node.outputs:
            if value.marks.assign_var_name:
                found[value] = value.marks.assign_var_name
    return found


class Aliases:
    """Groups the values that may share a buffer.

    The analysis is conservative: it assumes that an Identity may not copy, and that an unknown op may write or return a
    variable that it reads.
    """

    def __init__(self, root: Graph) -> None:
        self._parents: dict[Value, Value] = {}
        self._keys = variable_keys(root)
        self._nodes_by_key = Counter(self._keys.values())
        self._first_by_key: dict[str, Value] = {}
        self._variable_groups: set[Value] = set()
        """The groups that contain a variable."""
        overwritten: list[Value] = []
        for node in root.all_nodes():
            self._join_aliases(node)
            overwritten += self._overwritten_by(node)
        self._changing = {self._group(value) for value in overwritten}

    def changes(self, value: Value) -> bool:
        """Returns whether two readers may find different contents in a value, depending on when they run."""
        return self._group(value) in self._changing

    def may_be_in(self, value: Value, variable: str) -> bool:
        """Returns whether a value may be stored in the named variable."""
        held = self._first_by_key.get(self._keys.get(variable, variable))
        return held is not None and self._group(held) is self._group(value)

    def is_shared(self, variable: Node) -> bool:
        """Returns whether another node refers to the same variable."""
        return self._nodes_by_key[ops.variable_key(variable)] > 1

    def owns_buffer(self, value: Value) -> bool:
        """Returns whether the value's producer computes it into a new buffer."""
        node = value.producer
        if node is None or node.op in _NO_NEW_BUFFER:
            return False
        if node.subgraphs or ops.written_ports(node) or ops.is_reference(value):
            return False
        return node.op in _KNOWN or not self._variables_among(node.inputs)

    def _join_aliases(self, node: Node) -> None:
        if has_trait(node, Trait.HOLDS_VARIABLE):
            self._join_variable(ops.variable_key(node), node.outputs)
        elif node.subgraphs:
            self._join(
                [*node.reads(), *node.outputs, *(v for body in node.subgraphs.values() for v in _boundary_values(body))]
            )
        elif has_trait(node, Trait.FORWARDS) or any(map(ops.is_reference, node.outputs)):
            self._join([*node.reads(), *node.outputs])
        elif node.op in _MAY_RETURN_INPUT:
            self._join([*node.inputs[:1], *node.outputs])
        elif written := ops.written_ports(node):
            self._join([*node.inputs[: len(written)], *node.outputs])
        elif node.op not in _KNOWN and (given := self._variables_among(node.inputs)):
            self._join([*given, *node.outputs])
        for value in node.outputs:
            if name := value.marks.assign_var_name:
                self._join_variable(self._keys.get(name, name), [value])

    def _overwritten_by(self, node: Node) -> Iterable[Value]:
        yield from (node.inputs[port] for port in ops.written_ports(node))
        if node.op not in _KNOWN and node.op != "ReadVariableOp" and not ops.written_ports(node):
            yield from self._variables_among(node.reads())
        if has_trait(node, Trait.VARIABLE) and node.reads() and self.is_shared(node):
            yield from node.outputs
        for value in node.outputs:
            if value.marks.inplace_input is not None:
                yield node.input(value.marks.inplace_input)
            # The value that feeds a variable is written before any reader of that node runs.
            if value.marks.assign_var_name and not any(has_trait(reader, Trait.VARIABLE) for reader, _ in value.uses):
                yield value

    def _variables_among(self, values: list[Value]) -> list[Value]:
        return (
            [value for value in values if self._group(value) in self._variable_groups] if self._variable_groups else []
        )

    def _join_variable(self, key: str, values: list[Value]) -> None:
        for value in values:
            self._variable_groups.add(self._group(value))
            self._join([self._first_by_key.setdefault(key, value), value])

    def _join(self, values: list[Value]) -> None:
        groups = [self._group(value) for value in values if value is not ABSENT]
        for group in groups[1:]:
            if group is not groups[0]:
                self._parents[group] = groups[0]
                if group in self._variable_groups:
                    self._variable_groups.add(groups[0])

    def _group(self, value: Value) -> Value:
        """Returns the representative of a value's group in the union-find structure."""
        parents = self._parents
        while (parent := parents.get(value)) is not None:
            parents[value] = grandparent = parents.get(parent, parent)
            value = grandparent
        return value


def _boundary_values(body: Graph) -> list[Value]:
    """Returns the values through which buffers enter or leave a subgraph."""
    given = [value for node in body.nodes if has_trait(node, Trait.INPUT) for value in node.outputs]
    return [*given, *body.sink.reads(), *(v for node in body.nodes if node.op == "NetOutput" for v in node.reads())]
