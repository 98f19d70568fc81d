"""The waits that a schedule needs: dependencies between streams that nothing else implies."""

from graphmill.engine.schedule.dag import Dag
from graphmill.engine.schedule.problem import Schedule
from graphmill.engine.schedule.reduction import transitive_reduction

_WIDEST_CLOCK = 64


def needed_events(dag: Dag, schedule: Schedule) -> list[tuple[int, int]]:
    """Pairs of the task to record after and the task that waits, in launch order."""
    order = schedule.order
    steps = [0] * len(dag)
    for step, task in enumerate(order):
        steps[task] = step
    streams = [schedule.streams[task] for task in order]
    leaders = [sorted(steps[leader] for leader in dag.predecessors[task]) for task in order]
    find = _by_clocks if max(streams, default=0) < _WIDEST_CLOCK else _by_reduction
    return [
        (order[leader], order[step]) for leader, step in sorted(find(leaders, streams), key=lambda pair: pair[::-1])
    ]


def _by_clocks(leaders: list[list[int]], streams: list[int]) -> list[tuple[int, int]]:
    """A task's vector clock holds, for each other stream, the last step there that is known to have finished."""
    width = max(streams, default=0) + 1
    latest = [[-1] * width] * width
    clocks: list[list[int]] = []
    events = []
    for step, stream in enumerate(streams):
        clock = latest[stream]
        for leader in reversed(leaders[step]):  # only a later leader can imply an earlier one
            source = streams[leader]
            if source != stream and clock[source] < leader:
                events.append((leader, step))
                clock = list(map(max, clock, clocks[leader]))
                clock[source] = leader
        latest[stream] = clock
        clocks.append(clock)
    return events


def _by_reduction(leaders: list[list[int]], streams: list[int]) -> list[tuple[int, int]]:
    """The same events. With a stream for nearly every task, clocks would take quadratic room."""
    previous: dict[int, int] = {}
    ordered = []
    for step, stream in enumerate(streams):
        ordered.append(sorted({*leaders[step], previous[stream]}) if stream in previous else leaders[step])
        previous[stream] = step
    kept = transitive_reduction(ordered)
    return [(leader, step) for step, own in enumerate(streams) for leader in kept[step] if streams[leader] != own]
