"""What planning asks of ONNX Runtime: how long nodes take, and a stream file that it will load."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import onnx

from graphmill.engine.cost.measuring import measure as measure
from graphmill.engine.ir import Model, TensorType, Value
from graphmill.engine.job import Job
from graphmill.engine.plan.streams.planner import StreamPlan
from graphmill.engine.report.schedule import StreamFile
from graphmill.engine.runtime.loaded_graph import loaded_nodes, may_be_replaced
from graphmill.engine.runtime.seeding import is_random
from graphmill.engine.runtime.stream_trial import UntriedError, fault_under

_RESULT = "model.onnx"
_MOST_STREAMS_TRIED = 64


def write_stream_file(job: Job, model: Model, plan: StreamPlan, types: Mapping[Value, TensorType]) -> StreamFile:
    """Lists the root graph's nodes. The runtime insists on all of its own, so those it adds go with the others."""
    root = plan.graphs[model.graph]
    streams = {root.frozen.dag.names[task]: root.schedule.streams[task] for task in root.schedule.order}
    if any(may_be_replaced(node, model, types) for node in root.frozen.nodes):
        of_tensor = {value.name: streams[node.name] for node in root.frozen.nodes for value in node.outputs}
        _add_runtime_nodes(loaded_nodes(job.artifacts / _RESULT, job.scratch), streams, of_tensor)
    lists: dict[int, list[str]] = {stream: [] for stream in sorted(streams.values())}
    for name, stream in streams.items():
        lists[stream].append(name)
    _write(path := job.artifacts / "ort_streams.json", list(lists.values()))
    try:
        fault = _try(job, model, path, len(lists))
    except UntriedError as error:
        return StreamFile(status="skipped", reason=str(error))
    if fault is None:
        return StreamFile(status="passed")
    _write(path, [list(streams)])
    return StreamFile(status="one_stream", reason=f"ONNX Runtime goes wrong on the plan's streams: {fault}")


def _write(path: Path, streams: list[list[str]]) -> None:
    document = {"type": "DeviceBasedPartitioner", "streams": streams, "devices": ["0"] * len(streams)}
    path.write_text(json.dumps(document), "utf-8")


def _try(job: Job, model: Model, path: Path, streams: int) -> str | None:
    if streams < 2:
        raise UntriedError("the main graph has no second stream")
    if streams > _MOST_STREAMS_TRIED:
        raise UntriedError(f"it has more than {_MOST_STREAMS_TRIED} streams, and each needs a thread")
    if job.spec.verify is None or not job.feeds:
        raise UntriedError("the result was not run for verification")
    if is_random(model):
        raise UntriedError("the model has random ops")
    return fault_under(path, job.artifacts / _RESULT, job.feeds, job.spec.verify, job.scratch)


def _add_runtime_nodes(nodes: list[onnx.NodeProto], streams: dict[str, int], of_tensor: dict[str, int]) -> None:
    """An added node joins the stream that it feeds. The runtime knows nameless ones by their op and a count."""
    nameless = Counter(node.op_type for node in nodes if not node.name)
    for node in reversed(nodes):
        nameless[node.op_type] -= not node.name
        fed = next((of_tensor[name] for name in node.output if name in of_tensor), 0)
        stream = streams.setdefault(node.name or f"{node.op_type}{nameless[node.op_type]}", fed)
        for name in node.input:
            of_tensor.setdefault(name, stream)
