"""Merges nodes that compute the same value."""

import json
from collections.abc import Hashable

from graphmill.engine.ir import Graph, Node, ValueMarks
from graphmill.engine.ops import Effect, Trait, has_trait, op_info
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.stateful.analysis import Analysis, stateful_pass

_UNMARKED = ValueMarks()
_canonical = json.JSONEncoder(sort_keys=True).encode
"""Encodes attributes for comparison. Unlike `==`, it tells 0.0 from -0.0, and 1 from 1.0 and true."""


@stateful_pass
def merge_equal_nodes(graph: Graph, rewrite: Rewriter) -> int:
    """Merges constants or pure nodes that have the same inputs, control inputs, attributes and placement."""
    analysis, size = Analysis(graph, rewrite), len(graph)
    seen: dict[Hashable, Node] = {}
    for node in graph.nodes:
        if not _is_mergeable(node) or any(analysis.aliases.changes(v) for v in (*node.inputs, *node.outputs)):
            continue
        if (kept := seen.setdefault(_key(node), node)) is not node and not _is_graph_output(node):
            _merge(node, kept, graph, rewrite)
    return size - len(graph)


def _is_mergeable(node: Node) -> bool:
    """Returns whether a node is pure and its result depends only on what the file says.

    That is not so for a Const without a value, or for another node without inputs.
    """
    if (
        op_info(node.op, node.domain).effect is not Effect.PURE
        or node.subgraphs
        or any(value.marks != _UNMARKED for value in node.outputs)
    ):
        return False
    if has_trait(node, Trait.CONSTANT):
        return bool(node.outputs) and node.output.const is not None
    return bool(node.outputs and node.reads())


def _is_graph_output(node: Node) -> bool:
    """Returns whether a node is an output. Such a node stays, because it needs its own name and buffer."""
    successors = (*(reader for value in node.outputs for reader, _ in value.uses), *node.control_successors)
    return any(successor.is_sink or successor.op == "NetOutput" for successor in successors)


def _key(node: Node) -> Hashable:
    commutes = has_trait(node, Trait.COMMUTATIVE) and len(node.inputs) == 2
    outputs = tuple(
        (value.type, value.const and value.const.digest(), _canonical(value.source) if value.source else None)
        for value in node.outputs
    )
    inputs = frozenset(node.inputs) if commutes else tuple(node.inputs)
    after = frozenset(node.control_predecessors).difference(value.producer for value in node.inputs)
    return node.op, inputs, after, outputs, node.marks, _canonical(node.attrs) if node.attrs else None


def _merge(node: Node, kept: Node, graph: Graph, rewrite: Rewriter) -> None:
    """Replaces `node` with `kept`. Both have the same predecessors, so this makes no cycle and loses no ordering."""
    for old, new in zip(node.outputs, kept.outputs, strict=True):
        for reader, port in list(old.uses):
            rewrite.set_input(reader, port, new)
    for successor in list(node.control_successors):
        graph.add_control(kept, successor)
    graph.erase(node)
