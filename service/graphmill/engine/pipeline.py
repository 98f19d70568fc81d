"""The stages in order: the engine's one entry."""

import gc
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats import load_input, save_model
from graphmill.engine.formats.detect import detect_format
from graphmill.engine.formats.onnx import external_files
from graphmill.engine.ir import ONNX, Model
from graphmill.engine.job import Job, JobFiles, Limits, Progress
from graphmill.engine.report import Report
from graphmill.engine.report.verification import VerificationReport
from graphmill.engine.rewrite.driver import RuleLog
from graphmill.engine.rewrite.interface import stateful as stateful_interface
from graphmill.engine.rewrite.interface.onnx import apply_interface
from graphmill.engine.rewrite.registry import all_rules
from graphmill.engine.spec import JobSpec
from graphmill.engine.stages.dumps import dump
from graphmill.engine.stages.optimize import Optimized, complete, describe, optimize
from graphmill.engine.stages.order import apply_order
from graphmill.engine.stages.partition import partition
from graphmill.engine.stages.streams import schedule
from graphmill.engine.stages.verify import verify
from graphmill.engine.verify.stateful.races import find_races


def run_job(
    files: JobFiles, spec: JobSpec, out_dir: Path, progress: Progress | None = None, limits: Limits | None = None
) -> Report:
    """Write the job's artifacts into `out_dir`. A job that fails writes none."""
    format = spec.format or detect_format(files.model)
    out_dir.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".graphmill-", dir=out_dir) as folder, rare_collections():
        job = Job(files, format, spec, limits or Limits(), Path(folder, "out"), Path(folder, "scratch"), progress)
        job.artifacts.mkdir()
        job.scratch.mkdir()
        report = _run_stages(job)
        _publish(job, report, out_dir)
    return report


def engine_version() -> str:
    """Changes whenever the same input could give another result: with the engine, its libraries or a rule."""
    digest = hashlib.sha256(repr([version(name) for name in ("onnx", "onnxruntime", "numpy")]).encode())
    rules = all_rules()
    sources = {*Path(__file__).parent.rglob("*.py"), *(Path(rule.function.__code__.co_filename) for rule in rules)}
    for content in sorted(path.read_bytes() for path in sources if path.is_file()):
        digest.update(content)
    digest.update(repr([rule.name for rule in rules]).encode())
    return f"{version('graphmill')}+{digest.hexdigest()[:16]}"


def _run_stages(job: Job) -> Report:
    spec = job.spec
    report = Report(
        format=job.format, verification=VerificationReport(status="skipped", reason="the spec turns it off")
    )
    with job.stage("load"):
        model = load_input(job)
        dump(job, "load", model)
    with job.stage("optimize"):
        report.optimize = describe(model, spec) if spec.optimize else None
        result = transform(job, model, spec)
    with job.stage("save"):
        saved = save_model(result.model, job.artifacts)
    if spec.verify:
        with job.stage("verify"):
            result, report.verification = verify(job, result, saved, transform)
    if report.optimize:
        with job.stage("optimize"):
            report.optimize = complete(report.optimize, result, spec)
            dump(job, "optimize", result.model)
    if result.model.dialect != ONNX:
        with job.stage("optimize"):
            report.state = find_races(result.model.graph)
    if spec.partition:
        report.partition = partition(job, result.model, spec.partition)
    if spec.order:
        with job.stage("order"):
            report.order = apply_order(result.model, spec.order, spec.sample_shapes)
            save_model(result.model, job.artifacts)
            dump(job, "order", result.model)
    schedule(job, result.model, report)
    return report


def transform(job: Job, model: Model, spec: JobSpec, stop_after: int | None = None) -> Optimized:
    """Change the interface and optimize, as far as the spec asks."""
    if model.dialect == ONNX:
        apply_interface(model, spec)
    else:
        stateful_interface.apply_interface(model, spec)
    return optimize(model, spec, job.scratch, stop_after) if spec.optimize else Optimized(model, RuleLog())


def _publish(job: Job, report: Report, out_dir: Path) -> None:
    names = sorted(path.relative_to(job.artifacts).as_posix() for path in job.artifacts.rglob("*") if path.is_file())
    report.artifacts, report.seconds = [*names, "report.json"], job.seconds
    (job.artifacts / "report.json").write_text(report.to_json(), "utf-8")
    _refuse_to_overwrite_inputs(job.files, [out_dir / name for name in report.artifacts])
    for name in report.artifacts:
        (out_dir / name).parent.mkdir(exist_ok=True)
        (job.artifacts / name).replace(out_dir / name)


def _refuse_to_overwrite_inputs(files: JobFiles, targets: list[Path]) -> None:
    existing = [target for target in targets if target.exists()]
    if not existing:
        return
    data = external_files(files.model) if files.data is None else files.data
    inputs = [path for path in (files.model, files.profile, files.samples, *data.values()) if path is not None]
    for target in existing:
        if any(target.samefile(path) for path in inputs):
            raise InvalidSpecError(f"the result would overwrite the input {target.name}: choose another output folder")


@contextmanager
def rare_collections() -> Iterator[None]:
    """A graph is a great many objects that all stay alive, so Python's usual collections only cost time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 50, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
