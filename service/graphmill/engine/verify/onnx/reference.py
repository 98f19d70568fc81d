"""The original model, and what it computes."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from google.protobuf import text_format
from onnx import ModelProto, parser

from graphmill.engine.formats import load_input, save_model
from graphmill.engine.formats.onnx.external import locate_external_data
from graphmill.engine.formats.onnx.framing import cut_tensors
from graphmill.engine.formats.text import read_text
from graphmill.engine.ir import Model
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.job import Job
from graphmill.engine.rewrite.interface.onnx import apply_interface
from graphmill.engine.runtime.inputs.cases import Case, CaseFinder
from graphmill.engine.runtime.inputs.samples import read_samples
from graphmill.engine.runtime.runner import RunError, Runner
from graphmill.engine.runtime.seeding import is_random, seed_random_ops
from graphmill.engine.spec.verify import VerifySpec
from graphmill.engine.verify.onnx.branches import cover_branches


class UnverifiableError(Exception):
    """The original does not run, so there is nothing to compare with."""


@dataclass
class Reference:
    """The original with the interface that the spec asks for, and its outputs on a few valid inputs."""

    model: Model
    spec: VerifySpec
    scratch: Path
    cases: list[Case] = field(default_factory=list)
    samples: int = 0
    """How many of the cases, from the first, the user gave."""
    untaken_branches: list[str] = field(default_factory=list)
    is_users_file: bool = False
    """Whether the cases were run on the user's own file, and not on our copy of it."""

    def open(self, model: Model, *edits: Callable[[Model], None], path: Path | None = None) -> Runner:
        """A session on an edited copy of a model, which draws the original's random numbers.

        `path` is the model's own file, which is opened as it is if the copy would not differ.
        """
        seconds = self.spec.run_seconds * (3 if self.cases else 1)  # what the original only just did must not fail
        if path is not None and not edits and not is_random(model):
            return Runner(path, seconds)
        copy = copy_model(model)
        seed_random_ops(copy, {node.name for node in self.model.graph.nodes})
        for edit in edits:
            edit(copy)
        with TemporaryDirectory(dir=self.scratch) as folder:  # the session keeps what it needs of deleted files
            return Runner(save_model(copy, Path(folder))[0], seconds)


def run_original(job: Job) -> Reference:
    model = load_input(job)
    before = _interface(model)
    apply_interface(model, job.spec)
    inputs, outputs = _interface(model)
    samples = read_samples(job.files.samples, model, job.limits, before[0] - inputs) if job.files.samples else []
    reference = Reference(model, job.spec.verify or VerifySpec(), job.scratch, samples=len(samples))
    stands_as_it_is = inputs == before[0] and outputs <= before[1] and not is_random(model)
    finder = CaseFinder(model, _open_original(job, reference, stands_as_it_is), job.spec.sample_shapes, job.limits)
    finder.add_samples(samples)
    if reference.spec.generate:
        finder.add_all()
    if not finder.cases:
        raise UnverifiableError(_why_nothing_ran(finder.error))
    reference.untaken_branches = cover_branches(model, finder, reference.open)
    cases = finder.cases
    if finder.error and is_random(model):  # the runs that failed drew numbers that the result's session will not
        runner = reference.open(model)
        cases = list(_run_again(cases, runner))
    reference.cases = [Case(case.feed, {k: v for k, v in case.outputs.items() if k in outputs}) for case in cases]
    job.feeds = [case.feed for case in cases]
    return reference


def _interface(model: Model) -> tuple[frozenset[str], frozenset[str]]:
    return frozenset(v.name for v in model.graph.inputs), frozenset(v.name for v in model.graph.output_slots)


def _open_original(job: Job, reference: Reference, stands_as_it_is: bool) -> Runner:
    """The user's own file if possible, so that a fault in our reader or writer shows as a mismatch."""
    if stands_as_it_is:
        try:
            runner = Runner(_users_file(job), reference.spec.run_seconds)
            reference.is_users_file = True
            return runner
        except RunError:
            pass  # we accept more than it does, such as links to external data
    try:
        return reference.open(reference.model)
    except RunError as error:
        raise UnverifiableError(f"ONNX Runtime cannot load the original: {error}") from None


def _users_file(job: Job) -> Path:
    """The model as a binary file with its external data beside it, made without our reader or writer."""
    files = job.files
    if job.format == "onnx" and not files.data:
        return files.model
    folder = Path(mkdtemp(dir=job.scratch))
    target = folder / f"{folder.name}.onnx"
    if job.format == "onnx":
        proto = ModelProto.FromString(cut_tensors(files.model, []))
        _link(files.model, target)
    else:
        text = read_text(files.model)
        proto = parser.parse_model(text) if job.format == "onnxtxt" else text_format.Parse(text, ModelProto())
        target.write_bytes(proto.SerializeToString())
    for location, path in locate_external_data(proto, files).items():  # it refuses a location outside the folder
        _link(path, folder / location)
    return target


def _link(source: Path, target: Path) -> None:
    """ONNX Runtime does not follow a symbolic link out of the model's folder."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if not target.exists():
            try:
                target.hardlink_to(source.resolve())
            except OSError:
                shutil.copyfile(source, target)
    except OSError as error:
        raise RunError(str(error)) from None


def _run_again(cases: list[Case], runner: Runner) -> Iterator[Case]:
    try:
        for case in cases:
            yield Case(case.feed, runner.run(case.feed))
    except RunError as error:
        raise UnverifiableError(f"the original fails on some of its random draws: {error}") from None


def _why_nothing_ran(error: str | None) -> str:
    if error is None:
        return "verify.generate is false and no samples were uploaded"
    return f"the original rejected every generated input, so give sample_shapes or upload samples: {error}"
