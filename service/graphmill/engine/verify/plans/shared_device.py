"""Checks that the times of a stream plan ask no more of a device than it has, using only the rows of the report."""

from collections import defaultdict
from collections.abc import Sequence

from graphmill.engine.report.schedule import Assignment, DeviceShare, StreamsReport
from graphmill.engine.verify.plans.replay import PlanFault

_ROUNDING = 1e-7

_Run = tuple[Assignment, DeviceShare]


def check_shared_devices(plan: StreamsReport) -> None:
    """Raises if a task ends sooner than it can, given the tasks that run on its device at the same time."""
    if not plan.shares:
        return
    rows = {(row.graph, row.node): row for row in plan.assignments}
    engines = {stream.id: stream.engine for stream in plan.streams}
    devices: dict[tuple[str, str | None], list[_Run]] = defaultdict(list)
    for share in plan.shares:
        if (row := rows.get((share.graph, share.node))) is None:
            raise PlanFault(f"node {share.node!r} has a share of the device, but is on no stream")
        devices[row.graph, engines[row.stream]].append((row, share))
    for runs in devices.values():
        work = _work_done_by(runs)
        for row, share in runs:
            if work[row.end_us] - work[row.start_us] < share.alone_us - _ROUNDING * row.end_us:
                raise PlanFault(f"node {row.node!r} ends sooner than the tasks that share its device allow")


def _work_done_by(runs: Sequence[_Run]) -> dict[float, float]:
    """Returns, for each start and end, how many microseconds of its own time a task could have worked off by then."""
    changes: dict[float, float] = defaultdict(float)
    for row, share in runs:
        changes[row.start_us] += share.share
        changes[row.end_us] -= share.share
    work, done, load, previous = {}, 0.0, 0.0, 0.0
    for time in sorted(changes):
        work[time] = done = done + (time - previous) / max(load, 1.0)
        load, previous = load + changes[time], time
    return work
