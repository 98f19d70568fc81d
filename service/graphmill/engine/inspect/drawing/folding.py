"""Folds one graph's nodes into groups, by cluster, by name scope or into runs of the node order."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, takewhile

MAX_ITEMS = 600
"""No view has more nodes and groups than this."""
_RUN = MAX_ITEMS // 2
_SMALL = 150
"""A graph or cluster of up to this many nodes is shown whole."""
_SMALL_SCOPE = 40
_SMALLEST_GROUP = 3
_DEEPEST_SCOPE = 12

Scope = tuple[str, ...]


@dataclass(frozen=True)
class Group:
    """Nodes, as indices in a runnable order."""

    title: str
    members: list[int]
    scope: Scope = ()
    """The leading parts of the members' names, as far as groups have told them apart."""
    cluster: int | None = None


Part = int | Group


class Folder:
    def __init__(
        self, names: Sequence[str], leaders: Sequence[Sequence[int]], clusters: Mapping[int, int], by_scope: bool
    ) -> None:
        """`leaders` are each node's predecessors, and `clusters` maps a node to its cluster, if it has one."""
        self._scopes = [name.strip("/").split("/", _DEEPEST_SCOPE)[:-1] if by_scope else [] for name in names]
        self._leaders, self._clusters = leaders, clusters
        self._successors: list[list[int]] = [[] for _ in names]
        for node, found in enumerate(leaders):
            for leader in found:
                self._successors[leader].append(node)

    def split(self, group: Group) -> list[Part]:
        """At most `MAX_ITEMS` nodes and smaller groups."""
        parts: list[Part] = list(group.members)
        if group.cluster is None and any(member in self._clusters for member in group.members):
            parts = self._by_cluster(group)
        elif len(parts) > (_SMALL_SCOPE if group.scope else _SMALL):
            parts = self._by_scope(group)
        return parts if len(parts) <= MAX_ITEMS else self._into_runs(group, parts)

    def _by_cluster(self, group: Group) -> list[Part]:
        members: dict[int, list[int]] = {}
        for member in group.members:
            if member in self._clusters:
                members.setdefault(self._clusters[member], []).append(member)
        loose = [member for member in group.members if member not in self._clusters]
        rest: list[Part] = [Group("in no cluster", loose)] if len(loose) >= _SMALLEST_GROUP else [*loose]
        return [*rest, *(Group(f"cluster {id}", members[id], cluster=id) for id in sorted(members))]

    def _by_scope(self, group: Group) -> list[Part]:
        paths = {member: self._scopes[member] for member in group.members}
        levels = zip(*(path for path in paths.values() if len(path) >= len(group.scope)), strict=False)
        depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        homes = {member: tuple(path[: depth + 1]) for member, path in paths.items() if len(path) > depth}
        homes |= self._adopted([member for member in group.members if member not in homes], homes)
        scopes: dict[Scope | None, list[int]] = {}
        for member in group.members:
            scopes.setdefault(homes.get(member), []).append(member)
        parts: list[Part] = []
        for scope, members in scopes.items():
            if scope is not None and len(members) >= _SMALLEST_GROUP:
                parts.append(Group("/".join(scope), members, scope, group.cluster))
            else:
                parts.extend(members)
        return sorted(parts, key=lambda part: part.members[0] if isinstance(part, Group) else part)

    def _adopted(self, loose: list[int], homes: Mapping[int, Scope]) -> dict[int, Scope]:
        """Exporters name some nodes without their scope. A piece that lies wholly inside one scope joins it."""
        unseen = set(loose) if homes else set()
        adopted: dict[int, Scope] = {}
        for start in loose:
            if start not in unseen:
                continue
            unseen.remove(start)
            piece = [start]
            for member in piece:
                found = unseen.intersection((*self._leaders[member], *self._successors[member]))
                unseen -= found
                piece.extend(sorted(found))
            above, below = (
                {homes[other] for member in piece for other in side[member] if other in homes}
                for side in (self._leaders, self._successors)
            )
            if len(above) == 1 and above == below:
                adopted |= dict.fromkeys(piece, above.pop())
        return adopted

    def _into_runs(self, group: Group, parts: list[Part]) -> list[Part]:
        """Runs of about equal length, each ending where few edges cross."""
        count = min(-(-len(parts) // _RUN), _RUN)
        length = len(parts) / count
        crossing = self._crossing(parts)

        def narrowest_near(ideal: float) -> int:
            window = range(round(ideal - length / 3), round(ideal + length / 3))
            return min(window, key=lambda cut: (crossing[cut], abs(cut - ideal)))

        cuts = [0, *(narrowest_near(index * length) for index in range(1, count)), len(parts)]
        return [
            Group(f"part {number} of {count}", sorted(_members(parts[start:end])), group.scope, group.cluster)
            for number, (start, end) in enumerate(pairwise(cuts), 1)
        ]

    def _crossing(self, parts: list[Part]) -> list[int]:
        """For each part, the edges that a cut just before it would sever."""
        index = {member: at for at, part in enumerate(parts) for member in _members([part])}
        changes = [0] * (len(parts) + 1)
        for member, at in index.items():
            for leader in self._leaders[member]:
                first, last = sorted((index.get(leader, at), at))
                changes[first + 1] += 1
                changes[last + 1] -= 1
        return list(accumulate(changes))


def _members(parts: Iterable[Part]) -> list[int]:
    return [member for part in parts for member in (part.members if isinstance(part, Group) else (part,))]
