"""Sets two jobs side by side."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from pydantic import JsonValue

from graphmill.documents import Document, Job
from graphmill.engine.report import Report
from graphmill.engine.spec import parse_spec

Unit = Literal["count", "bytes", "seconds", "ratio"]


class JobDifference(Document):
    """Something that differs between the jobs `a` and `b`. Null means that the job does not have it."""

    name: str
    a: JsonValue
    b: JsonValue


class Figure(Document):
    """A figure of both jobs. Null means that the job did not find it."""

    name: str
    unit: Unit
    a: int | float | None
    b: int | float | None


class JobDifferences(Document):
    """Two jobs side by side. The status, verdict and graph of each are in `a` and `b`."""

    a: Job
    b: Job
    spec: list[JobDifference]
    """The keys that differ once defaults are filled in, with dots between levels. A stage that is on is `true`."""
    ops: list[JobDifference]
    """The ops whose counts differ after the optimizer, and before any compression. It is empty unless both ran it."""
    rules: list[JobDifference]
    """The rules that did not fire equally often. It is empty unless both jobs succeeded."""
    figures: list[Figure]
    """The sizes and times that either job has, whether or not they differ.

    `nodes`, `parameters`, `flops` and `weights` are counted before any compression, and `file` after it.
    """


class ComparedJob(NamedTuple):
    """A job and, if it succeeded, its report and the size of its result."""

    job: Job
    report: Report | None = None
    file_bytes: int | None = None


_FIGURES: dict[str, tuple[Unit, str, float]] = {
    "nodes": ("count", "optimize.nodes_after", 1),
    "parameters": ("count", "optimize.after.parameters", 1),
    "flops": ("count", "optimize.after.flops", 1),
    "weights": ("bytes", "optimize.after.bytes", 1),
    "arena": ("bytes", "memory.arena_bytes", 1),
    "cosine": ("ratio", "compress.cosine", 1),
    "measured_run": ("seconds", "benchmark.after_ms", 1e-3),
    "measured_compressed_run": ("seconds", "compress.timing.after_ms", 1e-3),
    "simulated_run": ("seconds", "streams.makespan_us", 1e-6),
    "simulated_slowest_stage": ("seconds", "partition.stages.slowest_us", 1e-6),
}
"""For each figure: its unit, its place in the report, and the factor that converts it to that unit."""


def compare_jobs(a: ComparedJob, b: ComparedJob) -> JobDifferences:
    figures = [dict(_figures(outcome)) for outcome in (a, b)]
    ops = [_field(outcome.report, "optimize.after.ops") for outcome in (a, b)]
    rules = [_field(outcome.report, "optimize.rules") or {} for outcome in (a, b)]
    return JobDifferences(
        a=a.job,
        b=b.job,
        spec=_differences(_settings(a.job), _settings(b.job)),
        ops=[] if None in ops else _differences(ops[0], ops[1], absent=0),
        rules=_differences(rules[0], rules[1], absent=0) if a.report and b.report else [],
        figures=[
            Figure(name=name, unit=unit, a=first, b=second)
            for ((name, unit), first), second in zip(figures[0].items(), figures[1].values(), strict=True)
            if first is not None or second is not None
        ],
    )


def _differences(a: Mapping[str, Any], b: Mapping[str, Any], absent: int | None = None) -> list[JobDifference]:
    rows = (JobDifference(name=name, a=a.get(name, absent), b=b.get(name, absent)) for name in sorted({*a, *b}))
    return [row for row in rows if row.a != row.b]


def _settings(job: Job) -> dict[str, Any]:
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


def _figures(outcome: ComparedJob) -> Iterator[tuple[tuple[str, Unit], float | None]]:
    report = outcome.report
    yield ("file", "bytes"), outcome.file_bytes
    for name, (unit, path, factor) in _FIGURES.items():
        found = _field(report, path)
        yield (name, unit), None if found is None else found * factor
    yield ("parts", "count"), len(report.partition.clusters) if report and report.partition else None
    yield ("misfits", "count"), len(report.target.unsupported) if report and report.target else None
    yield ("stages", "seconds"), sum(report.seconds.values()) if report else None


def _field(report: Report | None, path: str) -> Any:
    found: Any = report
    for name in path.split("."):
        found = None if found is None else getattr(found, name)
    return found
