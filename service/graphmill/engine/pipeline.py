"""The engine's entry point: the list of stages, and the function that runs a job through them."""

import gc
import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx

from graphmill.engine.formats.destination import REPORT, Destination
from graphmill.engine.formats.detect import detect_format
from graphmill.engine.formats.folders import FOLDER_FORMAT, files_of, is_folder
from graphmill.engine.job import Job, JobFiles, Limits, Progress
from graphmill.engine.report import Report
from graphmill.engine.report.lineage import REWRITES
from graphmill.engine.report.warnings import JobWarning, warnings_of_sections
from graphmill.engine.rewrite.registry import all_rules
from graphmill.engine.runtime.isolation.held_files import move, work_folder
from graphmill.engine.runtime.isolation.process import current_process, recording_stops
from graphmill.engine.runtime.registry import known_runtimes
from graphmill.engine.runtime.runner import REFERENCE
from graphmill.engine.spec import JobSpec
from graphmill.engine.spec.compress import MetricFunction
from graphmill.engine.stages import interface, load, optimize, save, state
from graphmill.engine.stages.base import Results, Stage, run_stages
from graphmill.engine.targets.catalog import FOLDER, wants_float16

_RARE_THRESHOLDS = (200_003, 50, 100)


def _on_demand(path: str) -> Callable[[Job, Results], Results]:
    """Names a function in `stages`, which is imported only by a job that runs it."""
    module, function = path.split(".")
    return lambda job, earlier: getattr(import_module(f"graphmill.engine.stages.{module}"), function)(job, earlier)


_UP_TO_SAVING = [
    Stage("load", load.run),
    Stage("load", _on_demand("gate.check_inputs"), when=lambda spec: spec.gate),
    Stage("optimize", interface.run),
    Stage("optimize", optimize.run, when=lambda spec: spec.optimize or spec.target),
    Stage("optimize", _on_demand("target.run"), when=lambda spec: spec.target),
    Stage("optimize", _on_demand("refit.run"), when=lambda spec: spec.target),
    Stage("optimize", state.run),
    Stage("order", _on_demand("order.run"), when=lambda spec: spec.order),
    Stage("save", save.run),
]
_TO_FLOAT16 = [
    Stage("float16", _on_demand("float16.run"), when=lambda spec: wants_float16(spec.target)),
    Stage("float16", _on_demand("recount.run"), when=lambda spec: wants_float16(spec.target)),
]
_UP_TO_COMPRESSION = [
    *_UP_TO_SAVING,
    # Verification may run the stages above again. The stages below must not change what it has checked.
    Stage("verify", _on_demand("verify.run"), when=lambda spec: spec.verify),
    # The conversion to float16 and compression each make a new result, and judge it themselves.
    *_TO_FLOAT16,
    Stage("compress", _on_demand("compress.run"), when=lambda spec: spec.compress),
    Stage("compress", _on_demand("recount.run"), when=lambda spec: spec.compress),
    Stage("verify", _on_demand("verify.complete"), when=lambda spec: spec.compress and spec.verify),
]
_AFTER_COMPRESSION = [
    Stage("verify", _on_demand("target.run_there"), when=lambda spec: spec.target and spec.verify),
    Stage("partition", _on_demand("partition.run"), when=lambda spec: spec.partition),
    Stage("verify", _on_demand("partition.check_files"), when=lambda spec: spec.partition and spec.verify),
    Stage("streams", _on_demand("streams.run"), when=lambda spec: spec.streams),
    Stage("memory", _on_demand("memory.run"), when=lambda spec: spec.memory),
    Stage("save", _on_demand("stream_ids.run"), when=lambda spec: spec.streams),
    Stage("benchmark", _on_demand("benchmark.run"), when=lambda spec: spec.benchmark),
    Stage("gate", _on_demand("gate.run"), when=lambda spec: spec.gate),
]
STAGES = [*_UP_TO_COMPRESSION, *_AFTER_COMPRESSION]
_FOR_GENERATORS = [
    *_UP_TO_SAVING,
    Stage("verify", _on_demand("verify.run_on_all_samples"), when=lambda spec: spec.verify),
    *_TO_FLOAT16,
]
"""The models of a folder that generate text go through these, and are then compressed together."""


def run_job(
    files: JobFiles, spec: JobSpec, out_dir: Path, progress: Progress | None = None, limits: Limits | None = None
) -> Report:
    """Runs a job and writes its artifacts into `out_dir`. A job that fails writes none."""
    if files.data is None:
        files = replace(files, data=files_of(files.model, out_dir).data)
    if files.baseline and files.baseline.data is None:
        files = replace(files, baseline=files_of(files.baseline.model))
    with _new_job(files, spec, Destination(out_dir, [files]), limits) as (job, _):
        if job.format == FOLDER_FORMAT:
            from graphmill.engine.folders.running import Stages, run_folder

            parts = (partial(_run, stages) for stages in (_UP_TO_COMPRESSION, _FOR_GENERATORS, _AFTER_COMPRESSION))
            report = run_folder(job, Stages(*parts), progress)
        else:
            report = _run(STAGES, job, progress).report
        (job.artifacts / REWRITES).write_bytes(report.rewrites_json())
        written = (path for path in job.artifacts.rglob("*") if path.is_file())
        report.artifacts = [*sorted(path.relative_to(job.artifacts).as_posix() for path in written), REPORT]
        (job.artifacts / REPORT).write_text(report.to_json(), "utf-8")
    return report


def run_to_file(
    files: JobFiles, spec: JobSpec, path: Path, progress: Progress | None = None, metric: MetricFunction | None = None
) -> Report:
    """Runs a job and writes only the resulting model, with any external data and alternatives beside it."""
    with _new_job(files, spec, Destination.file(path, [files])) as (job, staged):
        results = _run(STAGES, replace(job, metric=metric), progress)
        model, *others = results.saved
        for alternative in results.report.compress.alternatives if results.report.compress else ():
            others += [file for file in job.artifacts.iterdir() if file.name.startswith(alternative.file)]
        written = [move(model, staged / path.name), *(move(file, staged / file.name) for file in others)]
    return results.reporting(artifacts=sorted(file.name for file in written)).report


def _run(stages: Iterable[Stage], job: Job, progress: Progress | None, earlier: Results | None = None) -> Results:
    """Runs the stages, and adds the warnings that belong to no single stage."""
    with recording_stops() as stops, ExitStack() as stack:
        if earlier is None and job.spec.verify and job.format in ("onnx", "onnxtxt", "textproto"):
            current_process().start()  # ONNX Runtime's subprocess gets ready while the model is loaded and optimized
            from graphmill.engine.stages.verify import running_original

            earlier = stack.enter_context(running_original(job))
        results = run_stages(stages, job, progress, earlier)
    results = results.reporting(rewrites=results.model.graph.rewrites)
    doubts = warnings_of_sections(results.report, verified=job.spec.verify is not None)
    return results.warning(*(JobWarning(code=stop.code, message=str(stop)) for stop in stops), *doubts)


@contextmanager
def _new_job(
    files: JobFiles, spec: JobSpec, destination: Destination, limits: Limits | None = None
) -> Iterator[tuple[Job, Path]]:
    """Yields a job, and the folder whose files become the result. It works beside them, so that none is copied."""
    format = FOLDER_FORMAT if is_folder(files) else spec.format or detect_format(files.model)
    destination.check_early(format)
    spec = spec.with_gate() if files.baseline else spec
    with destination.writing(move) as staged, work_folder(staged.parent) as folder, rare_collections():
        artifacts, scratch = folder / "out" if destination.name else staged, folder / "scratch"
        artifacts.mkdir(exist_ok=True)
        scratch.mkdir()
        yield Job(files, format, spec, limits or Limits(), artifacts, scratch, result_name=destination.name), staged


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


@contextmanager
def rare_collections() -> Iterator[None]:
    """Makes garbage collection rare. A graph is many objects that all stay alive, so collecting only costs time.

    Of calls that overlap, only one that found the program's own thresholds restores them, and only if they are ours.
    """
    thresholds = gc.get_threshold()
    if thresholds[0] in (0, _RARE_THRESHOLDS[0]):  # 0 means that the program has turned collection off
        yield
        return
    try:
        gc.set_threshold(*_RARE_THRESHOLDS)
        yield
    finally:
        if gc.get_threshold()[0] == _RARE_THRESHOLDS[0]:
            gc.set_threshold(*thresholds)
