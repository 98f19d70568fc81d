"""Writes, tries and times `ort_streams.json`, the file from which ONNX Runtime reads a stream plan."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx

from graphmill.engine.ir import Model, TensorType, Value
from graphmill.engine.job import Job
from graphmill.engine.plan.streams.stream_plan import StreamPlan
from graphmill.engine.report.schedule import StreamFile, StreamsBenchmark, StreamsReport
from graphmill.engine.runtime.backends.onnxruntime import OrtSettings
from graphmill.engine.runtime.compare import first_fault
from graphmill.engine.runtime.errors import OutOfMemoryError, RunError
from graphmill.engine.runtime.isolation.held_files import delete
from graphmill.engine.runtime.isolation.system import cpu_name
from graphmill.engine.runtime.job_runtime import job_runtime
from graphmill.engine.runtime.kernels import loaded_nodes, may_be_replaced
from graphmill.engine.runtime.protocol import DEFAULT, UNOPTIMIZED, Settings, Values
from graphmill.engine.runtime.seeding import is_random
from graphmill.engine.runtime.streams import wall_seconds, write_streams
from graphmill.engine.workload.workload import Workload

_RESULT, _FILE = "model.onnx", "ort_streams.json"
_MOST_STREAMS = 64
_TOO_MANY = f"it has more than {_MOST_STREAMS} streams, and each needs a thread"
_SLOWER = 1.03
"""A smaller ratio of times is within the difference between two sessions of one file."""
_FEEDS, _REPEATS = 2, 2


class UntriedError(Exception):
    """The trial could not be run, so nothing is known about the stream file."""


def write_stream_file(
    job: Job, model: Model, plan: StreamPlan, types: Mapping[Value, TensorType], feeds: Sequence[Values]
) -> StreamFile:
    """Writes the streams of the main graph, and returns the result of running the model with them.

    The runtime requires the file to list every node, including the nodes that it adds when it loads the model. If the
    trial fails, the file is rewritten with all nodes on one stream.
    """
    root = plan.graphs[model.graph]
    streams = {root.frozen.dag.names[task]: root.schedule.streams[task] for task in root.schedule.order}
    if any(may_be_replaced(node, model, types) for node in root.frozen.nodes):
        tensor_streams = {value.name: streams[node.name] for node in root.frozen.nodes for value in node.outputs}
        if used := _add_runtime_nodes(loaded_nodes(job.artifacts / _RESULT, job.scratch), streams, tensor_streams):
            # The runtime crashes on a stream whose nodes it has all removed, as it does with casts to float16.
            streams = {name: stream if stream in used else min(used) for name, stream in streams.items()}
    lists: dict[int, list[str]] = {stream: [] for stream in sorted(streams.values())}
    for name, stream in streams.items():
        lists[stream].append(name)
    write_streams(path := job.artifacts / _FILE, list(lists.values()))
    try:
        fault = _run_trial(job, model, path, len(lists), feeds)
    except UntriedError as error:
        return StreamFile(status="skipped", reason=str(error))
    if fault is None:
        return StreamFile(status="passed")
    write_streams(path, [list(streams)])
    return StreamFile(status="one_stream", reason=f"ONNX Runtime fails with the plan's streams: {fault}")


def time_stream_file(workload: Workload, report: StreamsReport) -> None:
    """Adds to the report the times of runs with the file and without. A file that makes them slower is deleted."""
    if len({row.stream for row in report.assignments if not row.graph}) > _MOST_STREAMS:
        raise RunError(_TOO_MANY)
    if report.ort_streams and report.ort_streams.status == "one_stream":
        raise RunError(report.ort_streams.reason)
    runtime, folder = job_runtime(workload.job), workload.job.artifacts.absolute()
    sessions = {
        "the result on one stream": Settings(optimized=False, threads=1),
        "the result on its planned streams": OrtSettings(optimized=False, threads=1, stream_file=folder / _FILE),
        "the result on all cores": DEFAULT,
    }
    runners = [runtime.open(folder / _RESULT, name, settings) for name, settings in sessions.items()]
    one, planned, default = (1e3 * time for time in wall_seconds(runners, workload.timed(runners[0])[0].feed))
    report.benchmark = StreamsBenchmark(
        planned_ms=planned, one_stream_ms=one, time_ratio=planned / one, default_ms=default, cpu=cpu_name()
    )
    if planned / one >= _SLOWER:
        delete(folder / _FILE)
        reason = f"a run with it took {planned / one:.2f} times as long as one without it on {cpu_name()}"
        report.ort_streams = StreamFile(status="slower", reason=reason)
        report.notes.append(f"there is no {_FILE}, because {reason}")


def _run_trial(job: Job, model: Model, path: Path, streams: int, feeds: Sequence[Values]) -> str | None:
    """Returns a description of what goes wrong only when the stream file is used, or None if nothing does.

    On several streams the runtime can give one buffer to two live tensors. It may also hang or crash.
    """
    if streams < 2:
        raise UntriedError("the main graph has no second stream")
    if streams > _MOST_STREAMS:
        raise UntriedError(_TOO_MANY)
    if job.spec.verify is None or not feeds:
        raise UntriedError("the result was not run for verification")
    if is_random(model):
        raise UntriedError("the model has random ops")
    runtime, result = job_runtime(job), job.artifacts / _RESULT
    try:
        expected = list(map(runtime.open(result, "the result", UNOPTIMIZED).run, feeds[:_FEEDS]))
    except RunError as error:
        raise UntriedError(str(error)) from None
    try:
        settings = OrtSettings(optimized=False, stream_file=path.absolute())
        runner = runtime.open(result, "the result on several streams", settings)
        for feed, wanted in list(zip(feeds, expected, strict=False)) * _REPEATS:
            if fault := first_fault(wanted, runner.run(feed), job.spec.verify):
                return f"output {fault}"
    except OutOfMemoryError as error:
        raise UntriedError(str(error)) from None
    except RunError as error:
        return str(error)
    return None


def _add_runtime_nodes(
    nodes: list[onnx.NodeProto], streams: dict[str, int], tensor_streams: dict[str, int]
) -> set[int]:
    """Puts each node that the runtime added on the stream that it feeds, and returns the streams that have a node.

    The runtime identifies a nameless node by its op and a counter.
    """
    nameless = Counter(node.op_type for node in nodes if not node.name)
    used = set()
    for node in reversed(nodes):
        nameless[node.op_type] -= not node.name
        fed = next((tensor_streams[name] for name in node.output if name in tensor_streams), 0)
        stream = streams.setdefault(node.name or f"{node.op_type}{nameless[node.op_type]}", fed)
        for name in node.input:
            tensor_streams.setdefault(name, stream)
        used.add(stream)
    return used
