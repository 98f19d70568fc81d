"""What planning asks of ONNX Runtime: how long nodes take, and a stream file that it will load."""

import json
from collections import Counter
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import onnx

from graphmill.engine.cost.profile import read_profile
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats import load_input
from graphmill.engine.ir import Model, Node, TensorType, Value
from graphmill.engine.job import Job
from graphmill.engine.plan.streams.planner import StreamPlan
from graphmill.engine.plan.streams.runtime_trial import UntriedError, fault_under
from graphmill.engine.report.schedule import StreamFile
from graphmill.engine.runtime.inputs.cases import CaseFinder
from graphmill.engine.runtime.inputs.feeds import feed_shapes
from graphmill.engine.runtime.inputs.samples import read_samples
from graphmill.engine.runtime.runner import RunError, Runner
from graphmill.engine.runtime.seeding import is_random
from graphmill.engine.runtime.sessions import session_options
from graphmill.engine.shapes.planning import Sizes

_RESULT = "model.onnx"
_RUNS = 6
_MOST_STREAMS_TRIED = 64
_WIDENED_DTYPES = ("float16", "bfloat16")


def measure(job: Job, model: Model, sizes: Sizes) -> tuple[dict[Node, float], dict[str, list[int]]]:
    """Each node's median time on one CPU thread, and the input shapes that it was taken at."""
    options = session_options(threads=1)
    options.enable_profiling, options.profile_file_prefix = True, str(job.scratch / "profile")
    try:
        runner = Runner(job.artifacts / _RESULT, options=options)
        finder = CaseFinder(model, runner, sizes, job.limits)
        if job.files.samples is not None and not sizes:
            dropped = {value.name for value in load_input(job).graph.inputs} - {
                value.name for value in model.graph.inputs
            }
            finder.add_samples(read_samples(job.files.samples, model, job.limits, frozenset(dropped))[:1])
        if not finder.cases and not finder.add_first():
            raise RunError(finder.error)
        for _ in range(_RUNS):
            runner.run(finder.cases[0].feed)
    except RunError as error:
        raise InvalidSpecError(f"streams.measure: ONNX Runtime cannot run the model: {error}") from None
    profile = Path(runner.session.end_profiling())
    durations = read_profile(profile) if b"_kernel_time" in profile.read_bytes() else {}
    timed = {node: durations[node.name] for node in model.graph.all_nodes() if node.name in durations}
    return timed, feed_shapes(finder.cases[0].feed)


def write_stream_file(job: Job, model: Model, plan: StreamPlan, types: Mapping[Value, TensorType]) -> StreamFile:
    """Lists the root graph's nodes. The runtime insists on all of its own, so those it adds go with the others."""
    root = plan.graphs[model.graph]
    streams = {root.frozen.dag.names[task]: root.schedule.streams[task] for task in root.schedule.order}
    if any(_may_be_replaced(node, model, types) for node in root.frozen.nodes):
        of_tensor = {value.name: streams[node.name] for node in root.frozen.nodes for value in node.outputs}
        _add_runtime_nodes(_runtime_nodes(job), streams, of_tensor)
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


def _may_be_replaced(node: Node, model: Model, types: Mapping[Value, TensorType]) -> bool:
    """The runtime inlines functions and the ops that it has no kernel for, and puts casts around narrow floats."""
    dtypes = [types[value].dtype for value in (*node.inputs, *node.outputs) if value in types]
    if model.function_of(node) is not None or any(dtype in _WIDENED_DTYPES for dtype in dtypes):
        return True
    return not _has_kernel(node.domain, node.op, model.opsets.get(node.domain, 0), dtypes[0] if dtypes else None)


@cache
def _has_kernel(domain: str, op: str, opset: int, dtype: str | None) -> bool:
    """Taken to be so for an op with no function body, since nothing could stand in for it."""
    if not onnx.defs.has(op, opset, domain):
        return True
    schema = onnx.defs.get_schema(op, opset, domain)
    if not (schema.has_function or schema.has_context_dependent_function):  # type: ignore[attr-defined]
        return True
    tensor = f"tensor({ {'float32': 'float', 'float64': 'double'}.get(dtype or '', dtype) })"
    return any(first <= opset <= last and tensor in types for first, last, types in _kernels().get((domain, op), ()))


@cache
def _kernels() -> dict[tuple[str, str], list[tuple[int, int, set[str]]]]:
    from onnxruntime.capi._pybind_state import get_all_opkernel_def

    kernels: dict[tuple[str, str], list[tuple[int, int, set[str]]]] = {}
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            types = {name for names in kernel.type_constraints.values() for name in names}
            first, last = kernel.version_range
            kernels.setdefault((kernel.domain, kernel.op_name), []).append((first, last, types))
    return kernels


def _runtime_nodes(job: Job) -> list[onnx.NodeProto]:
    """The graph as the runtime would run it. Empty if it cannot load the model at all."""
    options, path = session_options(threads=1), job.scratch / "as_run.onnx"
    options.optimized_model_filepath = str(path)
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "as_run.data")
    try:
        Runner(job.artifacts / _RESULT, options=options)
    except RunError:
        return []
    return list(onnx.load(path, load_external_data=False).graph.node)


def _add_runtime_nodes(nodes: list[onnx.NodeProto], streams: dict[str, int], of_tensor: dict[str, int]) -> None:
    """An added node joins the stream that it feeds. The runtime knows nameless ones by their op and a count."""
    nameless = Counter(node.op_type for node in nodes if not node.name)
    for node in reversed(nodes):
        nameless[node.op_type] -= not node.name
        fed = next((of_tensor[name] for name in node.output if name in of_tensor), 0)
        stream = streams.setdefault(node.name or f"{node.op_type}{nameless[node.op_type]}", fed)
        for name in node.input:
            of_tensor.setdefault(name, stream)
