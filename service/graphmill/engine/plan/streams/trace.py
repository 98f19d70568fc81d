"""Writes a stream plan in the Trace Event format, which Perfetto opens."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from graphmill.engine.ir import Graph, Node
from graphmill.engine.plan.reporting import graph_paths
from graphmill.engine.plan.streams.stream_plan import StreamPlan

_EVENTS_AT_ONCE = 1000


def write_trace(root: Graph, plan: StreamPlan, path: Path) -> None:
    """Writes a track for each stream and an arrow for each event.

    Each subgraph appears as a process that starts when its parent node does.
    """
    events, separator = _events(root, plan), b""
    with path.open("wb") as file:
        file.write(b'{"otherData":{"timing":"simulated"},"traceEvents":[')
        while batch := list(islice(events, _EVENTS_AT_ONCE)):
            file.write(separator + to_json(batch)[1:-1])
            separator = b",\n"
        file.write(b"]}\n")


def _events(root: Graph, plan: StreamPlan) -> Iterator[dict[str, Any]]:
    paths, event_id = graph_paths(root), 0
    parent_starts: dict[Node | None, float] = {None: 0.0}
    for process, (graph, graph_plan) in enumerate(plan.graphs.items(), 1):
        streams, origin = graph_plan.schedule.streams, parent_starts[graph.parent]
        starts = [origin + start for start in graph_plan.timing.starts]
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": paths[graph] or "simulated plan"}}
        for stream in sorted(set(streams)):
            name = " ".join([f"stream {stream}", *filter(None, plan.groups[stream])])
            yield {"ph": "M", "name": "thread_name", "pid": process, "tid": stream + 1, "args": {"name": name}}
        nodes, costs = graph_plan.frozen.nodes, graph_plan.durations
        for task in graph_plan.schedule.order:
            node, track, start, cost = nodes[task], streams[task] + 1, starts[task], costs[task]
            yield {"ph": "X", "name": node.name, "cat": node.op, "pid": process, "tid": track, "ts": start, "dur": cost}
            if node.subgraphs:
                parent_starts[node] = start
        arrow = {"name": "wait", "cat": "event", "bp": "e", "pid": process}
        for recorded, waiter in graph_plan.events:
            for phase, task in (("s", recorded), ("f", waiter)):  # an arrow attaches to the slice around its end
                yield dict(arrow, ph=phase, id=event_id, tid=streams[task] + 1, ts=starts[task] + costs[task] / 2)
            event_id += 1
