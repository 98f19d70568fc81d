"""Finds the nodes that the names in a profile stand for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from graphmill.engine.errors import InvalidProfileError
from graphmill.engine.formats import load_input
from graphmill.engine.ir import ONNX, Model, Node
from graphmill.engine.job import Job
from graphmill.engine.ops.effects import is_task

_JOINERS = ("", "_", "/", "+", ",", ";", "-", "|", " ", "__")
_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Match:
    micros: dict[Node, float]
    unused: list[str]


def match_profile(job: Job, model: Model, durations: dict[str, float], tasks: list[Node]) -> Match:
    match = _match_names(durations, tasks)
    if match.unused and model.dialect == ONNX and (aliases := _runtime_names(load_input(job))):
        # The names that we give to nameless nodes look like the runtime's, so one reading has to hold for all.
        ours = set(aliases.values())
        if sum(name in aliases for name in durations) > sum(name in ours for name in durations):
            kept = (name for name in durations if name in aliases or name not in ours)
            match = _match_names({aliases.get(name, name): durations[name] for name in kept}, tasks)
    if not match.micros:
        raise InvalidProfileError(
            f"the profile matches no node: it names {_some(durations)}, "
            f"while the result graph has {_some(node.name for node in tasks)}"
        )
    return match


def _runtime_names(original: Model) -> dict[str, str]:
    """ONNX Runtime calls a nameless node by its op and its place among the nodes that are not constants."""
    tasks = filter(is_task, original.graph.nodes)
    return {f"{node.op}_{place}": node.name for place, node in enumerate(tasks) if not node.source.name}


def _some(names: Iterable[str]) -> str:
    shown = [repr(name[:100]) for name in islice(names, _NAMES_SHOWN + 1)]
    return ", ".join(shown[:_NAMES_SHOWN]) + (", ..." if len(shown) > _NAMES_SHOWN else "") or "no tasks"


def _match_names(durations: Mapping[str, float], nodes: Sequence[Node]) -> Match:
    """By exact name, then whatever the letter case, then as a fused op, whose members share its time equally."""
    micros = {node: durations[node.name] for node in nodes if node.name in durations}
    known = {node.name for node in micros}
    rest: dict[str, list[Node]] = {}
    for node in nodes:
        if node not in micros:
            rest.setdefault(node.name.strip().casefold(), []).append(node)
    lengths = sorted({len(name) for name in rest if name})
    unused = []
    others = [name for name in durations if name not in known]
    for name in sorted(others, key=lambda name: name.casefold() not in rest):
        members = _members(name.casefold(), rest, lengths)
        for member in members:
            micros.update(dict.fromkeys(rest.pop(member), durations[name] / len(members)))
        if not members:
            unused.append(name)
    return Match(micros, unused)


def _members(fused: str, nodes: Mapping[str, list[Node]], lengths: list[int]) -> list[str]:
    """Distinct names that join to give all of `fused`, preferring long ones. Names that differ only in case are out."""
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
