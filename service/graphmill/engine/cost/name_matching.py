"""Finds the nodes that the names in a profile refer to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from graphmill.engine.cost.fused_kernels import Anchors, Kernel, share_kernels
from graphmill.engine.errors import InvalidProfileError
from graphmill.engine.formats import load_input
from graphmill.engine.ir import ONNX, Model, Node, TensorType, Value
from graphmill.engine.job import Job
from graphmill.engine.ops.effects import is_task
from graphmill.engine.report.warnings import listed

_JOINERS = ("", "_", "/", "+", ",", ";", "-", "|", " ", "__")


@dataclass(frozen=True)
class MatchedDurations:
    """The microseconds of each node that a profile names, and the profile's names that match no node."""

    micros: dict[Node, float]
    unused: list[str]
    names: dict[Node, str]
    """The name of each node in the profile."""


def match_profile(
    job: Job, model: Model, types: Mapping[Value, TensorType], durations: dict[str, float], tasks: list[Node]
) -> MatchedDurations:
    """Returns the durations of the tasks that a profile names. Raises if it names none of them."""
    match = _match_names(durations, tasks)
    if match.unused and model.dialect == ONNX and (aliases := _runtime_names(load_input(job))):
        # Our names for nameless nodes look like the runtime's, so the whole profile is read with one naming scheme.
        generated = set(aliases.values())
        if sum(name in aliases for name in durations) > sum(name in generated for name in durations):
            kept = (name for name in durations if name in aliases or name not in generated)
            match = _match_names({aliases.get(name, name): durations[name] for name in kept}, tasks)
    if match.unused and model.dialect == ONNX:
        match = _with_runtime_kernels(match, model, types, durations)
    if not match.micros:
        raise InvalidProfileError(
            f"the profile matches no node: it names {_first_names(durations)}, "
            f"while the result graph has {_first_names(node.name for node in tasks)}"
        )
    return match


def _with_runtime_kernels(
    match: MatchedDurations, model: Model, types: Mapping[Value, TensorType], durations: Mapping[str, float]
) -> MatchedDurations:
    """Adds the kernels that ONNX Runtime's optimizations named after a node or a tensor, such as `relu_1_nchwc`."""
    anchors = Anchors(model.graph)
    found = {name: nodes for name in match.unused if name in durations and (nodes := anchors.find(name))}
    kernels = [Kernel(durations[name], nodes) for name, nodes in found.items()]
    shared = share_kernels(model, kernels, types, match.micros)
    micros = match.micros | {node: time + match.micros.get(node, 0.0) for node, time in shared.items()}
    return MatchedDurations(micros, [name for name in match.unused if name not in found], match.names)


def _runtime_names(original: Model) -> dict[str, str]:
    """Maps ONNX Runtime's name for each nameless node to the name that we gave it.

    The runtime names such a node by its op and its position among the nodes that are not constants.
    """
    tasks = filter(is_task, original.graph.nodes)
    return {f"{node.op}_{place}": node.name for place, node in enumerate(tasks) if not node.source.name}


def _first_names(names: Iterable[str]) -> str:
    return listed([repr(name[:100]) for name in names]) or "no tasks"


def _match_names(durations: Mapping[str, float], nodes: Sequence[Node]) -> MatchedDurations:
    """Matches names exactly, then ignoring letter case, then as fused ops, whose members share the time equally."""
    micros = {node: durations[node.name] for node in nodes if node.name in durations}
    names = {node: node.name for node in micros}
    known = set(names.values())
    rest: dict[str, list[Node]] = {}
    for node in nodes:
        if node not in micros:
            rest.setdefault(node.name.strip().casefold(), []).append(node)
    lengths = sorted({len(name) for name in rest if name})
    unused = []
    others = [name for name in durations if name not in known]
    for name in sorted(others, key=lambda name: name.casefold() not in rest):
        members = _fused_members(name.casefold(), rest, lengths)
        for member in members:
            names.update(dict.fromkeys(rest[member], name))
            micros.update(dict.fromkeys(rest.pop(member), durations[name] / len(members)))
        if not members:
            unused.append(name)
    return MatchedDurations(micros, unused, names)


def _fused_members(fused: str, nodes: Mapping[str, list[Node]], lengths: list[int]) -> list[str]:
    """Returns the distinct node names that together make up `fused`, preferring long names.

    The result is empty if there are none, or if one of them could mean several nodes whose names differ only in case.
    """
    reached: dict[int, tuple[int, str]] = {}
    pending = [0]
    while pending and len(fused) not in reached:
        start = pending.pop()
        for joiner in _JOINERS if start else _JOINERS[:1]:
            first = start + len(joiner)
            for length in lengths if fused.startswith(joiner, start) else ():
                name, end = fused[first : first + length], first + length
                if end <= len(fused) and end not in reached and name in nodes:
                    reached[end] = start, name
                    pending.append(end)
    members, end = [], len(fused)
    while end and end in reached:
        end, name = reached[end]
        members.append(name)
    is_clear = len(set(members)) == len(members) and all(len({n.name for n in nodes[name]}) == 1 for name in members)
    return members if is_clear else []
