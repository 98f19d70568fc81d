"""The `rewrites` of a report, and the search through them for what became of a node."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from graphmill.engine.report.base import ReportModel


@dataclass(slots=True)
class Rewrite:
    """Some nodes that a rule removed, and what took their place. Each name is the one in use at that time."""

    step: int
    """Rewrites of one step happen at once, so one of them may add a node under a name that another frees."""
    rule: str
    """A rule's name, or else `interface`, `raise_opset`, `lower_opset` or `compress`."""
    removed: Sequence[str] = ()
    added: Sequence[str] = ()
    kept: Sequence[str] = ()
    """Nodes that were there before, and that now do the work of the removed ones."""
    tensors: Sequence[str] = ()
    """Constants and graph inputs that are now read in place of a removed node's outputs."""
    dropped: Sequence[str] = ()
    """Constants that are no longer read."""


class Trace(ReportModel):
    """What stands for one node on the other side of a job."""

    recorded: bool = True
    """False for a job from a release that did not record its rewrites. The lists are then empty."""
    rules: list[str] = []
    """The rules that lead from one side to the other, in the order in which they first took part."""
    nodes: list[str] = []
    """The nodes on the other side. A node that no rule replaced stands for itself."""
    tensors: list[str] = []
    """The constants and inputs of the result that stand for a node of the original."""


@dataclass(frozen=True, slots=True)
class _Version:
    """A node or a tensor. Several can have one name in turn."""

    name: str
    is_tensor: bool
    generation: int


class Lineage:
    """Follows chains of rewrites from the original's nodes to the result's, and back."""

    def __init__(self, rewrites: Sequence[Rewrite] | None) -> None:
        self._rewrites = rewrites
        self._generations: defaultdict[tuple[str, bool], int] = defaultdict(int)
        self._ended_by: dict[_Version, int] = {}
        self._heirs: list[list[_Version]] = []
        """For each rewrite: the kept nodes, then the added nodes, then the tensors."""
        self._removed: list[list[_Version]] = []
        self._added: set[_Version] = set()
        self._heir_in: defaultdict[_Version, list[int]] = defaultdict(list)
        for _, step in groupby(enumerate(rewrites or ()), lambda numbered: numbered[1].step):
            self._replay(list(step))

    def fate_of(self, node: str) -> Trace:
        """Returns the rules that removed a node of the original, and what stands in its place in the result."""
        if self._rewrites is None:
            return Trace(recorded=False)
        pending, used, final = [_Version(node, False, 0)], set[int](), list[_Version]()
        for version in pending:
            if (number := self._ended_by.get(version)) is None:
                final.append(version)
            elif number not in used:
                used.add(number)
                # A constant can become part of a new node, but not of one that was there already.
                pending += self._heirs[number][len(self._rewrites[number].kept) if version.is_tensor else 0 :]
        return self._trace(used, final)

    def origin_of(self, node: str) -> Trace:
        """Returns the nodes of the original that a node of the result stands for, and the rules that led to it."""
        if self._rewrites is None:
            return Trace(recorded=False)
        pending, used = [self._current(node)], set[int]()
        for version in pending:
            for number in self._heir_in.get(version, ()):
                if number not in used:
                    used.add(number)
                    pending += self._removed[number]
        return self._trace(used, [version for version in pending if version not in self._added])

    def _replay(self, step: list[tuple[int, Rewrite]]) -> None:
        for number, rewrite in step:
            removed = [self._current(name) for name in rewrite.removed]
            self._removed.append(removed)
            for version in (*removed, *(self._current(name, is_tensor=True) for name in rewrite.dropped)):
                self._ended_by[version] = number
                self._generations[version.name, version.is_tensor] += 1
        for number, rewrite in step:
            nodes = [self._current(name) for name in (*rewrite.kept, *rewrite.added)]
            self._added.update(nodes[len(rewrite.kept) :])
            self._heirs.append([*nodes, *(self._current(name, is_tensor=True) for name in rewrite.tensors)])
            for version in nodes:
                self._heir_in[version].append(number)

    def _current(self, name: str, *, is_tensor: bool = False) -> _Version:
        return _Version(name, is_tensor, self._generations.get((name, is_tensor), 0))

    def _trace(self, used: Iterable[int], versions: list[_Version]) -> Trace:
        rewrites, distinct = self._rewrites or (), dict.fromkeys(versions)
        return Trace(
            rules=list(dict.fromkeys(rewrites[number].rule for number in sorted(used))),
            nodes=[version.name for version in distinct if not version.is_tensor],
            tensors=[version.name for version in distinct if version.is_tensor],
        )
