"""Notes which nodes an edit removed and what took their place, for the report's `rewrites`."""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from graphmill.engine.ir import Graph, Node, Value
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.report.lineage import Rewrite

Roster = dict[str, tuple[str, list[str]]]
"""The op and the output names of each node, by its name."""


class FinishedEdit(NamedTuple):
    """What one accepted rewrite did. Nodes that it added and then removed again are in both collections."""

    removed: Sequence[Node]
    added: Collection[Node]
    dropped: Sequence[Value]
    replacements: Mapping[Value, Value]
    """The equal value that each replaced one gave its readers to."""
    copies: Sequence[tuple[Node, Node]]
    """Each node of an inlined graph, with its copy."""


def record_edit(root: Graph, rule: str, edit: FinishedEdit) -> None:
    """Adds one rewrite for each node or constant that an edit replaced, and one for all that it left unread."""
    step, moved = len(root.rewrites), _record_subgraphs(root, rule, edit)
    gone = {node: None for node in edit.removed if node.graph is None and node not in edit.added}
    new = {node: None for node in edit.added if node.graph is not None and node not in moved}
    replaced = {node: heirs for node in gone if (heirs := _heirs(node.outputs, edit.replacements))}
    unread = {node: None for node in gone if node not in replaced}
    helpers = new.keys() - {heir.producer for heirs in replaced.values() for heir in heirs.values()}
    claimed, unread_constants = set[Node](), []
    for node, heirs in replaced.items():
        ends = [heir.producer for heir in heirs.values() if heir.producer in new]
        added = _leading_up_to(ends, helpers) if ends else {}
        fused = _fused_into(added, node, unread) if added and unread else []
        claimed.update(added)
        for member in fused:
            del unread[member]
        root.rewrites.append(_replacement(Rewrite(step, rule, _names([node, *fused])), heirs, added))
    for value in edit.dropped:
        if heirs := _heirs([value], edit.replacements):
            root.rewrites.append(_replacement(Rewrite(step, rule, dropped=[value.name]), heirs, ()))
        elif value.home is None:
            unread_constants.append(value.name)
    if unread or unread_constants:
        root.rewrites.append(Rewrite(step, rule, _names(unread), dropped=unread_constants))
    if unclaimed := [node.name for node in new if node not in claimed]:
        root.rewrites.append(Rewrite(step, rule, added=unclaimed))


def roster_of(graph: Graph) -> Roster:
    return {node.name: (node.op, [value.name for value in node.outputs]) for node in graph.all_nodes()}


def record_differences(root: Graph, stage: str, earlier: Roster) -> None:
    """Adds the edits of a stage that uses no rewriter.

    A node's heirs are those that now produce its tensors, with the new nodes that lead up to them.
    """
    step, nodes = len(root.rewrites), list(root.all_nodes())
    new = {node: None for node in nodes if node.name not in earlier or earlier[node.name][0] != node.op}
    same = {node.name for node in nodes if node not in new}
    values = {value.name: value for node in nodes for value in node.outputs if value.name}
    replaced = {
        name: {port: values[tensor] for port, tensor in enumerate(tensors) if tensor in values}
        for name, (_, tensors) in earlier.items()
        if name not in same
    }
    unclaimed = new.keys() - {heir.producer for heirs in replaced.values() for heir in heirs.values()}
    for name, heirs in replaced.items():
        added = _leading_up_to([heir.producer for heir in heirs.values() if heir.producer in new], unclaimed)
        unclaimed.difference_update(added)
        root.rewrites.append(_replacement(Rewrite(step, stage, [name]), heirs, added))
    if unclaimed:
        root.rewrites.append(Rewrite(step, stage, added=[node.name for node in new if node in unclaimed]))


def _replacement(rewrite: Rewrite, heirs: Mapping[int, Value], added: Collection[Node]) -> Rewrite:
    """Fills in the values that took the place of each output, and the new nodes behind them."""
    sources = dict.fromkeys(heir.producer or heir for heir in heirs.values())
    rewrite.added = _names(added)
    rewrite.kept = [source.name for source in sources if isinstance(source, Node) and source not in added]
    rewrite.tensors = [source.name for source in sources if isinstance(source, Value)]
    rewrite.outputs = [
        (port, heir.name, None) if heir.producer is None else (port, heir.producer.name, heir.port)
        for port, heir in heirs.items()
    ]
    return rewrite


def _heirs(values: Sequence[Value], replacements: Mapping[Value, Value]) -> dict[int, Value]:
    """Returns, by port, the value in the graph that each of these has become."""
    heirs = {}
    for port, value in enumerate(values):
        heir = value
        while heir.graph is None and heir in replacements:
            heir = replacements[heir]
        if heir.graph is not None and heir is not value:
            heirs[port] = heir
    return heirs


def _leading_up_to(ends: Iterable[Node | None], among: Container[Node]) -> dict[Node, None]:
    """Returns the ends, after the nodes of `among` from which they are reached through such nodes alone."""
    found = [node for node in dict.fromkeys(ends) if node is not None]
    seen = set(found)
    for node in found:
        for value in node.reads():
            if (source := value.producer) is not None and source in among and source not in seen:
                seen.add(source)
                found.append(source)
    return dict.fromkeys(reversed(found))


def _fused_into(added: Iterable[Node], replaced: Node, unread: Container[Node]) -> list[Node]:
    """Returns the unread nodes through which data came from the inputs of the new nodes to the replaced one.

    The others, such as arithmetic on shapes, are not computed any more.
    """
    carrying = {value for node in added for value in node.inputs if value.const is None and value.graph is not None}
    fused = []
    for node in sorted(_leading_up_to([replaced], unread), key=attrgetter("position")):
        if node is not replaced and not has_trait(node, Trait.READS_SHAPE_ONLY) and carrying.intersection(node.inputs):
            carrying.update(node.outputs)
            fused.append(node)
    return fused


def _record_subgraphs(root: Graph, rule: str, edit: FinishedEdit) -> set[Node]:
    """Records the nodes that went with their owners, each with its own copies. Returns those copies."""
    nested = [inner for node in edit.removed if node.subgraphs for inner in node.nested_nodes()]
    if not nested:
        return set()
    staying = {inner.name for node in edit.added if node.graph is not None for inner in node.nested_nodes()}
    copies: dict[Node, list[Node]] = {node: [] for node in nested if node.name not in staying}
    for original, copy in edit.copies:
        if original in copies and copy.graph is not None:
            copies[original].append(copy)
    step = len(root.rewrites)
    for node, made in copies.items():
        outputs = [(value.port, copy.name, value.port) for copy in made for value in copy.outputs]
        root.rewrites.append(Rewrite(step, rule, [node.name], _names(made), outputs=outputs))
    return {copy for made in copies.values() for copy in made}


def _names(nodes: Iterable[Node]) -> list[str]:
    return [node.name for node in nodes]
