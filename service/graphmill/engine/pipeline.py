"""The engine's entry point: the list of stages, and the function that runs a job through them."""

import gc
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats.detect import detect_format
from graphmill.engine.formats.onnx import external_files
from graphmill.engine.job import Job, JobFiles, Limits, Progress
from graphmill.engine.report import Report
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.rewrite.registry import all_rules
from graphmill.engine.runtime.isolation.held_files import move, work_folder
from graphmill.engine.runtime.isolation.process import current_process, recording_stops
from graphmill.engine.runtime.registry import known_runtimes
from graphmill.engine.runtime.runner import REFERENCE
from graphmill.engine.spec import JobSpec
from graphmill.engine.stages import (
    benchmark,
    compress,
    interface,
    load,
    memory,
    optimize,
    order,
    partition,
    parts_check,
    save,
    state,
    stream_ids,
    streams,
    target,
    verify,
)
from graphmill.engine.stages.base import Results, Stage, run_stages
from graphmill.engine.stages.caveats import caveats
from graphmill.engine.targets.catalog import FOLDER

STAGES = [
    Stage("load", load.run),
    Stage("optimize", interface.run),
    Stage("optimize", optimize.run, when=lambda spec: spec.optimize or spec.target),
    Stage("optimize", target.run, when=lambda spec: spec.target),
    Stage("optimize", state.run),
    Stage("order", order.run, when=lambda spec: spec.order),
    Stage("save", save.run),
    # Verification may run the stages above again. The stages below must not change what it has checked.
    Stage("verify", verify.run, when=lambda spec: spec.verify),
    # Compression makes a new result, and judges that file itself.
    Stage("compress", compress.run, when=lambda spec: spec.compress),
    Stage("partition", partition.run, when=lambda spec: spec.partition),
    Stage("verify", parts_check.run, when=lambda spec: spec.partition and spec.verify),
    Stage("streams", streams.run, when=lambda spec: spec.streams),
    Stage("memory", memory.run, when=lambda spec: spec.memory),
    Stage("save", stream_ids.run, when=lambda spec: spec.streams),
    Stage("benchmark", benchmark.run, when=lambda spec: spec.benchmark),
]


def run_job(
    files: JobFiles, spec: JobSpec, out_dir: Path, progress: Progress | None = None, limits: Limits | None = None
) -> Report:
    """Runs a job and writes its artifacts into `out_dir`. A job that fails writes none."""
    with _new_job(files, spec, out_dir, limits) as job:
        report = _run_all(job, progress).report
        _publish(job, report, out_dir)
    return report


def run_to_file(files: JobFiles, spec: JobSpec, path: Path, progress: Progress | None = None) -> Report:
    """Runs a job and writes only the resulting model, with its external data beside it if it has any."""
    if path.exists() and not path.is_file():
        raise InvalidSpecError(f"the result cannot be written to {path}, which exists and is not a regular file")
    _refuse_to_overwrite_inputs(files, [path])
    with _new_job(files, spec, path.parent, data_name=f"{path.name}.data") as job:
        results = _run_all(job, progress)
        model, *data = results.saved
        targets = {file: path.with_name(file.name) for file in data} | {model: path}
        _refuse_to_overwrite_inputs(files, list(targets.values()))
        for file, destination in targets.items():
            move(file, destination)
    return results.reporting(artifacts=sorted(file.name for file in targets.values())).report


def _run_all(job: Job, progress: Progress | None) -> Results:
    """Runs the stages, and adds the warnings that belong to no single stage."""
    if job.spec.verify and job.format in ("onnx", "onnxtxt", "textproto"):
        current_process().start()  # ONNX Runtime's subprocess gets ready while the model is loaded and optimized
    with recording_stops() as stops:
        results = run_stages(STAGES, job, progress)
    results = results.reporting(rewrites=results.model.graph.rewrites)
    return results.warning(*(JobWarning(code=stop.code, message=str(stop)) for stop in stops), *caveats(job, results))


@contextmanager
def _new_job(
    files: JobFiles, spec: JobSpec, out_dir: Path, limits: Limits | None = None, data_name: str | None = None
) -> Iterator[Job]:
    """Yields a job that works in a temporary folder inside `out_dir`, so that its files can be moved and not copied."""
    format = spec.format or detect_format(files.model)
    out_dir.mkdir(parents=True, exist_ok=True)
    with work_folder(".graphmill-", out_dir) as folder, rare_collections():
        artifacts, scratch = folder / "out", folder / "scratch"
        artifacts.mkdir()
        scratch.mkdir()
        yield Job(files, format, spec, limits or Limits(), artifacts, scratch, data_name=data_name)


def engine_version() -> str:
    """Returns a text that changes with the engine, its libraries or a rule, since any of them can change a result."""
    plug_ins = sorted((entry.value, entry.dist.version) for entry in known_runtimes().values() if entry.dist)
    digest = hashlib.sha256(repr([onnx.__version__, str(REFERENCE.describe()), np.__version__, plug_ins]).encode())
    rules = all_rules()
    sources = {
        *Path(__file__).parent.rglob("*.py"),
        *FOLDER.iterdir(),
        *(Path(rule.function.__code__.co_filename) for rule in rules),
    }
    for content in sorted(path.read_bytes() for path in sources if path.is_file()):
        digest.update(content)
    digest.update(repr([rule.name for rule in rules]).encode())
    return f"{version('graphmill')}+{digest.hexdigest()[:16]}"


def _publish(job: Job, report: Report, out_dir: Path) -> None:
    """Writes the report, and moves all artifacts into `out_dir`."""
    names = sorted(path.relative_to(job.artifacts).as_posix() for path in job.artifacts.rglob("*") if path.is_file())
    report.artifacts = [*names, "report.json"]
    (job.artifacts / "report.json").write_text(report.to_json(), "utf-8")
    _refuse_to_overwrite_inputs(job.files, [out_dir / name for name in report.artifacts])
    for name in report.artifacts:
        (out_dir / name).parent.mkdir(exist_ok=True)
        move(job.artifacts / name, out_dir / name)


def _refuse_to_overwrite_inputs(files: JobFiles, outputs: list[Path]) -> None:
    existing = [output for output in outputs if output.exists()]
    if not existing:
        return
    data = external_files(files.model) if files.data is None else files.data
    inputs = [path for path in (files.model, files.profile, files.samples, *data.values()) if path is not None]
    for output in existing:
        if any(output.samefile(path) for path in inputs):
            raise InvalidSpecError(f"the result would overwrite the input {output.name}: write it somewhere else")


@contextmanager
def rare_collections() -> Iterator[None]:
    """Makes garbage collection rare. A graph is many objects that all stay alive, so collecting only costs time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 50, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
