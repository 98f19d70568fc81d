"""Finds races: pairs of accesses to a variable, at least one of them a write, that no path of edges orders."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, combinations, pairwise
from typing import Literal, NamedTuple

from graphmill.engine.dag.reachability import Pair, precedes
from graphmill.engine.ir import Graph, Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import STATEFUL, Trait, has_trait, ops_with
from graphmill.engine.ops import stateful as ops
from graphmill.engine.ops.aliases import variable_keys
from graphmill.engine.report.verification import Race, StateReport

_MAX_LISTED_RACES = 1000
_EVERY_PAIR_UP_TO = 40
_FORWARD_REFERENCE = ops_with(Trait.VIEW, Trait.SWITCH, domain=STATEFUL) | {"Enter", "RefEnter"}


class _Access(NamedTuple):
    node: Node
    writes: bool


_Accesses = dict[str, dict[Node, _Access]]
"""For each variable, the nodes of one graph that access it, directly or in a subgraph."""


def find_races(root: Graph) -> StateReport:
    """Returns the races of a graph whose nodes are in topological order.

    An Identity reads its variable when it runs. A view does not: the variable is read when the view's readers run.
    """
    keys = variable_keys(root)
    races, complete = list[Race](), True
    for graph, accesses in _accesses_by_graph(root, keys).items():
        found, all_found = _races_in(graph, accesses)
        races += found
        complete &= all_found
    return StateReport(
        variables=len(set(keys.values())),
        races=races[:_MAX_LISTED_RACES],
        complete=complete and len(races) <= _MAX_LISTED_RACES,
    )


def _accesses_by_graph(root: Graph, keys: dict[str, str]) -> dict[Graph, _Accesses]:
    by_graph: dict[Graph, _Accesses] = {}
    if not keys and not any(ops.written_ports(node) for node in root.all_nodes()):
        return by_graph
    accesses = list(_accesses(root, keys))
    written = {variable for variable, access in accesses if access.writes}
    for variable, access in accesses:
        member: Node | None = access.node if variable in written else None
        while member is not None and member.graph is not None:
            known = by_graph.setdefault(member.graph, defaultdict(dict))[variable]
            if member not in known or access.writes > known[member].writes:
                known[member] = access
            member = member.graph.parent
    return by_graph


def _accesses(root: Graph, keys: dict[str, str]) -> Iterator[tuple[str, _Access]]:
    buffers: dict[Value, str] = {}

    def buffer(value: Value) -> str:
        return buffers.get(value, value.name)

    for node in root.all_nodes():
        written = ops.written_ports(node)
        if node.name in keys:
            buffers.update(dict.fromkeys(node.outputs, keys[node.name]))
            yield from ((keys[node.name], _Access(node, True)) for v in node.reads() if not v.marks.assign_var_name)
            continue
        if node.inputs and (written or node.op in _FORWARD_REFERENCE):
            buffers.update(dict.fromkeys(node.outputs[:1] if written else node.outputs, buffer(node.inputs[0])))
        for body in node.subgraphs.values() if has_trait(node, Trait.CALL) else ():
            buffers.update((value, buffer(node.input(port))) for port, value in ops.parameters(body))
        for port, value in enumerate(node.inputs):
            forwarded = (port == 0 and node.op in _FORWARD_REFERENCE) or (
                has_trait(node, Trait.CALL) and node.subgraphs
            )
            if value is not ABSENT and not forwarded:
                yield buffer(value), _Access(node, port in written)
        for value in node.outputs:
            if name := value.marks.assign_var_name:
                buffers[value] = keys.get(name, name)
                yield buffers[value], _Access(node, True)


def _races_in(graph: Graph, accesses: _Accesses) -> tuple[list[Race], bool]:
    """Returns the races among one graph's nodes, and whether that list is complete."""
    nodes = graph.nodes
    number = {node: index for index, node in enumerate(nodes)}
    pairs_by_variable = {
        variable: list(_pairs_to_check(sorted((number[member], access.writes) for member, access in members.items())))
        for variable, members in accesses.items()
    }
    answers = precedes([[number[p] for p in node.predecessors()] for node in nodes], chain(*pairs_by_variable.values()))
    races, complete = [], True
    for variable, pairs in pairs_by_variable.items():
        for pair in pairs:
            if answers.get(pair) is False:
                write, other = sorted((accesses[variable][nodes[end]] for end in pair), key=lambda end: not end.writes)
                kind: Literal["read", "write"] = "write" if other.writes else "read"
                races.append(Race(variable=variable, write=write.node.name, other=other.node.name, kind=kind))
                complete &= len(accesses[variable]) <= _EVERY_PAIR_UP_TO
            complete &= pair in answers
    return races, complete


def _pairs_to_check(accesses: list[tuple[int, bool]]) -> Iterator[Pair]:
    """Yields the pairs of accesses that must be ordered.

    If there are many accesses, each is paired only with the nearest writes. If those pairs are ordered, all are.
    """
    if len(accesses) <= _EVERY_PAIR_UP_TO:
        yield from ((a, b) for (a, a_writes), (b, b_writes) in combinations(accesses, 2) if a_writes or b_writes)
        return
    yield from pairwise(node for node, writes in accesses if writes)
    for direction in (accesses, accesses[::-1]):
        write = None
        for node, writes in direction:
            if writes:
                write = node
            elif write is not None:
                yield min(node, write), max(node, write)
