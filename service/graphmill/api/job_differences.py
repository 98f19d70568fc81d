"""Sets two jobs side by side."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from pydantic import JsonValue

from graphmill.documents import Document, JobDocument
from graphmill.engine.report import Report
from graphmill.engine.report.benchmark import BenchmarkReport
from graphmill.engine.spec import parse_spec

Unit = Literal["count", "bytes", "seconds", "ratio"]


class JobDifference(Document):
    """Something that differs between the jobs `a` and `b`. Null means that the job does not have it."""

    name: str
    a: JsonValue
    b: JsonValue


class FigureConditions(Document):
    """What a figure was found under. Figures from unlike conditions cannot be compared."""

    input_shapes: list[dict[str, list[int]]] = []
    runtime: str | None = None
    cpu: str | None = None


class JobFigure(Document):
    """A figure of both jobs. Null means that the job did not find it."""

    name: str
    unit: Unit
    a: int | float | None
    b: int | float | None
    conditions: list[FigureConditions]
    """Those of `a` and of `b`."""


class JobDifferences(Document):
    """Two jobs side by side. The status, verdict and graph of each are in `a` and `b`."""

    a: JobDocument
    b: JobDocument
    spec: list[JobDifference]
    """The keys that differ once defaults are filled in, with dots between levels. A stage that is on is `true`."""
    files: list[JobDifference]
    """The SHA-256 of the `samples` and of the `profile`, where they differ."""
    ops: list[JobDifference]
    """The ops whose counts differ after the optimizer, and before any compression. It is empty unless both ran it."""
    rules: list[JobDifference]
    """The rules that did not fire equally often. It is empty unless both jobs succeeded."""
    figures: list[JobFigure]
    """The sizes and times that either job has, whether or not they differ.

    `nodes`, `parameters`, `flops` and `weights` are counted before any compression, and `file` after it.
    """


class ComparedJob(NamedTuple):
    """A job and, if it succeeded, its report and the size of its result."""

    job: JobDocument
    files: Mapping[str, str | None]
    report: Report | None = None
    file_bytes: int | None = None


_FIGURES: dict[str, tuple[Unit, str, Callable[[Any], float]]] = {
    "file": ("bytes", "file_bytes", int),
    "nodes": ("count", "report.optimize.nodes_after", int),
    "parameters": ("count", "report.optimize.after.parameters", int),
    "flops": ("count", "report.optimize.after.flops", int),
    "weights": ("bytes", "report.optimize.after.bytes", int),
    "arena": ("bytes", "report.memory.arena_bytes", int),
    "cosine": ("ratio", "report.compress.cosine", float),
    "measured_run": ("seconds", "report.benchmark.after_ms", lambda ms: ms / 1e3),
    "measured_compressed_run": ("seconds", "report.compress.timing.after_ms", lambda ms: ms / 1e3),
    "simulated_run": ("seconds", "report.streams.makespan_us", lambda us: us / 1e6),
    "simulated_slowest_stage": ("seconds", "report.partition.stages.slowest_us", lambda us: us / 1e6),
    "parts": ("count", "report.partition.clusters", len),
    "misfits": ("count", "report.target.unsupported", len),
    "stages": ("seconds", "report.seconds", lambda stages: sum(stages.values())),
}
"""For each figure: its unit, its place in a `ComparedJob`, and how to get the figure from what is there."""
_CONDITIONS = {
    "flops": "report.optimize.after",
    "arena": "report.memory",
    "measured_run": "report.benchmark",
    "measured_compressed_run": "report.compress.timing",
    "simulated_run": "report.streams",
    "simulated_slowest_stage": "report.partition",
}
"""The section that says what a figure was found under."""


def compare_jobs(a: ComparedJob, b: ComparedJob) -> JobDifferences:
    for optimize in (job.report.optimize for job in (a, b) if job.report):
        if optimize and optimize.lossless:
            optimize.after, optimize.nodes_after = optimize.lossless, sum(optimize.lossless.ops.values())
    figures = [
        JobFigure(
            name=name,
            unit=unit,
            a=_field(a, path, convert),
            b=_field(b, path, convert),
            conditions=[_conditions(job, name) for job in (a, b)],
        )
        for name, (unit, path, convert) in _FIGURES.items()
    ]
    ops, rules = ([_field(job, f"report.optimize.{path}", dict) for job in (a, b)] for path in ("after.ops", "rules"))
    return JobDifferences(
        a=a.job,
        b=b.job,
        spec=_differences(_settings(a.job), _settings(b.job)),
        files=_differences(a.files, b.files),
        ops=[] if None in ops else _differences(ops[0], ops[1], absent=0),
        rules=_differences(rules[0] or {}, rules[1] or {}, absent=0) if a.report and b.report else [],
        figures=[figure for figure in figures if (figure.a, figure.b) != (None, None)],
    )


def _differences(a: Mapping[str, Any], b: Mapping[str, Any], absent: int | None = None) -> list[JobDifference]:
    rows = (JobDifference(name=name, a=a.get(name, absent), b=b.get(name, absent)) for name in sorted({*a, *b}))
    return [row for row in rows if row.a != row.b]


def _settings(job: JobDocument) -> dict[str, Any]:
    """Returns the job's spec with its defaults, as one level of dotted keys. Those that are off are left out."""
    pending = list(parse_spec(job.spec).model_dump(mode="json").items())
    settings = {}
    for key, content in pending:
        if isinstance(content, dict) and content:
            pending += [(f"{key}.{inner}", item) for inner, item in content.items()]
            settings[key] = True
        elif isinstance(content, list) and content and isinstance(content[0], dict):
            pending += [(f"{key}.{position}", item) for position, item in enumerate(content)]
        elif content is not False and content not in (None, [], {}):
            settings[key] = content
    return settings


def _conditions(job: ComparedJob, figure: str) -> FigureConditions:
    section = _field(job, _CONDITIONS[figure], lambda section: section) if figure in _CONDITIONS else None
    if isinstance(section, BenchmarkReport):
        return FigureConditions(input_shapes=section.input_shapes, runtime=section.runtime, cpu=section.cpu)
    return FigureConditions(input_shapes=[section.input_shapes] if section and section.input_shapes else [])


def _field(job: ComparedJob, path: str, convert: Callable[[Any], Any]) -> Any:
    found: Any = job
    for name in path.split("."):
        if (found := getattr(found, name)) is None:
            return None
    return convert(found)
