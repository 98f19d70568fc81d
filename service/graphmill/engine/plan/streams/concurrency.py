"""Streams on which independent tasks never meet, with the fewest waits.

Every edge of the transitive reduction either lies within a stream or needs a wait, and those within streams form a
matching. So a maximum matching leaves the fewest waits.
"""

from collections.abc import Sequence

from graphmill.engine.dag.frozen import Dag, Edges, successors_of
from graphmill.engine.dag.matching import FREE, maximum_matching
from graphmill.engine.dag.reduction import transitive_reduction
from graphmill.engine.plan.streams.schedule import Schedule, remaining_times


def concurrent_schedule(dag: Dag, costs: Sequence[float], groups: Sequence[int], bound: Sequence[bool]) -> Schedule:
    """Only tasks of one group share a stream. A `bound` group has just one, which its tasks take in their order."""
    predecessors = transitive_reduction(_with_bound_orders(dag, groups, bound))
    successors = successors_of(predecessors)
    remaining = remaining_times(dag.successors, costs)
    options = [
        sorted((other for other in others if groups[other] == groups[task]), key=lambda other: -remaining[other])
        for task, others in enumerate(successors)
    ]
    return Schedule(_streams_of_chains(maximum_matching(options), dag.successors, groups, bound), range(len(dag)))


def _with_bound_orders(dag: Dag, groups: Sequence[int], bound: Sequence[bool]) -> list[Sequence[int]]:
    predecessors: list[Sequence[int]] = list(dag.predecessors)
    latest: dict[int, int] = {}
    for task, group in enumerate(groups):
        if bound[group]:
            if group in latest:
                predecessors[task] = sorted({*predecessors[task], latest[group]})
            latest[group] = task
    return predecessors


def _streams_of_chains(
    next_in_chain: list[int], successors: Edges, groups: Sequence[int], bound: Sequence[bool]
) -> list[int]:
    """A chain takes over the stream of one that must have finished before it starts."""
    streams = [FREE] * len(groups)
    stream_count = 0
    bound_streams: dict[int, int] = {}
    ended: list[int] = []  # the streams of finished chains; the bit sets below index this list
    untaken = [0] * len(bound)
    upstream: dict[int, int] = {}
    for task, group in enumerate(groups):
        finished = upstream.pop(task, 0)
        if streams[task] == FREE:
            if group in bound_streams:
                streams[task] = bound_streams[group]
            elif usable := finished & untaken[group]:
                chain = usable.bit_length() - 1
                untaken[group] ^= 1 << chain
                streams[task] = ended[chain]
            else:
                streams[task], stream_count = stream_count, stream_count + 1
        if bound[group]:
            bound_streams[group] = streams[task]
        elif next_in_chain[task] != FREE:
            streams[next_in_chain[task]] = streams[task]
        elif successors[task]:
            finished |= 1 << len(ended)
            untaken[group] |= 1 << len(ended)
            ended.append(streams[task])
        for successor in successors[task] if finished else ():
            upstream[successor] = upstream[successor] | finished if successor in upstream else finished
    return streams
