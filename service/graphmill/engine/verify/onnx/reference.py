"""Runs the original model, whose outputs are the reference that results are compared with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from graphmill.engine.ir import Model, Value
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.job import Job
from graphmill.engine.report.target import Approximation
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.runtime.compare import TOLERANCES, Difference, differences, first_fault, is_coarse
from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.runtime.job_runtime import JobRuntime, job_runtime
from graphmill.engine.runtime.linked_file import AlignedCopies
from graphmill.engine.runtime.protocol import Settings
from graphmill.engine.runtime.real_float16 import computes_in_float16, round_to_float16
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.runtime.seeding import is_random, seed_random_ops
from graphmill.engine.spec.verify import VerifySpec
from graphmill.engine.verify.errors import UnverifiableError, suppress_unless_stopped
from graphmill.engine.verify.onnx.branches import Branch, cover_branches
from graphmill.engine.verify.onnx.edits import InferredTypes
from graphmill.engine.verify.onnx.jitter import Jitter
from graphmill.engine.verify.onnx.users_file import users_file
from graphmill.engine.workload.cases import Case, CaseFinder, uninformative_outputs, unvaried_outputs
from graphmill.engine.workload.decoding import step_after
from graphmill.engine.workload.samples import Samples
from graphmill.engine.workload.workload import TIMED_SAMPLES, VERIFIED_SAMPLES, Workload

_MARGIN = 3
"""Later runs get this multiple of the time and memory limits, so that none fails where the original only just ran."""
_ORIGINAL = "the original"
_LARGE_NODES, _LARGE_BYTES = 2000, 2**27
FEW_SAMPLES = 4


Errors = Mapping[str, Difference]
"""How far each tensor is from the original's on one case."""


@dataclass
class Reference:
    """The original, with the inputs and outputs that the spec asks for, and its outputs on a few valid inputs."""

    model: Model
    spec: VerifySpec
    scratch: Path
    runtime: JobRuntime
    cases: list[Case] = field(default_factory=list)
    samples: int = 0
    """The number of cases that the user uploaded. They come first."""
    untaken_branches: list[Branch] = field(default_factory=list)
    warnings: list[JobWarning] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """Why no result can get a better verdict than `inconclusive`."""
    is_real_float16: bool = False
    """Whether every model runs as real float16 would. Otherwise it runs as on the runtime's CPU provider."""
    is_users_file: bool = False
    """Whether the cases were run on the user's own file, and not on our copy of it."""
    reproduced_cases: set[int] = field(default_factory=set)
    """The indices of the cases on which our copy of the original was seen to give the same outputs."""
    approximations: Sequence[Approximation] = ()
    """The approximations in the result, for whose bounds the comparison allows."""

    @cached_property
    def is_large(self) -> bool:
        """Whether each load and each run of the model is costly, however small its inputs are."""
        graph = self.model.graph
        weights = sum(value.const.nbytes for value in graph.constants if value.const is not None)
        return len(graph.nodes) > _LARGE_NODES or weights > _LARGE_BYTES

    @cached_property
    def unvaried_outputs(self) -> list[str]:
        return unvaried_outputs(self.model, self.cases)

    @cached_property
    def outputs_hide_errors(self) -> bool:
        coarse = all(is_coarse(value) for case in self.cases for value in case.outputs.values())
        return coarse or bool(uninformative_outputs(self.cases) or self.unvaried_outputs)

    @cached_property
    def types(self) -> InferredTypes:
        return InferredTypes(self.model)

    @cached_property
    def jitter(self) -> Jitter:
        return Jitter(self.model, self.types, self.approximations, self._narrowed)

    @cached_property
    def _weights(self) -> AlignedCopies:
        return AlignedCopies(Path(mkdtemp(dir=self.scratch), "weights"), self.model.payloads)

    def _open_unchanged(self, model: Model | Path, name: str, optimized: bool = False) -> Runner:
        """Opens a session with the spec's limits. Apart from the level of optimization, it has a user's options."""
        runtime = self.runtime.with_margin(_MARGIN if self.cases else 1)
        aligned = None if isinstance(model, Path) else self._weights
        return runtime.open(model, name, Settings(optimized), aligned=aligned)

    def open(
        self,
        model: Model,
        *edits: Callable[[Model], None],
        path: Path | None = None,
        optimized: bool = False,
        name: str = "a copy of the model",
    ) -> Runner:
        """Opens a session on an edited copy of a model. The copy draws the same random numbers as the original.

        `path` is the model's own file, which is opened instead if the copy would not differ from it.
        """
        if self._rounds(model):
            edits = (*edits, round_to_float16)
        if path is not None and not edits and not is_random(model):
            return self._open_unchanged(path, name, optimized)
        copy = copy_model(model)
        seed_random_ops(copy, {node.name for node in self.model.graph.nodes})
        for edit in edits:
            edit(copy)
        return self._open_unchanged(copy, name, optimized)

    def open_input(self, job: Job, model: Model, name: str = _ORIGINAL) -> tuple[Runner, bool]:
        """Opens a job's own file if it can, so that a fault in our reader or writer shows. Also says whether it did.

        Otherwise it opens `model`, since our reader accepts more than the runtime does, such as links to external data.
        """
        if not is_random(model) and not self._rounds(model):
            with suppress_unless_stopped():
                return self._open_unchanged(users_file(job), name), True
        return self.open(model, name=name), False

    def _rounds(self, model: Model) -> bool:
        return self.is_real_float16 and computes_in_float16(model)

    def differences(self, expected: Mapping[str, Any], actual: Mapping[str, Any]) -> Errors:
        """Compares tensors by name. Each is held to the precision that it was computed in, whatever its own type."""
        found = differences(expected, actual, self.spec)
        for name, error in found.items():
            if error.fault and not self.spec.has_tolerance and error.relative <= self._tolerance(name):
                found[name] = replace(error, fault=None)
        return found

    def _tolerance(self, name: str) -> float:
        """Returns the tolerance of the coarsest float type that a tensor has, or that it was only cast from."""
        value, tolerance = self._values.get(name), 0.0
        while value is not None and (dtype := self.types.dtype(value)) in TOLERANCES:
            tolerance = max(tolerance, TOLERANCES[self._narrowed.get(dtype, dtype)])
            value = node.inputs[0] if (node := value.produced_by("Cast", "Identity")) else None
        return tolerance

    @cached_property
    def _values(self) -> dict[str, Value]:
        return {value.name: value for value in self.model.graph.values()}

    @cached_property
    def _narrowed(self) -> dict[str, str]:
        """The narrower type in which the result computes each float type."""
        return {"float64": "float32"} if any(found.rule == "narrow_float64" for found in self.approximations) else {}

    def confirm_copy(self, index: int, outputs: Mapping[str, Any]) -> bool:
        """Records and returns whether these outputs of our copy of the original agree with those of a case."""
        if first_fault(self.cases[index].outputs, outputs) is None:
            self.reproduced_cases.add(index)
        return index in self.reproduced_cases


def run_original(workload: Workload, *, real_float16: bool = False, few_samples: bool = False) -> Reference:
    """Finds inputs that the job's model accepts, and runs them. Raises `UnverifiableError` if there are none.

    With `few_samples`, it runs the extreme samples, and others only for an output or a branch that those do not test.
    """
    job, model = workload.job, workload.model
    samples, spare = _few_and_spare(workload) if few_samples else (workload.draw(VERIFIED_SAMPLES), None)
    reference = Reference(model, job.spec.verify or VerifySpec(), job.scratch, job_runtime(job))
    reference.is_real_float16 = real_float16
    needs_edits = not workload.runs_as_file
    runner, names = _open_original(job, reference, needs_edits), [slot.name for slot in model.graph.output_slots]
    finder = CaseFinder(model, runner, job.spec.sample_shapes, job.limits, outputs=names, folder=job.scratch)
    try:
        finder.add_samples(samples)
        if spare and finder.has_blank_outputs:
            finder.add_samples(spare)
    except StoppedError as error:
        raise UnverifiableError(str(error)) from None
    reference.samples = len(finder.cases)
    if reference.spec.generate:
        for prompt in [finder.cases[place] for place in samples.places(TIMED_SAMPLES)]:
            if step := step_after(prompt.feed, prompt.outputs):
                finder.add(step)
        finder.add_all(is_large=reference.is_large)
        for feed in workload.generate_from_front():
            finder.add(feed)
    if not finder.cases:
        no_inputs = "verify.generate is false and no samples were uploaded"
        raise UnverifiableError(finder.why_nothing_ran() if reference.spec.generate else no_inputs)
    reference.untaken_branches = cover_branches(model, finder, reference.open, (one.feed for one in spare or ()))
    if finder.error and is_random(model):  # the failed runs drew numbers that the result's session will not draw
        try:
            finder.run_again()
        except RunError as error:
            raise UnverifiableError(f"the original fails on some of its random draws: {error}") from None
    reference.warnings, reference.cases = finder.warnings(), finder.cases
    # A size that the original rejects is no size of the model, but one that was asked for or stopped may be.
    open_sizes = (found for found in reference.warnings if finder.stop or found.code == "sample_shapes_unused")
    reference.doubts = [found.message for found in open_sizes]
    return reference


def _few_and_spare(workload: Workload) -> tuple[Samples, Samples]:
    drawn = workload.samples.draw(VERIFIED_SAMPLES)
    few = drawn.extremes(FEW_SAMPLES)
    return drawn.take(few), drawn.take([place for place in range(len(drawn)) if place not in few])


def _open_original(job: Job, reference: Reference, needs_edits: bool) -> Runner:
    try:
        if needs_edits:
            return reference.open(reference.model, name=_ORIGINAL)
        runner, reference.is_users_file = reference.open_input(job, reference.model)
    except RunError as error:
        raise UnverifiableError(f"ONNX Runtime cannot load the original: {error}") from None
    return runner
