"""The two models of a gate, as files that a runtime opens, and the job's inputs as both take them."""

import shutil
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

from graphmill.engine.errors import GraphmillError, InvalidSpecError
from graphmill.engine.formats import load_input, onnx
from graphmill.engine.formats.detect import detect_format
from graphmill.engine.formats.folders import is_folder
from graphmill.engine.ir import ONNX, Model
from graphmill.engine.job import Job, JobFiles
from graphmill.engine.shapes.sample_sizes import result_sizes
from graphmill.engine.spec import JobSpec
from graphmill.engine.verify.comparing.pairing import Pairing
from graphmill.engine.verify.errors import MismatchError
from graphmill.engine.workload.npz import write_npz
from graphmill.engine.workload.samples import Samples
from graphmill.engine.workload.workload import Workload


def load_baseline(job: Job, files: JobFiles) -> Model:
    try:
        if is_folder(files):
            raise InvalidSpecError("it is a folder, but the job's input is one model")
        model = load_input(replace(job, files=files, format=detect_format(files.model)))
        if model.dialect != ONNX:
            raise InvalidSpecError("it is not an ONNX model")
    except GraphmillError as error:
        error.args = (f"baseline: {error}",)
        raise
    return model


class Pair:
    """Each model is run as it is stored, since external data changes how a runtime holds the weights."""

    def __init__(self, job: Job, workload: Workload, result: Path) -> None:
        self.workload, self.job = workload, job
        self.result_job = self._job_of(result, self.job.spec.sample_shapes)
        self.result_path, self.result = result, load_input(self.result_job)
        self._files = files = self.job.files.baseline or self.job.files
        self.baseline = load_baseline(self.job, files) if self.job.files.baseline else workload.model

    @cached_property
    def pairing(self) -> Pairing:
        """Leads from the baseline's inputs and outputs to the result's."""
        try:
            return Pairing(self.baseline, self.result)
        except MismatchError as error:
            raise MismatchError(f"the baseline (first) and the result (second) do not match: {error}") from None

    @cached_property
    def baseline_path(self) -> Path:
        path, has_data = self._new_folder() / "baseline.onnx", bool(self._baseline_data)
        is_changed = self.job.files.baseline is None and self.job.spec.changes_interface
        if self._is_binary and not has_data and not is_changed:
            return shutil.copyfile(self._files.model, path)
        return onnx.save(self.baseline, path, external=has_data or None)[0]

    def sizes(self) -> tuple[int, int]:
        """Returns the bytes of the baseline and of the result. A model in text counts as its binary form."""
        before = {self._files.model, *self._baseline_data} if self._is_binary else _with_data(self.baseline_path)
        return sum(path.stat().st_size for path in before), sum(p.stat().st_size for p in _with_data(self.result_path))

    def baseline_workload(self, samples: Samples) -> Workload:
        """Returns a workload of the baseline that has these samples of the job, at sizes that suit both models."""
        pinned, to_baseline = self.pairing.pinned_shapes(), Pairing(self.workload.model, self.baseline)
        sizes, names = result_sizes(self.workload.model, self.job.spec.sample_shapes), to_baseline.input_names
        job = self._job_of(self.baseline_path, {names[name]: sizes[name] for name in names if name in sizes})
        path = job.scratch / "samples.npz"
        write_npz(samples.map(lambda sample: sample._replace(feed=to_baseline.feed(sample.feed))), path)
        files = replace(job.files, samples=path if samples else None)
        return Workload(replace(job, files=files, spec=job.spec.model_copy(update={"input_shapes": pinned})))

    def _job_of(self, model: Path, sample_shapes: object) -> Job:
        kept = {key: getattr(self.job.spec, key) for key in ("target", "benchmark", "verify")}
        spec = JobSpec().model_copy(update=kept | {"sample_shapes": sample_shapes})
        return replace(self.job, files=JobFiles(model), format="onnx", spec=spec, scratch=self._new_folder())

    def _new_folder(self) -> Path:
        return Path(mkdtemp(dir=self.job.scratch))

    @cached_property
    def _is_binary(self) -> bool:
        return detect_format(self._files.model) == "onnx"

    @cached_property
    def _baseline_data(self) -> set[Path]:
        return set(onnx.external_files(self._files.model, self._files.data).values())


def _with_data(model: Path) -> set[Path]:
    return {model, *onnx.external_files(model).values()}
