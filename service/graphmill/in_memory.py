"""`optimize` and `compare`, which take models and samples as Python objects as well as files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
from google.protobuf.message import EncodeError
from numpy.typing import ArrayLike

from graphmill.engine.errors import InvalidGraphError, InvalidSpecError, LimitExceededError
from graphmill.engine.formats import READERS
from graphmill.engine.formats import onnx as onnx_files
from graphmill.engine.formats.destination import Destination
from graphmill.engine.formats.detect import detect_format
from graphmill.engine.formats.folders import is_folder
from graphmill.engine.formats.work_folders import WorkFolder
from graphmill.engine.job import JobFiles, Limits, Progress
from graphmill.engine.pipeline import run_to_file
from graphmill.engine.report import Report
from graphmill.engine.report.comparison import Comparison
from graphmill.engine.runtime.isolation.held_files import work_folder
from graphmill.engine.spec import JobSpec, parse_spec
from graphmill.engine.spec.compress import MetricFunction
from graphmill.engine.verify.comparing import compare_models

ModelSource = onnx.ModelProto | bytes | str | PathLike[str]
Samples = Mapping[str, ArrayLike] | Sequence[Mapping[str, ArrayLike]] | str | PathLike[str]
"""One array for each input, a list of such feeds, or an `.npz` file."""
_MODEL = "model.onnx"
_SMALL_BYTES = 8 * 2**20


class _ResultFiles:
    """The files of a result, which survive copying, pickling and forking.

    A large result stays on disk, where it holds one file descriptor. A small one is kept in memory, so that a program
    may hold any number of them.
    """

    def __init__(self, folder: WorkFolder) -> None:
        self._folder: WorkFolder | None = folder
        self._contents: dict[str, bytes] = {}
        if sum(path.stat().st_size for path in folder.path.glob("model.*")) <= _SMALL_BYTES:
            self.__dict__ = self.__getstate__()
            folder.close()

    def __getstate__(self) -> dict[str, Any]:
        on_disk = self._folder.path.glob("model.*") if self._folder else ()
        return {"_folder": None, "_contents": self._contents or {path.name: path.read_bytes() for path in on_disk}}

    def __deepcopy__(self, memo: object) -> Self:
        return self  # the files never change

    @contextmanager
    def path_of(self, model: str) -> Iterator[Path]:
        with nullcontext(self._folder.path) if self._folder else work_folder() as folder:
            for name, content in self._contents.items():
                (folder / name).write_bytes(content)
            yield folder / model


class Optimized:
    """The result of `optimize`. Large weights stay in a temporary file until `model` is first read."""

    def __init__(self, files: _ResultFiles, report: Report, inputs: list[JobFiles], external_data: bool | None) -> None:
        self.report = report
        self._files, self._inputs, self._external_data, self._name = files, inputs, external_data, _MODEL

    @property
    def alternatives(self) -> list["Optimized"]:
        """The models that `report.compress.alternatives` describes, in the same order, each with its own report."""
        found = []
        for alternative in self.report.compress.alternatives if self.report.compress else ():
            report = self.report.of_alternative(alternative)
            found.append(Optimized(self._files, report, self._inputs, self._external_data))
            found[-1]._name = alternative.file
        return found

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The result with all its weights, even above 2 GB."""
        with self._files.path_of(self._name) as path:
            return onnx.load(path)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the result as it was verified, without any edits to `model`. Past 2 GB, it adds `<path>.data`."""
        destination = Destination.file(Path(path), self._inputs)
        destination.check_early("onnx")
        with self._files.path_of(self._name) as source, destination.writing() as staged:
            model = onnx_files.load_binary(JobFiles(source), Limits())
            onnx_files.save(model, staged / Path(path).name, external=self._external_data)

    def __repr__(self) -> str:
        return str(self.report)


def optimize(
    model: ModelSource,
    spec: JobSpec | Mapping[str, Any] | None = None,
    *,
    samples: Samples | None = None,
    baseline: ModelSource | None = None,
    metric: MetricFunction | None = None,
    progress: Progress | None = None,
) -> Optimized:
    """Optimizes and verifies an ONNX model, which is left unchanged. Raises `GraphmillError` for faulty input.

    `metric` scores a model's outputs on the samples, and compression keeps that score within `compress.max_drop`.
    Without compression, the gate limits it. A failed gate raises nothing: read `report.gate.passed`.
    """
    options = parse_spec(spec)
    if metric is not None and not (options.compress or options.gate or baseline is not None):
        raise InvalidSpecError("metric: it judges compression or a gate, so the spec needs `compress` or `gate`")
    with work_folder() as scratch:
        files = _job_files(model, scratch / "model.onnx", samples)
        files = files if baseline is None else replace(files, baseline=_job_files(baseline, scratch / "baseline.onnx"))
        if is_folder(files):
            raise InvalidGraphError("`optimize` takes one model: use `graphmill.run` for a folder")
        if READERS[options.format or detect_format(files.model)][0] != "onnx":
            raise InvalidGraphError("`optimize` takes only ONNX models: use `graphmill.run` for other formats")
        folder = WorkFolder()
        try:
            report = run_to_file(files, options, folder.path / _MODEL, progress, metric)
        except BaseException:
            folder.close()
            raise
    return Optimized(_ResultFiles(folder), report, [files.absolute()], options.external_data)


def compare(
    a: ModelSource,
    b: ModelSource,
    *,
    samples: Samples | None = None,
    sample_shapes: Mapping[str, Sequence[int]] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    max_kl: float | None = None,
    min_cosine: float | None = None,
    min_top1: float | None = None,
    budget: Mapping[str, Any] | None = None,
    benchmark: bool = False,
    target: str | Mapping[str, Any] | None = None,
) -> Comparison:
    """Runs two models on the same inputs. Without a tolerance, they agree if they differ only by rounding.

    With a limit, or a `budget` that has the keys of `compress`, the second model is judged as a lossy copy.
    """
    limits = {"max_kl": max_kl, "min_cosine": min_cosine, "min_top1": min_top1}
    given = {key: limit for key, limit in limits.items() if limit is not None}
    options = {"sample_shapes": sample_shapes or {}, "verify": {"rtol": rtol, "atol": atol}, "target": target}
    lossy = {**(budget or {}), **given} if given or budget is not None else None
    spec = parse_spec(options | {"compress": lossy, "benchmark": benchmark})
    with work_folder() as scratch:
        return compare_models(_job_files(a, scratch / "a.onnx", samples), _job_files(b, scratch / "b.onnx"), spec)


def _job_files(model: ModelSource, spare: Path, samples: Samples | None = None) -> JobFiles:
    """Returns the files of a job. What is not a file yet is written to the path `spare`, or beside it."""
    samples_file = None if samples is None else _samples_file(samples, spare.with_suffix(".npz"))
    if isinstance(model, str | PathLike):
        return JobFiles(Path(model), samples=samples_file)
    spare.write_bytes(model if isinstance(model, bytes | bytearray | memoryview) else _serialized(model))
    return JobFiles(spare, samples=samples_file)


def _serialized(model: onnx.ModelProto) -> bytes:
    if not isinstance(model, onnx.ModelProto):
        raise TypeError(f"a model is an onnx.ModelProto, bytes or a path, not {type(model).__name__}")
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in model.graph.initializer):
        raise InvalidGraphError("the model's external data is not loaded: pass the model's path instead")
    try:
        return model.SerializeToString()
    except (EncodeError, ValueError):
        raise LimitExceededError("a ModelProto above 2 GB cannot be copied: pass the model's path instead") from None


def _samples_file(samples: Samples, spare: Path) -> Path:
    if isinstance(samples, str | PathLike):
        return Path(samples)
    feeds = [samples] if isinstance(samples, Mapping) else list(samples)
    if not all(isinstance(feed, Mapping) for feed in feeds):
        raise InvalidSpecError("samples: give a dict of arrays by input name, a list of such dicts, or an .npz file")
    arrays: dict[str, Any] = {
        f"{number}/{name}": _plain(array) for number, feed in enumerate(feeds, 1) for name, array in feed.items()
    }
    np.savez(spare, **arrays)
    return spare


def _plain(data: ArrayLike) -> Any:
    """Returns an array that an `.npz` file holds without pickling."""
    array = np.asarray(data)
    if array.dtype.kind == "O" and all(isinstance(item, str) for item in array.flat):
        return array.astype(str)
    return array.astype("float32") if array.dtype.name == "bfloat16" else array
