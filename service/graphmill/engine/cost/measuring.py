"""Measures the costs of a model's nodes by running it in ONNX Runtime."""

from graphmill.engine.cost.profile_reader import KERNEL_SUFFIX, read_profile
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats import load_input
from graphmill.engine.ir import Model, Node
from graphmill.engine.job import Job
from graphmill.engine.runtime.errors import StoppedError
from graphmill.engine.runtime.inputs.cases import CaseFinder
from graphmill.engine.runtime.inputs.feeds import feed_shapes
from graphmill.engine.runtime.inputs.samples import read_samples
from graphmill.engine.runtime.runner import RunError, Runner, Values
from graphmill.engine.runtime.sessions import Session, SessionSettings
from graphmill.engine.shapes.sample_sizes import Sizes
from graphmill.engine.spec.verify import VerifySpec

_RUNS = 6


def measure(job: Job, model: Model, sizes: Sizes) -> tuple[dict[Node, float], dict[str, list[int]]]:
    """Returns the median microseconds of each node on one CPU thread, and the input shapes that were used.

    If the runs are stopped, no node has a time, so that the job goes on with estimates.
    """
    limits = job.spec.verify or VerifySpec()
    settings = SessionSettings(threads=1, profile_prefix=job.scratch.absolute() / "profile")
    try:
        path, name = job.artifacts / "model.onnx", "the result for streams.measure"
        runner = Runner(path, limits.run_seconds, settings, memory_mb=limits.run_memory_mb, name=name)
        feed = _choose_feed(job, model, runner, sizes)
        runner.time(feed, _RUNS)
        profile = runner.apply(Session.end_profiling)
    except StoppedError:
        return {}, {name: list(shape) for name, shape in sizes.items()}
    except RunError as error:
        raise InvalidSpecError(f"streams.measure: ONNX Runtime cannot run the model: {error}") from None
    durations = read_profile(profile) if KERNEL_SUFFIX.encode() in profile.read_bytes() else {}
    timed = {node: durations[node.name] for node in model.graph.all_nodes() if node.name in durations}
    return timed, feed_shapes(feed)


def _choose_feed(job: Job, model: Model, runner: Runner, sizes: Sizes) -> Values:
    """Returns the first uploaded sample if the spec gives no sizes, and otherwise generated inputs that run."""
    finder = CaseFinder(model, runner, sizes, job.limits)
    if job.files.samples is not None and not sizes:
        dropped = {value.name for value in load_input(job).graph.inputs} - {value.name for value in model.graph.inputs}
        finder.add_samples(read_samples(job.files.samples, model, job.limits, frozenset(dropped))[:1])
    if not finder.cases and not finder.add_first():
        raise finder.stop or RunError(finder.error)
    return finder.cases[0].feed
