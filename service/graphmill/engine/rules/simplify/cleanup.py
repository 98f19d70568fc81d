"""Removes what is unused or stands twice."""

from collections.abc import Hashable

from graphmill.engine.ir import Graph, Node, Tensor, Value
from graphmill.engine.ops.effects import Effect, effect_of
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import graph_pass

_COMMUTATIVE = {"Add", "And", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Equal", "Mul", "Or", "Xor"}


@graph_pass()
def remove_dead_code(graph: Graph, rewrite: Rewriter) -> int:
    """Drops pure nodes and constants that no output needs."""
    removed = 0
    for node in reversed(graph.nodes):
        if rewrite.is_dead(node):
            rewrite.erase(node)
            removed += 1
    unread = [value for value in graph.constants if not value.uses and value.const is not None]
    for value in unread:
        rewrite.drop_constant(value)
    return removed + len(unread)


@graph_pass()
def merge_constants(graph: Graph, rewrite: Rewriter) -> int:
    """Keeps one of the constants that have the same type, shape and bits."""
    alike: dict[Hashable, list[tuple[Value, Tensor]]] = {}
    for value in [*graph.constants, *(node.output for node in graph.nodes if node.is_op("Constant"))]:
        if value.const is not None and value.uses and not value.is_output:
            alike.setdefault(value.const.fingerprint(), []).append((value, value.const))
    kept: dict[Hashable, Value] = {}
    merged = 0
    for value, tensor in (member for group in alike.values() if len(group) > 1 for member in group):
        if (twin := kept.setdefault(tensor.digest(), value)) is not value:
            graph.replace_uses(value, twin)
            merged += 1
    return merged


@graph_pass()
def lift_constants(graph: Graph, rewrite: Rewriter) -> int:
    """Stores Constant nodes as initializers."""
    if rewrite.model.ir_version < 4:
        return 0  # each would become an input
    lifted = 0
    for node in graph.nodes:
        if node.is_op("Constant") and node.output.const is not None:
            rewrite.replace(node, [rewrite.constant(node.output.const)])
            lifted += 1
    return lifted


@graph_pass()
def merge_common_subexpressions(graph: Graph, rewrite: Rewriter) -> int:
    """Computes once what pure nodes with the same op, attributes and inputs compute several times."""
    seen: dict[Hashable, list[Node]] = {}
    merged = 0
    for node in graph.nodes:
        if node.subgraphs or node.is_op("Constant"):
            continue
        commutes = node.op in _COMMUTATIVE and node.domain == "" and "broadcast" not in node.attrs
        inputs = frozenset(node.inputs) if commutes else tuple(node.inputs)
        key = (node.domain, node.op, node.overload, inputs, len(node.outputs), _attribute_key(node))
        twins = seen.setdefault(key, [])
        twin = next((twin for twin in twins if _covers(twin, node)), None)
        if twin is not None and effect_of(node, rewrite.model) is Effect.PURE:
            rewrite.replace(node, twin.outputs)
            merged += 1
        elif twin is None:
            twins.append(node)
    return merged


def _covers(twin: Node, node: Node) -> bool:
    """Whether `twin` makes every output that `node` makes. Two graph outputs stay apart: each needs its own name."""
    return all(
        (theirs.name or not ours.name) and not (ours.is_output and theirs.is_output)
        for theirs, ours in zip(twin.outputs, node.outputs, strict=True)
    )


def _attribute_key(node: Node) -> Hashable:
    """By `repr`, which tells 0.0 from -0.0 and 1 from 1.0."""
    if not node.attrs:
        return None
    return frozenset(
        (name, content.digest() if isinstance(content, Tensor) else repr(content))
        for name, content in node.attrs.items()
    )
