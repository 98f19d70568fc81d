"""Finds the events that a schedule needs: the dependencies between streams that nothing else implies."""

from operator import itemgetter

from graphmill.engine.dag.frozen import Dag
from graphmill.engine.dag.reduction import transitive_reduction
from graphmill.engine.plan.streams.schedule import Schedule

_WIDEST_CLOCK = 64


def needed_events(dag: Dag, schedule: Schedule) -> list[tuple[int, int]]:
    """Returns each event as the task that it is recorded after and the task that waits for it, in launch order."""
    order, steps = schedule.order, schedule.steps()
    streams = [schedule.streams[task] for task in order]
    predecessors = [sorted(map(steps.__getitem__, dag.predecessors[task])) for task in order]
    find = _by_clocks if max(streams, default=0) < _WIDEST_CLOCK else _by_reduction
    return [
        (order[predecessor], order[step])
        for predecessor, step in sorted(find(predecessors, streams), key=itemgetter(1, 0))
    ]


def _by_clocks(predecessors: list[list[int]], streams: list[int]) -> list[tuple[int, int]]:
    """Finds the events with vector clocks.

    The clock of a task holds the last step of each other stream that is known to have finished.
    """
    width = max(streams, default=0) + 1
    latest = [[-1] * width] * width
    clocks: list[list[int]] = []
    events = []
    for step, stream in enumerate(streams):
        clock = latest[stream]
        for predecessor in reversed(predecessors[step]):  # only a later predecessor can imply an earlier one
            source = streams[predecessor]
            if source != stream and clock[source] < predecessor:
                events.append((predecessor, step))
                clock = [own if own > other else other for own, other in zip(clock, clocks[predecessor], strict=True)]
                clock[source] = predecessor
        latest[stream] = clock
        clocks.append(clock)
    return events


def _by_reduction(predecessors: list[list[int]], streams: list[int]) -> list[tuple[int, int]]:
    """Finds the same events by transitive reduction. With very many streams, clocks would need quadratic memory."""
    previous: dict[int, int] = {}
    ordered = []
    for step, stream in enumerate(streams):
        ordered.append(sorted({*predecessors[step], previous[stream]}) if stream in previous else predecessors[step])
        previous[stream] = step
    kept = transitive_reduction(ordered)
    return [
        (predecessor, step)
        for step, own in enumerate(streams)
        for predecessor in kept[step]
        if streams[predecessor] != own
    ]
