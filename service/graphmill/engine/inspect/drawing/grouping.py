"""Splits a graph's nodes into groups: by cluster, by name scope, or into runs of consecutive nodes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, takewhile

from graphmill.engine.dag.frozen import successors_of

MAX_ITEMS = 600
"""No view has more nodes and groups than this."""
_RUN_LENGTH = MAX_ITEMS // 2
_SMALL_GRAPH = 150
"""A graph or cluster with at most this many nodes is not split."""
_SMALL_SCOPE = 40
_SMALLEST_GROUP = 3
_DEEPEST_SCOPE = 12

Scope = tuple[str, ...]


@dataclass(frozen=True)
class NodeGroup:
    """A set of nodes, given as indices into the graph's topological order."""

    title: str
    members: list[int]
    scope: Scope = ()
    """The name prefix that the members share, split at slashes."""
    cluster: int | None = None


Member = int | NodeGroup


class GroupSplitter:
    def __init__(
        self, names: Sequence[str], predecessors: Sequence[Sequence[int]], clusters: Mapping[int, int], by_scope: bool
    ) -> None:
        """`predecessors` lists each node's predecessors. `clusters` maps a node to its cluster, if it has one."""
        self._scopes = [name.strip("/").split("/", _DEEPEST_SCOPE)[:-1] if by_scope else [] for name in names]
        self._predecessors, self._clusters = predecessors, clusters
        self._successors = successors_of(predecessors)

    def split(self, group: NodeGroup) -> list[Member]:
        """Returns the contents of a group's view: at most `MAX_ITEMS` nodes and smaller groups."""
        parts: list[Member] = list(group.members)
        if group.cluster is None and any(member in self._clusters for member in group.members):
            parts = self._by_cluster(group)
        elif len(parts) > (_SMALL_SCOPE if group.scope else _SMALL_GRAPH):
            parts = self._by_scope(group)
        return parts if len(parts) <= MAX_ITEMS else self._into_runs(group, parts)

    def _by_cluster(self, group: NodeGroup) -> list[Member]:
        members: dict[int, list[int]] = {}
        for member in group.members:
            if member in self._clusters:
                members.setdefault(self._clusters[member], []).append(member)
        ungrouped = [member for member in group.members if member not in self._clusters]
        rest: list[Member] = [NodeGroup("in no part", ungrouped)] if len(ungrouped) >= _SMALLEST_GROUP else [*ungrouped]
        return [*rest, *(NodeGroup(f"part {id}", members[id], cluster=id) for id in sorted(members))]

    def _by_scope(self, group: NodeGroup) -> list[Member]:
        paths = {member: self._scopes[member] for member in group.members}
        levels = zip(*(path for path in paths.values() if len(path) >= len(group.scope)), strict=False)
        depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        scope_of = {member: tuple(path[: depth + 1]) for member, path in paths.items() if len(path) > depth}
        scope_of |= self._inferred_scopes([member for member in group.members if member not in scope_of], scope_of)
        scopes: dict[Scope | None, list[int]] = {}
        for member in group.members:
            scopes.setdefault(scope_of.get(member), []).append(member)
        parts: list[Member] = []
        for scope, members in scopes.items():
            if scope is not None and len(members) >= _SMALLEST_GROUP:
                parts.append(NodeGroup("/".join(scope), members, scope, group.cluster))
            else:
                parts.extend(members)
        return sorted(parts, key=lambda part: part.members[0] if isinstance(part, NodeGroup) else part)

    def _inferred_scopes(self, ungrouped: list[int], scope_of: Mapping[int, Scope]) -> dict[int, Scope]:
        """Returns scopes for nodes that the exporter named without one.

        A connected set of such nodes joins a scope if its scoped predecessors and successors are all in that scope.
        """
        unseen = set(ungrouped) if scope_of else set()
        inferred: dict[int, Scope] = {}
        for start in ungrouped:
            if start not in unseen:
                continue
            unseen.remove(start)
            component = [start]
            for member in component:
                found = unseen.intersection((*self._predecessors[member], *self._successors[member]))
                unseen -= found
                component.extend(sorted(found))
            above, below = (
                {scope_of[other] for member in component for other in side[member] if other in scope_of}
                for side in (self._predecessors, self._successors)
            )
            if len(above) == 1 and above == below:
                inferred |= dict.fromkeys(component, above.pop())
        return inferred

    def _into_runs(self, group: NodeGroup, parts: list[Member]) -> list[Member]:
        """Splits the parts into runs of about equal length, and cuts where few edges cross."""
        count = min(-(-len(parts) // _RUN_LENGTH), _RUN_LENGTH)
        length = len(parts) / count
        cut_sizes = self._cut_sizes(parts)

        def narrowest_near(ideal: float) -> int:
            window = range(round(ideal - length / 3), round(ideal + length / 3))
            return min(window, key=lambda cut: (cut_sizes[cut], abs(cut - ideal)))

        cuts = [0, *(narrowest_near(index * length) for index in range(1, count)), len(parts)]
        return [
            NodeGroup(f"section {number} of {count}", sorted(_members(parts[start:end])), group.scope, group.cluster)
            for number, (start, end) in enumerate(pairwise(cuts), 1)
        ]

    def _cut_sizes(self, parts: list[Member]) -> list[int]:
        """Returns, for each part, the number of edges that cross a cut just before it."""
        index = {member: at for at, part in enumerate(parts) for member in _members([part])}
        changes = [0] * (len(parts) + 1)
        for member, at in index.items():
            for predecessor in self._predecessors[member]:
                first, last = sorted((index.get(predecessor, at), at))
                changes[first + 1] += 1
                changes[last + 1] -= 1
        return list(accumulate(changes))


def _members(parts: Iterable[Member]) -> list[int]:
    return [member for part in parts for member in (part.members if isinstance(part, NodeGroup) else (part,))]
