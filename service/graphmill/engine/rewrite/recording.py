"""Notes which nodes an edit removed and what took their place, for the report's `rewrites`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphmill.engine.ir import Graph, Node, Value
from graphmill.engine.report.lineage import Rewrite

Member = Node | Value
"""A node, or a value that has no producer."""
Roster = dict[str, tuple[str, list[str]]]
"""The op and the output names of each node, by its name."""


class FinishedEdit(NamedTuple):
    """What one accepted rewrite did. Nodes that it added and then removed again are in both lists."""

    removed: Sequence[Node]
    added: Mapping[Node, object]
    dropped: Sequence[Value]
    handovers: Sequence[tuple[Member, Member]]
    """Pairs in which the second does the work of the first, if the first is gone."""
    copies: Sequence[tuple[Node, Node]]
    """Each node of an inlined graph, with its copy."""


def record_edit(root: Graph, rule: str, edit: FinishedEdit, *, is_whole_graph_pass: bool) -> None:
    """Adds an edit to the graph's rewrites. A pass over the whole graph gets one for each place that it changed."""
    members: list[Member] = [*edit.removed, *edit.added, *edit.dropped]
    step, moved = len(root.rewrites), _record_subgraphs(root, rule, edit)
    if is_whole_graph_pass:
        groups: Iterable[tuple[list[Member], list[Member]]] = _connected_groups(members, edit)
    else:
        groups = [(members, [heir for _, heir in edit.handovers])]
    for edited, heirs in groups:
        removed, added, kept, tensors, dropped = [], [], [], [], []
        for member in dict.fromkeys((*edited, *heirs)):
            if isinstance(member, Value):
                if member.home is None:
                    dropped.append(member.name)
                else:
                    tensors.append(member.name)
            elif member.graph is None:
                if member not in edit.added:
                    removed.append(member.name)
            elif member in edit.added and member not in moved:
                added.append(member.name)
            elif not member.is_sink:
                kept.append(member.name)
        if removed or added or dropped:
            root.rewrites.append(Rewrite(step, rule, removed, added, kept, tensors, dropped))


def roster_of(graph: Graph) -> Roster:
    return {node.name: (node.op, [value.name for value in node.outputs]) for node in graph.all_nodes()}


def record_differences(root: Graph, stage: str, earlier: Roster) -> None:
    """Adds the edits of a stage that uses no rewriter.

    A node's heirs are those that now produce its tensors, with the new nodes that lead up to them.
    """
    now, step = {node.name: node for node in root.all_nodes()}, len(root.rewrites)
    same = {name for name, node in now.items() if name in earlier and earlier[name][0] == node.op}
    producers = {value.name: name for name, node in now.items() for value in node.outputs if value.name}
    heirs = {
        name: dict.fromkeys(heir for heir in (name, *map(producers.get, tensors)) if heir and heir in now)
        for name, (_, tensors) in earlier.items()
        if name not in same
    }
    claimed = same.union(*heirs.values())
    unclaimed = {name: node for name, node in now.items() if name not in claimed}
    for name, found in heirs.items():
        added = [now[heir] for heir in found if heir not in same]
        for node in added:
            added += [unclaimed.pop(other.name) for other in node.predecessors() if other.name in unclaimed]
        kept = [heir for heir in found if heir in same]
        root.rewrites.append(Rewrite(step, stage, [name], [node.name for node in added], kept))
    if unclaimed:
        root.rewrites.append(Rewrite(step, stage, added=list(unclaimed)))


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
    root.rewrites += [Rewrite(step, rule, [node.name], [copy.name for copy in made]) for node, made in copies.items()]
    return {copy for made in copies.values() for copy in made}


def _connected_groups(members: list[Member], edit: FinishedEdit) -> Iterator[tuple[list[Member], list[Member]]]:
    """Yields the members that belong together, and the older nodes and tensors that took over from them."""
    links: dict[Member, list[Member]] = {member: [] for member in members}
    heirs: defaultdict[Member, list[Member]] = defaultdict(list)
    reads = [(node, value.producer or value) for node in (*edit.removed, *edit.added) for value in node.inputs]
    for first, second in (*edit.handovers, *reads):
        if first in links and second in links:
            links[first].append(second)
            links[second].append(first)
    for member, heir in edit.handovers:
        heirs[member].append(heir)
    seen: set[Member] = set()
    for start in links:
        if start not in seen:
            group = [start]
            seen.add(start)
            for member in group:
                fresh = [other for other in dict.fromkeys(links[member]) if other not in seen]
                seen.update(fresh)
                group += fresh
            yield group, [heir for member in group for heir in heirs.get(member, ())]
