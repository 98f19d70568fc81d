"""Finds the size of every tensor, for partitions, streams and memory alike.

Inference proves most sizes. Estimates of time take the others from one run of the model. A memory plan must hold for
all data, so it takes a proved upper bound, or leaves the tensor out.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from graphmill.engine.ir import ONNX, Model, TensorType, Value
from graphmill.engine.ir.naming import tensor_name
from graphmill.engine.report.warnings import JobWarning, listed
from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.runtime.isolation.process import current_process
from graphmill.engine.runtime.job_runtime import job_runtime
from graphmill.engine.runtime.observed_types import observe_types
from graphmill.engine.shapes.planning import planning_type, planning_types
from graphmill.engine.shapes.sample_sizes import Sizes, input_shapes, result_sizes
from graphmill.engine.shapes.upper_bounds import largest_types
from graphmill.engine.workload.feeds import feed_shapes
from graphmill.engine.workload.workload import Workload

_LARGEST_BOUND = 32
"""A bound of more than this many times the largest tensor would mostly waste the arena. NonZero needs 32 at rank 4."""


@dataclass(frozen=True)
class PlanSizes:
    """The types of a model's values at one set of input shapes. No declared ONNX type is used, as it may be stale."""

    model: Model
    given: Sizes
    """The input shapes that the user chose, in `sample_shapes` or through a sample."""
    input_shapes: dict[str, list[int]]
    """The shapes of all inputs, including those that were assumed."""
    proved: dict[Value, TensorType]
    unproved: list[Value]
    """The computed values whose size is not proved."""
    found: dict[Value, TensorType] = field(default_factory=dict)
    """The types that a run or an upper bound gave to some of those."""
    advice: str = "Declare their dtypes and shapes, or give the sizes of their named dims in sample_shapes"
    """What the user can do about the others."""

    @property
    def types(self) -> dict[Value, TensorType]:
        return self.proved | self.found if self.found else self.proved

    @property
    def unsized(self) -> list[Value]:
        return [value for value in self.unproved if value not in self.found]

    def with_hints(self) -> dict[Value, TensorType]:
        """Returns the types with their gaps filled from declared types, which is good enough for estimating costs."""
        return self.types | {value: planning_type(self.proved[value], value.type) for value in self.unsized}

    def with_upper_bounds(self) -> "PlanSizes":
        """Returns sizes that no data can exceed."""
        if self.model.dialect != ONNX or not self.unproved:
            return self
        largest = largest_types(self.model, self.input_shapes)
        most = _LARGEST_BOUND * max(type.nbytes or 0 for value, type in self.proved.items() if value.const is None)
        sizes = ((value, largest[value].nbytes) for value in self.unproved if value in largest)
        found = {value: largest[value] for value, size in sizes if size is not None and size <= most}
        return replace(self, found=found, advice="They have no useful upper bound, so the runtime must allocate them")

    def with_observed(self, workload: Workload) -> "PlanSizes":
        """Adds the sizes of one run. The run does not depend on verification, so the plan does not either."""
        model, types = self.model, self.proved
        if model.dialect != ONNX:
            return self
        wanted = {v.name: v for v in self.unproved if v.graph is model.graph and types[v].dtype != "string"}
        dtypes, seen = {name: types[value].dtype for name, value in wanted.items()}, {}
        try:
            if wanted and (stops := current_process().stops):  # another try would only reach the same limit again
                raise RunError(str(stops[-1]))
            if wanted:
                feeds = (sample.feed for sample in workload.at_shapes(model, self.input_shapes))
                seen = observe_types(job_runtime(workload.job), model, dtypes, feeds)
        except RunError as error:
            return replace(
                self, advice=f"Give sample_shapes or samples, so that a run can show them. It failed: {error}"
            )
        found = {wanted[name]: type for name, type in seen.items() if type.nbytes is not None}
        return replace(self, found=found, advice="A run does not show strings, maps and the tensors in subgraphs")

    def guess_warnings(self) -> Iterator[JobWarning]:
        """Yields a warning if an ONNX input is dynamic, and nothing that the user gave fixes its size."""
        inputs = self.model.graph.inputs if self.model.dialect == ONNX else []
        bound = {dim for value in inputs if value.name in self.given for dim in value.type.shape or () if dim}
        guesses = [
            f"{value.name} {self.input_shapes[value.name]}"
            for value in inputs
            if value.name in self.input_shapes
            and value.name not in self.given
            and not all(isinstance(dim, int) or dim in bound for dim in value.type.shape or ())
        ]
        if guesses:
            message = f"a plan assumes the input sizes {listed(guesses)}: give the real ones in sample_shapes"
            yield JobWarning(code="size_guessed", message=message)

    def estimate_warnings(self, subject: str) -> Iterator[JobWarning]:
        """Yields the warnings for estimates that use observed sizes."""
        if self.found:
            names = listed([value.name for value in self.found])
            message = f"{subject} use the sizes that {names} had in one run: upload a typical input as the first sample"
            yield JobWarning(code="size_observed", message=message)
        yield from self.unsized_warnings(f"{subject} guess or leave out")

    def unsized_warnings(self, effect: str) -> Iterator[JobWarning]:
        """Yields a warning if a tensor has no size. `effect` says what a plan does with such a tensor."""
        if names := listed(list(map(tensor_name, self.unsized))):
            yield JobWarning(
                code="size_unknown", message=f"{effect} the tensors of unknown size {names}. {self.advice}"
            )


def prove_sizes(workload: Workload, model: Model, shapes: Sizes | None = None) -> PlanSizes:
    """Returns the proved sizes at the input shapes that the user chose, or at `shapes`."""
    given = result_sizes(model, workload.job.spec.sample_shapes)
    if not given and model.dialect == ONNX and workload.job.files.samples:
        with suppress(StoppedError):  # in the front of a cut model
            given = feed_shapes(workload.draw(1)[0].feed)
    shapes = given if shapes is None else shapes
    types = planning_types(model, shapes, hints=False)
    computed = (value for node in model.graph.all_nodes() for value in node.outputs if value.name or value.uses)
    unproved = [value for value in computed if value.const is None and types[value].nbytes is None]
    return PlanSizes(model, given, input_shapes(model, shapes, types), types, unproved)
