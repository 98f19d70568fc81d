"""Runs the stages on each model of a folder, copies the other files, and joins the reports."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from time import perf_counter
from typing import NamedTuple

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.folders.gating import FolderGate
from graphmill.engine.folders.members import FolderSamples, Member, naming
from graphmill.engine.folders.writing import Writer
from graphmill.engine.formats.destination import REPORT
from graphmill.engine.formats.folders import FOLDER_FORMAT, check_names, model_names
from graphmill.engine.job import Job, Progress
from graphmill.engine.report import Report
from graphmill.engine.report.lineage import REWRITES
from graphmill.engine.report.target import Requirements
from graphmill.engine.report.verification import VerificationReport
from graphmill.engine.report.warnings import JobWarning, listed
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.isolation.held_files import move
from graphmill.engine.stages.base import Results
from graphmill.engine.workload.generation import find_generators

RunStages = Callable[[Job, Progress | None, Results | None], Results]
_OF_ONE_FILE = "format", "partition", "streams", "dump"
_VERDICTS = "passed", "inconclusive", "skipped"


class Stages(NamedTuple):
    make: RunStages
    """The stages up to compression, and that too."""
    make_lossless: RunStages
    finish: RunStages
    """The stages that describe the final file."""


def run_folder(job: Job, stages: Stages, progress: Progress | None) -> Report:
    """The job's `files.data` are the folder's files. The result has the same paths below `job.artifacts`."""
    check_names(files := job.files.data or {})
    _refuse_what_needs_one_file(job)
    started, show = perf_counter(), progress or (lambda stage: None)
    show("samples")
    members = {name: Member.of(job, files, name) for name in model_names(files)}
    writers, warnings = _give_samples(job, members)
    gate = job.spec.gate and FolderGate(job, members, generates=bool(writers))
    seconds = defaultdict(float, samples=perf_counter() - started)

    def run(some: RunStages, name: str, own: Job, earlier: Results | None = None) -> Results:
        with naming(name):
            return some(own, lambda stage: show(f"{stage} ({name})"), earlier)

    results: dict[str, Results] = {}
    shared: dict[str, Report] = {}
    for writer in writers:
        results |= {name: run(stages.make_lossless, name, one.job) for name, one in writer.members.items()}
        if job.spec.compress:
            from graphmill.engine.folders.compressing import compress_together

            started = perf_counter()
            shared[writer.main.first.name], compressed = compress_together(writer, results, progress)
            results |= compressed
            seconds["compress"] += perf_counter() - started
    results |= {name: run(stages.make, name, member.job) for name, member in members.items() if name not in results}
    results = {name: run(stages.finish, name, member.job, results[name]) for name, member in members.items()}
    if gate:
        results = {name: gate.check(name, results[name], show) for name in members}
    _write_files(job.artifacts, files, members, results)
    report = _joined({name: results[name].report for name in members}, shared, warnings, seconds)
    return gate.added_to(report) if gate else report


def _refuse_what_needs_one_file(job: Job) -> None:
    asked = [key for key in _OF_ONE_FILE if getattr(job.spec, key)] + ["profile"] * bool(job.files.profile)
    asked += ["compress.alternatives"] * bool(job.spec.compress and job.spec.compress.alternatives)
    if asked:
        raise InvalidSpecError(f"{asked[0]}: this is for one model, so give that model's file instead of the folder")


def _give_samples(job: Job, members: Mapping[str, Member]) -> tuple[list[Writer], list[JobWarning]]:
    samples, warnings, writers = FolderSamples(job), [], []
    for generators in find_generators(member.signature for member in members.values()):
        names = listed(generators[0].names)
        if job.spec.model_copy(update={"dims": {}}).changes_interface:
            raise InvalidSpecError(f"the inputs and outputs of {names} must stay as they are: give one model's file")
        spec = job.spec
        if not (spec.verify or spec.compress or spec.benchmark or spec.gate or spec.target or job.files.samples):
            continue
        writer = Writer(generators, members, samples)
        try:
            writer.start()
            writers.append(writer)
        except RunError as error:
            message = f"{names} could not be run together to generate a text: {error}"
            warnings.append(JobWarning(code="no_text_generated", message=message))
    if samples.raw and warnings and not writers:
        raise InvalidSpecError(f"samples: {warnings[0].message}")
    for name, member in members.items():
        if not any(name in writer.members for writer in writers):
            samples.give_to(member)
    samples.require_use()
    return writers, warnings


def _write_files(
    folder: Path, files: Mapping[str, Path], members: Mapping[str, Member], results: Mapping[str, Results]
) -> None:
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name, result in results.items():
        model, *data = result.saved
        move(model, folder / name)
        for path in data:
            move(path, folder / PurePosixPath(name).with_name(path.name))
    replaced = {REPORT, REWRITES}.union(*(member.data_names(files) for member in members.values()))
    for name, path in files.items():
        if name not in replaced and not (folder / name).exists():
            shutil.copyfile(path, folder / name)


def _joined(
    models: Mapping[str, Report],
    shared: Mapping[str, Report],
    warnings: Sequence[JobWarning],
    seconds: defaultdict[str, float],
) -> Report:
    """`shared` has what generators found together, by the name of their decoder."""
    for stage, spent in (item for report in models.values() for item in report.seconds.items()):
        seconds[stage] = round(seconds[stage] + spent, 6)
    found = [*warnings, *_named_warnings(models), *(one for report in shared.values() for one in report.warnings)]
    own: dict[str, object] = {"warnings": found, "seconds": dict(seconds)}
    reports = {
        name: report.model_copy(update={"compress": shared[name].compress}) if name in shared else report
        for name, report in models.items()
    }
    name = max(models, key=lambda name: _VERDICTS.index(models[name].verification.status))
    worst = models[name].verification
    verdict = VerificationReport(status=worst.status, reason=worst.reason and f"{name}: {worst.reason}")
    whole = Report(format=FOLDER_FORMAT, verification=verdict, models=reports, requires=_requirements(models))
    sections = {name: report.compress for name, report in reports.items() if report.compress}
    if len(sections) == 1:
        ((name, section),) = sections.items()
        own |= {"compress": section, "models": reports | {name: reports[name].model_copy(update={"compress": None})}}
    return whole.model_copy(update=own)


def _requirements(models: Mapping[str, Report]) -> Requirements:
    needs = [report.requires for report in models.values() if report.requires]
    newest = max((one.onnxruntime for one in needs), key=lambda text: [*map(float, (text or "inf").split("."))])
    return Requirements(onnxruntime=newest, domains=sorted({domain for one in needs for domain in one.domains}))


def _named_warnings(models: Mapping[str, Report]) -> Iterator[JobWarning]:
    names = defaultdict(list)
    for name, report in models.items():
        for warning in report.warnings:
            names[warning.code, warning.message].append(name)
    for (code, message), found in names.items():
        yield JobWarning(code=code, message=f"{listed(found)}: {message}")
