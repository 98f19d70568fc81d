"""What all stages share: their signature, the results that they pass on, the loop that runs them, and their dumps."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

from graphmill.engine.formats import save_model
from graphmill.engine.ir import Graph, Model, Node
from graphmill.engine.job import Job, Progress
from graphmill.engine.report import Report
from graphmill.engine.report.optimize import GraphStats
from graphmill.engine.report.target import Approximation
from graphmill.engine.report.verification import VerificationReport
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.runtime.isolation.held_files import delete
from graphmill.engine.spec import JobSpec
from graphmill.engine.targets.asking import Answer
from graphmill.engine.targets.target import Explanation
from graphmill.engine.workload.workload import Workload

if TYPE_CHECKING:  # most jobs make no plans, and start sooner without the planners
    from graphmill.engine.cost.measuring import Measurement
    from graphmill.engine.plan.sizes import PlanSizes
    from graphmill.engine.plan.streams.stream_plan import StreamPlan
    from graphmill.engine.verify.onnx.reference import Reference
    from graphmill.engine.verify.plans.replay import Replays

NOT_VERIFIED = "the spec turns it off"
_NUMBERING = ("optimize", "partition", "order", "streams")
"""The spec sections whose stages write a dump. Those that a spec has are numbered in this order, after `load`."""


@dataclass(frozen=True)
class Results:
    """What the stages have produced so far. A stage returns a copy to which it has added its own results.

    `report` is for the user, and for the checkers that judge what the user is told. Whatever a later stage needs as
    input has a field of its own.
    """

    report: Report
    workload: Workload
    model: Model = field(default_factory=lambda: Model(Graph("")))
    stages: Sequence["Stage"] = ()
    """The stages that have run. Verification runs them again to make a result without a faulty rule."""
    original_stats: GraphStats | None = None
    """The statistics of the model as it was loaded, if a stage changed it before the optimizer saw it."""
    history: Sequence[str] = ()
    """The name of the rule behind each rewrite, in order."""
    approximations: Sequence[Approximation] = ()
    explanations: Mapping[str, Explanation] = field(default_factory=dict)
    """Why the optimizer could not make a node fit the target, by the node's name."""
    answer: Answer | None = None
    """What the target's runtime says of `model`, if it was asked."""
    spec: JobSpec | None = None
    """The spec that made `model`, if a stage has changed it. Later stages get this one."""
    saved: Sequence[Path] = ()
    """The files that hold `model`, the main one first."""
    reference: "Callable[[], Reference] | None" = None
    """Waits for the original's outputs, if it is being run in the background."""
    feeds: Sequence[dict[str, Any]] = ()
    """The inputs on which an ONNX result was verified."""
    engines: Mapping[Node, str] = field(default_factory=dict)
    """The engine that a partition by engines gave to each node."""
    stream_plan: "StreamPlan | None" = None
    replays: "Replays | None" = None
    """The order of tasks that the checker rebuilt from the report of `stream_plan`."""
    sizes: "PlanSizes | None" = None
    """The tensor sizes that the plans share, once a stage has asked for them."""

    @classmethod
    def empty(cls, job: Job) -> Self:
        verification = VerificationReport(status="skipped", reason=NOT_VERIFIED)
        report = Report.model_construct(format=job.format, verification=verification)  # validators are slow to build
        return cls(report, Workload(job))

    def reporting(self, **sections: Any) -> Self:
        """Returns a copy in whose report these fields are set."""
        return replace(self, report=self.report.model_copy(update=sections))

    def warning(self, *warnings: JobWarning) -> Self:
        """Returns a copy whose report also has these warnings, each only once."""
        merged = {(found.code, found.message): found for found in (*self.report.warnings, *warnings)}
        return self.reporting(warnings=list(merged.values()))

    def with_sizes(self, measurement: "Measurement | None") -> tuple[Self, "PlanSizes"]:
        """Returns the sizes for estimates, and a copy that keeps them. A measurement has input shapes of its own."""
        from graphmill.engine.plan.sizes import prove_sizes

        shapes = measurement.input_shapes if measurement else None
        shared = None if measurement else self.sizes
        sizes = shared or prove_sizes(self.workload, self.model, shapes).with_observed(self.workload)
        return replace(self, sizes=self.sizes if measurement else sizes).warning(*sizes.guess_warnings()), sizes


@dataclass(frozen=True)
class Stage:
    name: str
    """The name in `report.seconds` and in progress messages. Several stages may share one."""
    run: Callable[[Job, Results], Results]
    when: Callable[[JobSpec], object] = lambda spec: True
    """The stage runs only if this returns a true value."""


def run_stages(
    stages: Iterable[Stage], job: Job, progress: Progress | None = None, earlier: Results | None = None
) -> Results:
    """Runs those of the stages that the job's spec asks for, and adds their times to the report.

    They go on from the `earlier` results, if there are any.
    """
    results = earlier or Results.empty(job)
    seconds, done = dict(results.report.seconds), list(results.stages)
    for stage in stages:
        job = replace(job, spec=results.spec or job.spec)
        if not stage.when(job.spec):
            continue
        if progress is not None and (not done or done[-1].name != stage.name):
            progress(stage.name)
        started = perf_counter()
        done.append(stage)
        results = replace(stage.run(replace(job, progress=progress), results), stages=tuple(done))
        seconds[stage.name] = round(seconds.get(stage.name, 0) + perf_counter() - started, 6)
    return results.reporting(seconds=seconds)


def dump(job: Job, name: str, model: Model) -> None:
    """Saves the graph after a stage, if the spec has `"dump": true`."""
    if not job.spec.dump:
        return
    names = ["load", *(section for section in _NUMBERING if getattr(job.spec, section))]
    folder, stem = job.artifacts / "dump", f"{names.index(name)}_{name}"
    folder.mkdir(exist_ok=True)
    for outdated in folder.glob(f"{stem}.*"):  # written before verification rolled a rule back
        delete(outdated)
    save_model(model, folder, stem)
