"""Simulates streams whose tasks share a device.

While the shares of a device's running tasks add up to at most 1, each runs at full speed. Beyond that, all of them slow
down by their sum. So two tasks that each fill the device take as long together as one after the other.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from math import fsum, inf

from graphmill.engine.dag.frozen import Dag
from graphmill.engine.plan.streams.schedule import Schedule, Timing, last_end, simulate


@dataclass(frozen=True, slots=True)
class Sharing:
    shares: Sequence[float]
    """The share of its device that each task fills. A task with 0 neither slows others nor is slowed."""
    devices: Sequence[str | None]
    """The engine of each task."""

    def lower_bound(self, costs: Sequence[float]) -> float:
        """Returns the time that the busiest device needs if it is always full."""
        work: dict[str | None, list[float]] = {}
        for device, share, cost in zip(self.devices, self.shares, costs, strict=True):
            work.setdefault(device, []).append(share * cost)
        return max(map(fsum, work.values()))


@dataclass(slots=True)
class _SharedDevice:
    """All running tasks advance at one speed, so one counter holds the progress of them all."""

    time: float = 0.0
    progress: float = 0.0
    load: float = 0.0
    running: list[tuple[float, int]] = field(default_factory=list)
    """A heap of the tasks, each with the progress at which it ends."""

    def next_end(self) -> float:
        return self.time + max(self.running[0][0] - self.progress, 0.0) * max(self.load, 1.0) if self.running else inf

    def advance(self, time: float, added_load: float) -> None:
        self.progress += (time - self.time) / max(self.load, 1.0)
        self.time, self.load = time, self.load + added_load


def simulate_sharing(
    dag: Dag, costs: Sequence[float], schedule: Schedule, sync: float, parent: int | None, sharing: Sharing | None
) -> Timing:
    """Returns the times of a schedule as `simulate` does, but with the tasks slowing each other."""
    streams = schedule.streams
    if sharing is None or len(set(streams)) < 2:
        return simulate(dag, costs, schedule, sync, parent)
    successors, waiting, last_tasks = _with_stream_order(dag, schedule)
    starts, ends = [0.0 if parent in (None, stream) else sync for stream in streams], [0.0] * len(dag)
    devices = {name: _SharedDevice() for name in sharing.devices}
    ready = sorted((starts[task], task) for task in range(len(dag)) if not waiting[task])

    def finish(task: int, time: float) -> None:
        ends[task] = time
        for successor in successors[task]:
            starts[successor] = max(starts[successor], time if streams[successor] == streams[task] else time + sync)
            waiting[successor] -= 1
            if not waiting[successor]:
                heappush(ready, (starts[successor], successor))

    while (device := min(devices.values(), key=_SharedDevice.next_end)).running or ready:
        if ready and ready[0][0] < device.next_end():
            time, task = heappop(ready)
            if share := sharing.shares[task]:
                device = devices[sharing.devices[task]]
                device.advance(time, share)
                heappush(device.running, (device.progress + costs[task], task))
            else:
                finish(task, time + costs[task])
        else:
            time, task = device.next_end(), heappop(device.running)[1]
            device.advance(time, -sharing.shares[task])
            finish(task, time)
    return Timing(starts, ends, last_end({stream: ends[task] for stream, task in last_tasks.items()}, sync, parent))


def _with_stream_order(dag: Dag, schedule: Schedule) -> tuple[list[list[int]], list[int], dict[int, int]]:
    """Returns the tasks that wait for each task, the number that each waits for, and the last task of each stream."""
    successors, waiting = list(map(list, dag.successors)), list(map(len, dag.predecessors))
    last_tasks: dict[int, int] = {}
    for task in schedule.order:
        if (stream := schedule.streams[task]) in last_tasks:
            successors[last_tasks[stream]].append(task)
            waiting[task] += 1
        last_tasks[stream] = task
    return successors, waiting, last_tasks
