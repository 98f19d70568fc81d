"""Computes once what a graph computes several times."""

import json
from collections.abc import Hashable

from graphmill.engine.ir import Graph, Node, ValueMarks
from graphmill.engine.ops import stateful as ops
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.stateful.analysis import Analysis, stateful_pass

_COMMUTATIVE = ("AddV2", "Mul", "LogicalAnd", "LogicalOr")  # TensorFlow's Add also joins strings
_UNMARKED = ValueMarks()
_canonical = json.JSONEncoder(sort_keys=True).encode
"""Tells 0.0 from -0.0, and 1 from 1.0 and true."""


@stateful_pass
def merge_equal_nodes(graph: Graph, rewrite: Rewriter) -> int:
    """Keeps one of the constants, or pure nodes, that agree in inputs, control inputs, attributes and placement."""
    analysis, size = Analysis(graph, rewrite), len(graph)
    seen: dict[Hashable, Node] = {}
    for node in graph.nodes:
        if not _is_repeatable(node) or any(analysis.aliases.changes(v) for v in (*node.inputs, *node.outputs)):
            continue
        if (twin := seen.setdefault(_key(node), node)) is not node and not _is_named(node):
            _merge(node, twin, graph, rewrite)
    return size - len(graph)


def _is_repeatable(node: Node) -> bool:
    """A Const without a value, or another node without inputs, stands for something that the file does not say."""
    if node.op not in ops.PURE or node.subgraphs or any(value.marks != _UNMARKED for value in node.outputs):
        return False
    if node.op in ops.CONSTANTS:
        return bool(node.outputs) and node.output.const is not None
    return bool(node.outputs and node.reads())


def _is_named(node: Node) -> bool:
    """Callers ask for outputs by name, and each result needs a buffer of its own."""
    successors = (*(reader for value in node.outputs for reader, _ in value.uses), *node.control_successors)
    return any(successor.is_sink or successor.op == "NetOutput" for successor in successors)


def _key(node: Node) -> Hashable:
    commutes = node.op in _COMMUTATIVE and len(node.inputs) == 2
    outputs = tuple(
        (value.type, value.const and value.const.digest(), _canonical(value.source) if value.source else None)
        for value in node.outputs
    )
    inputs = frozenset(node.inputs) if commutes else tuple(node.inputs)
    after = frozenset(node.control_predecessors).difference(value.producer for value in node.inputs)
    return node.op, inputs, after, outputs, node.marks, _canonical(node.attrs) if node.attrs else None


def _merge(node: Node, twin: Node, graph: Graph, rewrite: Rewriter) -> None:
    """The two have the same predecessors, so this makes no cycle and loses no ordering."""
    for old, new in zip(node.outputs, twin.outputs, strict=True):
        for reader, port in list(old.uses):
            rewrite.set_input(reader, port, new)
    for successor in list(node.control_successors):
        graph.add_control(twin, successor)
    graph.erase(node)
