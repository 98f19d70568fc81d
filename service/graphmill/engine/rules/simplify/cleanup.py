"""Removes unused and duplicate nodes and constants."""

from collections.abc import Hashable

from graphmill.engine.ir import Graph, Node, Tensor, Value
from graphmill.engine.ops import Effect, Trait, has_trait
from graphmill.engine.ops.effects import effect_of
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import graph_pass
from graphmill.engine.shapes.facts import fact_of


@graph_pass()
def remove_dead_code(graph: Graph, rewrite: Rewriter) -> int:
    """Removes the constants, and the nodes without side effects, that no output needs."""
    size = len(graph)
    for node in filter(rewrite.is_dead, reversed(graph.nodes)):
        rewrite.erase(node)
    unread = [value for value in graph.constants if not value.uses and value.const is not None]
    for value in unread:
        rewrite.drop_constant(value)
    return size - len(graph) + len(unread)


@graph_pass()
def merge_constants(graph: Graph, rewrite: Rewriter) -> int:
    """Keeps one of each set of constants that have the same type, shape and bits."""
    similar: dict[Hashable, Value] = {}
    kept: dict[Hashable, Value] = {}
    merged = 0
    for value in [*graph.constants, *(v for node in graph.nodes if node.op == "Constant" for v in node.outputs)]:
        if value.const is None or not value.uses or value.is_output:
            continue
        # The fact of a small integer constant has all its elements. Others are hashed only if they begin alike.
        fact = fact_of(value)
        earlier = similar.setdefault(value.const.fingerprint() if fact.entries is None else fact, value)
        if earlier is not value and earlier.const is not None and fact.entries is None:
            kept.setdefault(earlier.const.digest(), earlier)
            earlier = kept.setdefault(value.const.digest(), value)
        if earlier is not value:
            rewrite.replace_value(value, earlier)
            merged += 1
    return merged


@graph_pass()
def lift_constants(graph: Graph, rewrite: Rewriter) -> int:
    """Stores Constant nodes as initializers."""
    if rewrite.model.ir_version < 4:
        return 0  # each initializer would have to be an input
    size = len(graph)
    for node in graph.nodes:
        if node.op == "Constant" and node.domain == "" and node.output.const is not None:
            rewrite.replace(node, [rewrite.constant(node.output.const)])
    return size - len(graph)


@graph_pass()
def merge_common_subexpressions(graph: Graph, rewrite: Rewriter) -> int:
    """Merges pure nodes that have the same op, attributes and inputs."""
    similar: dict[Hashable, Node] = {}
    kept: dict[Hashable, list[Node]] = {}
    size = len(graph)
    for node in graph.nodes:
        if node.subgraphs or node.op == "Constant":
            continue
        # Few nodes share even their op and inputs, so only those pay for the full key.
        if (first := similar.setdefault((node.op, frozenset(node.inputs)), node)) is node:
            continue
        kept.setdefault(_computation_key(first), [first])
        equals = kept.setdefault(_computation_key(node), [])
        if (earlier := next((other for other in equals if _can_replace(other, node)), None)) is None:
            equals.append(node)
        elif effect_of(node, rewrite.model) is Effect.PURE:
            rewrite.replace(node, earlier.outputs)
    return size - len(graph)


def _can_replace(earlier: Node, node: Node) -> bool:
    """Checks that `earlier` has every output that `node` has. Two graph outputs stay apart, as each needs its name."""
    return all(
        (theirs.name or not ours.name) and not (ours.is_output and theirs.is_output)
        for theirs, ours in zip(earlier.outputs, node.outputs, strict=True)
    )


def _computation_key(node: Node) -> Hashable:
    """Attributes are compared by `repr`, which tells 0.0 from -0.0 and 1 from 1.0."""
    commutes = node.domain == "" and has_trait(node, Trait.COMMUTATIVE) and "broadcast" not in node.attrs
    inputs = frozenset(node.inputs) if commutes else tuple(node.inputs)
    attrs = [(name, item.digest() if isinstance(item, Tensor) else repr(item)) for name, item in node.attrs.items()]
    return node.domain, node.op, node.overload, inputs, len(node.outputs), frozenset(attrs)
