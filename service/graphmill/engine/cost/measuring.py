"""Measures the costs of a model's nodes by running it in ONNX Runtime."""

from dataclasses import dataclass
from math import fsum
from pathlib import Path

import onnx

from graphmill.engine.cost.fused_kernels import Kernel, anchored_kernels
from graphmill.engine.cost.profile_reader import KERNEL_SUFFIX, read_profile
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import ONNX, Model, Node
from graphmill.engine.runtime.backends.onnxruntime import OrtSession, OrtSettings
from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.runtime.isolation.held_files import scratch_folder
from graphmill.engine.runtime.job_runtime import job_runtime
from graphmill.engine.runtime.protocol import Values
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.runtime.speed import DEVICE
from graphmill.engine.workload.feeds import feed_shapes
from graphmill.engine.workload.workload import Workload

_PROFILED_SECONDS = 1.0
_FEWEST_RUNS, _MOST_RUNS = 4, 20
_PLAIN_RUNS = 3


@dataclass(frozen=True)
class Measurement:
    """The times of one run of the result on one CPU thread."""

    kernels: list[Kernel]
    """The kernels of the main graph, in the order in which the runtime runs them."""
    nested: dict[Node, float]
    """The microseconds of the nodes in subgraphs."""
    feed: Values
    runner: Runner

    @property
    def input_shapes(self) -> dict[str, list[int]]:
        return feed_shapes(self.feed)


def measure(workload: Workload, model: Model, section: str, *, fused: bool) -> Measurement | None:
    """Times the result for a section of the spec, with the runtime's optimizations on if `fused`.

    Returns None if the runs are stopped, so that the job goes on with estimates.
    """
    if model.dialect != ONNX:
        raise InvalidSpecError(f"{section}.measure needs an ONNX model: upload a profile, or give the nodes a cost_us")
    job, folder = workload.job, scratch_folder(workload.job.scratch)
    as_run = Path(folder.name, "as_run.onnx").absolute()
    settings = OrtSettings(optimized=fused, threads=1, profile_prefix=as_run.with_name("profile"), saved_as=as_run)
    try:
        path, name = job.artifacts / "model.onnx", f"the result for {section}.measure"
        runner = job_runtime(job).open(path, name, settings, keep=folder)
        feed = workload.timed(runner)[0].feed
        with DEVICE.turn():
            durations = _profile(runner, feed)
            whole_us = 1e6 * min(runner.time(feed) for _ in range(_PLAIN_RUNS))
    except StoppedError:
        return None
    except RunError as error:
        raise InvalidSpecError(f"{section}.measure: ONNX Runtime cannot run the model: {error}") from None
    kernels = anchored_kernels(model.graph, onnx.load(as_run, load_external_data=False).graph.node, durations)
    # The profiler adds time of its own, and its clock goes on while other programs have the core.
    scale = whole_us / (fsum(kernel.micros for kernel in kernels) or whole_us)
    inner = (node for parent in model.graph.nodes for node in parent.nested_nodes() if node.name in durations)
    return Measurement(
        [kernel._replace(micros=kernel.micros * scale) for kernel in kernels],
        {node: durations[node.name] * scale for node in inner},
        feed,
        runner,
    )


def _profile(runner: Runner, feed: Values) -> dict[str, float]:
    """Returns the shortest time of each kernel over several runs, since a disturbance only adds time."""
    runs = int(_PROFILED_SECONDS / runner.time(feed))
    for _ in range(min(max(runs, _FEWEST_RUNS), _MOST_RUNS)):
        runner.time(feed)
    profile = runner.apply(OrtSession.end_profiling)
    return read_profile(profile, min) if KERNEL_SUFFIX.encode() in profile.read_bytes() else {}
