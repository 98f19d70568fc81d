"""Puts independent tasks on different streams, with the fewest waits.

Each edge of the transitive reduction either lies within a stream or needs a wait. The edges within streams form a
matching, so a maximum matching leaves the fewest waits.
"""

from collections.abc import Sequence

from graphmill.engine.dag.frozen import Dag, Edges, successors_of
from graphmill.engine.dag.matching import FREE, maximum_matching
from graphmill.engine.dag.reachability import transitive_reduction
from graphmill.engine.plan.streams.schedule import Schedule, remaining_times


def concurrent_schedule(
    dag: Dag, costs: Sequence[float], groups: Sequence[int], single_stream: Sequence[bool]
) -> Schedule:
    """Returns a schedule in which only tasks of the same group share a stream.

    A group for which `single_stream` is true has one stream, and its tasks run in the order of their numbers.
    """
    predecessors = transitive_reduction(_with_stream_order(dag, groups, single_stream))
    successors = successors_of(predecessors)
    remaining = remaining_times(dag.successors, costs)
    options = [
        sorted((other for other in others if groups[other] == groups[task]), key=lambda other: -remaining[other])
        for task, others in enumerate(successors)
    ]
    return Schedule(
        _streams_of_chains(maximum_matching(options), dag.successors, groups, single_stream), range(len(dag))
    )


def _with_stream_order(dag: Dag, groups: Sequence[int], single_stream: Sequence[bool]) -> list[Sequence[int]]:
    """Returns the predecessors, with an added edge between consecutive tasks of each single-stream group."""
    predecessors: list[Sequence[int]] = list(dag.predecessors)
    latest: dict[int, int] = {}
    for task, group in enumerate(groups):
        if single_stream[group]:
            if group in latest:
                predecessors[task] = sorted({*predecessors[task], latest[group]})
            latest[group] = task
    return predecessors


def _streams_of_chains(
    next_in_chain: list[int], successors: Edges, groups: Sequence[int], single_stream: Sequence[bool]
) -> list[int]:
    """Returns the stream of each task. A chain reuses the stream of a chain that is sure to have finished."""
    streams = [FREE] * len(groups)
    stream_count = 0
    group_streams: dict[int, int] = {}
    ended: list[int] = []  # the streams of finished chains; the bit sets below index this list
    available = [0] * len(single_stream)
    upstream: dict[int, int] = {}
    for task, group in enumerate(groups):
        finished = upstream.pop(task, 0)
        if streams[task] == FREE:
            if group in group_streams:
                streams[task] = group_streams[group]
            elif usable := finished & available[group]:
                chain = usable.bit_length() - 1
                available[group] ^= 1 << chain
                streams[task] = ended[chain]
            else:
                streams[task], stream_count = stream_count, stream_count + 1
        if single_stream[group]:
            group_streams[group] = streams[task]
        elif next_in_chain[task] != FREE:
            streams[next_in_chain[task]] = streams[task]
        elif successors[task]:
            finished |= 1 << len(ended)
            available[group] |= 1 << len(ended)
            ended.append(streams[task])
        for successor in successors[task] if finished else ():
            upstream[successor] = upstream[successor] | finished if successor in upstream else finished
    return streams
