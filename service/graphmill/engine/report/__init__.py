"""The report: a section for each stage that ran."""

from typing import Any, Self

from pydantic import Field
from pydantic_core import to_json

from graphmill.engine.report.base import ReportModel
from graphmill.engine.report.benchmark import BenchmarkReport
from graphmill.engine.report.compress import AlternativeReport, CompressReport
from graphmill.engine.report.gate import GateReport
from graphmill.engine.report.lineage import REWRITES, History, Lineage, Rewrite
from graphmill.engine.report.optimize import OptimizeReport
from graphmill.engine.report.partition import PartitionReport
from graphmill.engine.report.schedule import MemoryReport, OrderReport, StreamsReport
from graphmill.engine.report.summary import summary_lines
from graphmill.engine.report.target import Requirements, TargetReport
from graphmill.engine.report.verification import StateReport, VerificationReport
from graphmill.engine.report.warnings import MACHINE_CODES, JobWarning


class Report(ReportModel):
    """What a job did. Sections of stages that did not run are left out of the JSON."""

    format: str
    """The format that the input was read as."""
    artifacts: list[str] = []
    """Result files, as paths relative to the output folder."""
    seconds: dict[str, float] = {}
    """Time spent in each stage."""
    warnings: list[JobWarning] = []
    """What a user must know in order to trust the verdict and the figures."""
    state: StateReport | None = None
    optimize: OptimizeReport | None = None
    target: TargetReport | None = None
    requires: Requirements | None = None
    compress: CompressReport | None = None
    partition: PartitionReport | None = None
    order: OrderReport | None = None
    streams: StreamsReport | None = None
    memory: MemoryReport | None = None
    benchmark: BenchmarkReport | None = None
    gate: GateReport | None = None
    verification: VerificationReport
    rewrites: list[Rewrite] | None = Field(default=None, exclude=True)
    """Each replacement of nodes, in order. It is long, so it is written to the artifact `rewrites.json` instead."""
    models: dict[str, "Report"] | None = None
    """For a folder: the report of each model, by its path. The folder's own `verification` is the worst of theirs.
    If only one model, or one group that generates text together, is compressed, the folder has that `compress`."""

    def __str__(self) -> str:
        return "\n".join(summary_lines(self))

    @property
    def depends_on_machine(self) -> bool:
        """Whether a limit, a timeout, a crash or measured times shaped this outcome, so it must not be cached."""
        plans = [self.streams, self.partition.stages if self.partition else None]
        is_measured = any(plan and plan.costs and plan.costs.cpu for plan in plans)
        is_tuned = self.compress is not None and self.compress.goal == "speed"
        is_gated = self.gate is not None and any(one.name != "size" and not one.passed for one in self.gate.checks)
        is_limited = any(warning.code in MACHINE_CODES for warning in self.warnings)
        of_a_model = any(one.depends_on_machine for one in (self.models or {}).values())
        return is_measured or is_tuned or is_gated or is_limited or of_a_model

    def lineage(self) -> Lineage:
        """Returns an object that tells what became of a node of the input, and where a node of the result came from."""
        if self.rewrites is None and REWRITES in self.artifacts and self.models is None:
            raise ValueError(f"load {REWRITES} first, with `with_rewrites` or `client.report(id, rewrites=True)`")
        return Lineage(self.rewrites)

    def with_rewrites(self, content: str | bytes) -> Self:
        """Returns a copy that also holds the content of the job's `rewrites.json`."""
        history = History.model_validate_json(content)
        models = self.models and {
            name: report.model_copy(update={"rewrites": history.models[name]}) for name, report in self.models.items()
        }
        return self.model_copy(update={"rewrites": history.rewrites, "models": models})

    def rewrites_json(self) -> bytes:
        """Returns the content of `rewrites.json`. Serializing a `History` would be much slower."""
        models = {name: report.rewrites for name, report in (self.models or {}).items()}
        return to_json({"models": models} if models else {"rewrites": self.rewrites})

    def of_alternative(self, alternative: AlternativeReport) -> "Report":
        """Returns a report with that model's own figures, and without the sections that describe only the result."""
        assert self.compress is not None
        shared = self.compress.model_dump(include={"goal", "search_samples", "small_layers", "frozen_inputs"})
        own = alternative.model_dump(include=set(CompressReport.model_fields))
        return Report(
            format=self.format,
            warnings=[warning for warning in self.warnings if warning.code != "not_compressed"],
            requires=alternative.requires,
            compress=CompressReport(status="compressed", **shared, **own),
            verification=self.verification,
        )

    def to_json(self) -> str:
        return self.model_dump_json(exclude=self._absent())

    def _absent(self) -> dict[str, Any]:
        inner = {"models": {name: report._absent() for name, report in (self.models or {}).items()}}
        return inner | {name: True for name, section in self if section is None}
