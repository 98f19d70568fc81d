"""Finds the size of every tensor, for partitions, streams and memory alike.

A size is proved by inference where it can be. The others are observed in one run of the model.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from graphmill.engine.ir import ONNX, Model, TensorType, Value
from graphmill.engine.runtime.errors import StoppedError
from graphmill.engine.runtime.isolation.process import current_process
from graphmill.engine.runtime.job_runtime import job_runtime
from graphmill.engine.runtime.observed_types import observe_types
from graphmill.engine.runtime.runner import RunError
from graphmill.engine.shapes.planning import planning_type, planning_types
from graphmill.engine.shapes.sample_sizes import Sizes, input_shapes, result_sizes
from graphmill.engine.workload.feeds import feed_shapes
from graphmill.engine.workload.workload import Workload


@dataclass(frozen=True)
class PlanSizes:
    """The types of a model's values at one set of input shapes."""

    given: Sizes
    """The input shapes that the user chose, in `sample_shapes` or through a sample."""
    input_shapes: dict[str, list[int]]
    """The shapes of all inputs, including those that were assumed."""
    types: dict[Value, TensorType]
    """The proved or observed types. No declared ONNX type is among them, since it may be outdated."""
    unsized: list[Value]
    """The computed values that have no size."""
    observed: dict[Value, None] = field(default_factory=dict)
    """The values whose size was seen in a run, and is not proved."""
    ran_sample: bool = False
    """Whether that run was on an uploaded sample, and not on generated inputs."""
    run_error: str | None = None
    """Why the model could not be run to observe its sizes."""

    def with_hints(self) -> dict[Value, TensorType]:
        """Returns the types with their gaps filled from declared types, which is good enough for estimating costs."""
        return self.types | {value: planning_type(self.types[value], value.type) for value in self.unsized}


def find_sizes(workload: Workload, model: Model, shapes: Sizes | None = None) -> PlanSizes:
    """Returns the sizes at the input shapes that the user chose, or at `shapes`."""
    given = result_sizes(model, workload.job.spec.sample_shapes)
    if not given and model.dialect == ONNX and workload.job.files.samples:
        with suppress(StoppedError):  # in the front of a cut model
            given = feed_shapes(workload.draw(1)[0].feed)
    shapes = given if shapes is None else shapes
    types = planning_types(model, shapes, hints=False)
    sizes = PlanSizes(given, input_shapes(model, shapes, types), types, _unsized(model, types))
    return _with_observed(workload, model, sizes) if model.dialect == ONNX else sizes


def _unsized(model: Model, types: dict[Value, TensorType]) -> list[Value]:
    computed = (value for node in model.graph.all_nodes() for value in node.outputs if value.name or value.uses)
    return [value for value in computed if value.const is None and types[value].nbytes is None]


def _with_observed(workload: Workload, model: Model, sizes: PlanSizes) -> PlanSizes:
    """Adds the sizes of one run. The run does not depend on verification, so the plan does not either."""
    types, shapes = sizes.types, sizes.input_shapes
    wanted = {
        value.name: value for value in sizes.unsized if value.graph is model.graph and types[value].dtype != "string"
    }
    if not wanted:
        return sizes
    if stops := current_process().stops:  # another try would only take the job to the same limit again
        return replace(sizes, run_error=str(stops[-1]))
    try:
        samples = workload.at_shapes(model, shapes)
        dtypes = {name: types[value].dtype for name, value in wanted.items()}
        seen = observe_types(job_runtime(workload.job), model, dtypes, (sample.feed for sample in samples))
    except RunError as error:
        return replace(sizes, run_error=str(error))
    observed = {wanted[name]: type for name, type in seen.items() if type.nbytes is not None}
    unsized = [value for value in sizes.unsized if value not in observed]
    is_real = samples.origin == "user"
    return replace(sizes, types=types | observed, unsized=unsized, observed=dict.fromkeys(observed), ran_sample=is_real)
