"""The `rewrites` of a report, and the search through them for what became of a node."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from pydantic import with_config

from graphmill.engine.report.base import ReportModel

REWRITES = "rewrites.json"


@with_config(ReportModel.model_config)
@dataclass(slots=True)
class Rewrite:
    """Some nodes that a rule removed, and what took their place. Each name is the one in use at that time."""

    step: int
    """Rewrites of one step happen at once, so one of them may add a node under a name that another frees."""
    rule: str
    """A rule's name, or else `interface`, `raise_opset`, `lower_opset` or `compress`."""
    removed: Sequence[str] = ()
    """The node that was replaced, and then those that were fused with it. Or nodes that nothing needs any more."""
    added: Sequence[str] = ()
    kept: Sequence[str] = ()
    """Nodes that were there before, and that now give outputs of the replaced node."""
    tensors: Sequence[str] = ()
    """Constants and graph inputs that are now read in place of outputs of the replaced node."""
    dropped: Sequence[str] = ()
    """Constants that are no longer read."""
    outputs: Sequence[tuple[int, str, int | None]] = ()
    """Each replaced output: its port, the node that now gives it, and that node's port. A tensor has no port."""


class History(ReportModel):
    """The content of `rewrites.json`."""

    rewrites: list[Rewrite] | None = None
    models: dict[str, list[Rewrite]] = {}
    """For a folder: the rewrites of each model, by its path."""


class Trace(ReportModel):
    """What stands for one node on the other side of a job."""

    recorded: bool = True
    """False for a job from a release that did not record its rewrites. The lists are then empty."""
    rules: list[str] = []
    """The rules that lead from one side to the other, in the order in which they first took part."""
    nodes: list[str] = []
    """The nodes on the other side. A node that no rule replaced stands for itself."""
    tensors: list[str] = []
    """The constants and inputs of the result that hold the values of a node of the original."""
    same_values: bool = False
    """Whether `nodes` or `tensors` still give the values of a node of the original. They do not if it was fused."""


class _Version(NamedTuple):
    """A node or a tensor. Several can have one name in turn."""

    name: str
    is_tensor: bool
    generation: int


_Role = int | Literal["all outputs", "fused", "helper"]
"""How a node stands for the traced one: it gives its values at a port, includes its work, or feeds one that does."""


class _Replayed(NamedTuple):
    """A rewrite, with versions in place of its names."""

    removed: list[_Version]
    added: dict[_Version, None]
    kept: list[_Version]
    outputs: list[tuple[int, _Version, int | None]]

    def heirs(self, version: _Version, role: _Role) -> Iterator[tuple[_Version, _Role]]:
        """Only a node's own values lead on to a tensor or an older node. Work is taken over only by new nodes."""
        if role != "helper" and not self.outputs:  # older reports do not list the outputs
            yield from ((heir, "fused") for heir in (*self.kept, *self.added) if not version.is_tensor)
            return
        yield from ((node, "helper") for node in self.added)
        for port, heir, heir_port in self.outputs if role != "helper" else ():
            if role != "fused" and version == self.removed[0]:
                if role in (port, "all outputs"):
                    yield heir, heir_port or 0
            elif heir in self.added:
                yield heir, "fused"


class Lineage:
    """Follows chains of rewrites from the original's nodes to the result's, and back."""

    def __init__(self, rewrites: Sequence[Rewrite] | None) -> None:
        self._rewrites = rewrites
        self._generations: defaultdict[tuple[str, bool], int] = defaultdict(int)
        self._steps: list[_Replayed] = []
        self._ended_by: dict[_Version, int] = {}
        self._added: set[_Version] = set()
        self._heir_in: defaultdict[_Version, list[int]] = defaultdict(list)
        for _, step in groupby(enumerate(rewrites or ()), lambda numbered: numbered[1].step):
            self._replay(list(step))

    def fate_of(self, node: str) -> Trace:
        """Returns the rules that removed a node of the original, and what stands in its place in the result."""
        if self._rewrites is None:
            return Trace(recorded=False)
        pending: list[tuple[_Version, _Role]] = [(_Version(node, False, 0), "all outputs")]
        seen, used, final = set(pending), set[int](), []
        for version, role in pending:
            if (number := self._ended_by.get(version)) is None:
                final.append((version, role))
                continue
            used.add(number)
            fresh = [heir for heir in self._steps[number].heirs(version, role) if heir not in seen]
            seen.update(fresh)
            pending += fresh
        roles = {role for _, role in final} - {"helper"}
        # A helper that outlives all that it fed works only for other nodes.
        has_node = any(role != "helper" and not version.is_tensor for version, role in final)
        heirs = [version for version, _ in final if has_node or version.is_tensor]
        return self._trace(used, heirs, same_values=bool(roles - {"fused"}))

    def origin_of(self, node: str) -> Trace:
        """Returns the nodes of the original that a node of the result stands for, and the rules that led to it."""
        if self._rewrites is None:
            return Trace(recorded=False)
        pending, followed = [(self._current(node), False)], set[tuple[int, bool]]()
        for version, by_values in pending:
            for number in self._heir_in.get(version, ()):
                step = self._steps[number]
                only_values = bool(step.outputs) and (by_values or version not in step.added)
                if only_values and all(heir != version for _, heir, _ in step.outputs):
                    continue
                if (number, only_values) not in followed:
                    followed.add((number, only_values))
                    pending += [(old, only_values) for old in step.removed[: 1 if only_values else None]]
        origins = [version for version, _ in pending if version not in self._added and not version.is_tensor]
        return self._trace({number for number, _ in followed}, origins)

    def _replay(self, step: list[tuple[int, Rewrite]]) -> None:
        ended = {
            number: [*map(self._current, rewrite.removed), *(self._current(name, True) for name in rewrite.dropped)]
            for number, rewrite in step
        }
        for number, versions in ended.items():
            for version in versions:
                self._ended_by[version] = number
                self._generations[version.name, version.is_tensor] += 1
        for number, rewrite in step:
            added, kept = dict.fromkeys(map(self._current, rewrite.added)), list(map(self._current, rewrite.kept))
            outputs = [(port, self._current(name, at is None), at) for port, name, at in rewrite.outputs]
            self._steps.append(_Replayed(ended[number], added, kept, outputs))
            self._added.update(added)
            for version in (*kept, *added):
                self._heir_in[version].append(number)

    def _current(self, name: str, is_tensor: bool = False) -> _Version:
        return _Version(name, is_tensor, self._generations.get((name, is_tensor), 0))

    def _trace(self, used: Iterable[int], versions: list[_Version], *, same_values: bool = False) -> Trace:
        rewrites, distinct = self._rewrites or (), dict.fromkeys(versions)
        return Trace(
            rules=list(dict.fromkeys(rewrites[number].rule for number in sorted(used))),
            nodes=[version.name for version in distinct if not version.is_tensor],
            tensors=[version.name for version in distinct if version.is_tensor],
            same_values=same_values,
        )
