"""Finds the nodes that the names in a profile stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphmill.engine.ir import Node

_JOINERS = ("", "_", "/", "+", ",", ";", "-", "|", " ", "__")


@dataclass(frozen=True)
class Match:
    micros: dict[Node, float]
    unused: list[str]


def match_profile(durations: Mapping[str, float], nodes: Sequence[Node]) -> Match:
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
