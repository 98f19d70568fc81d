"""The models in a folder. Each has a job of its own, and gets its part of the folder's samples."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp

from graphmill.engine.errors import GraphmillError, InvalidGraphError, InvalidSpecError
from graphmill.engine.formats import load_input
from graphmill.engine.formats.detect import detect_format
from graphmill.engine.formats.folders import all_recording_names, recording_names, sample_files
from graphmill.engine.formats.onnx import external_files
from graphmill.engine.ir import ONNX
from graphmill.engine.job import Job, JobFiles
from graphmill.engine.report.warnings import listed
from graphmill.engine.workload.generation import Input, Signature
from graphmill.engine.workload.npz import write_npz
from graphmill.engine.workload.raw import Preprocessor, RawInput, find_raw_inputs
from graphmill.engine.workload.samples import Sample, Samples
from graphmill.engine.workload.workload import VERIFIED_SAMPLES

_MOST_SAMPLES, _ENOUGH_BYTES = 20_000, 2**29


@dataclass
class Member:
    job: Job
    signature: Signature
    preprocessor: Preprocessor

    @staticmethod
    def of(folder: Job, files: Mapping[str, Path], name: str) -> "Member":
        path, scratch = PurePosixPath(name), Path(mkdtemp(dir=folder.scratch))
        with naming(name):
            job = replace(
                folder,
                files=files_of_model(files, name),
                spec=folder.spec.model_copy(update={"gate": None}),
                format=detect_format(files[name]),
                artifacts=Path(mkdtemp(dir=folder.scratch)),
                scratch=scratch,
                result_name=path.name,
            )
            if (model := load_input(job)).dialect != ONNX:
                raise InvalidGraphError("it is not an ONNX model")
        inputs = {
            value.name: Input(value.type.dtype or "object", tuple(map(_size, value.type.shape or [None])))
            for value in model.graph.inputs
            if value.default is None
        }
        signature = Signature(name, inputs, [slot.name for slot in model.graph.output_slots])
        return Member(job, signature, Preprocessor(files, name, scratch))

    @property
    def name(self) -> str:
        return self.signature.name

    def data_names(self, files: Collection[str]) -> Iterator[str]:
        """Yields those of the folder's files that are its external data, which the reader also finds by name alone."""
        parent = PurePosixPath(self.name).parent
        for location in self.job.files.data or ():
            path = parent / location.replace("\\", "/")
            yield str(path if str(path) in files else parent / path.name)

    def use_file(self, samples: Path | None) -> None:
        self.job = replace(self.job, files=replace(self.job.files, samples=samples))

    def use(self, samples: Iterable[Sample]) -> None:
        write_npz(samples, path := self.job.scratch / "samples.npz")
        self.use_file(path)


class FolderSamples:
    """What the user gave as samples: raw inputs, one `.npz` file, or one for each model."""

    def __init__(self, job: Job) -> None:
        given, self._job = job.files.samples, job
        files = sample_files(given, Path(mkdtemp(dir=job.scratch)), job.limits.sample_bytes) if given else {}
        self._named = _named_feeds(files, all_recording_names(job.files.data or ()))
        is_one_file = any(name.endswith(".npz") and path == given for name, path in files.items())
        self._for_all = given if is_one_file and not self._named else None
        self.raw: Sequence[RawInput] = find_raw_inputs(files) if given and not (self._named or is_one_file) else ()
        self._reasons: list[str] = []
        self._is_used = given is None

    def feeds_of(self, member: Member) -> Path | None:
        """Returns the file that is named after the model, or the one that was given by itself."""
        names = recording_names(PurePosixPath(member.name))
        path = next(filter(None, map(self._named.get, names)), self._for_all)
        if path is None:
            self._reasons.append(f"there is no {names[-1]} among {listed(list(self._named))}")
        self._is_used |= path is not None
        return path

    def prepared(self, member: Member, needed: Iterable[str], spare: int = 0) -> Samples | None:
        """Returns the raw inputs as the model's processor prepares them, unless that leaves a `needed` input out."""
        labelled = any(one and one.metric == "accuracy" for one in (self._job.spec.compress, self._job.spec.gate))
        samples = member.preprocessor.samples(self.raw, member.signature, labelled=labelled, spare=spare)
        if missing := [name for name in needed if name not in samples[0].feed]:
            self._reasons.append(f"the processor makes {list(samples[0].feed)}, but {member.name} takes {missing} too")
            return None
        self._is_used = True
        return samples.map(lambda sample: sample._replace(feed=member.signature.fitted(sample.feed)))

    def give_to(self, member: Member) -> None:
        """Gives a model that runs by itself its samples. Of many raw inputs, only an even draw is prepared."""
        if not self.raw:
            member.use_file(self.feeds_of(member))
        elif samples := self.prepared(member, member.signature.inputs):
            budget, most = self._job.spec.compress, self._job.limits.sample_bytes // 2
            is_scored = bool(self._job.spec.gate and self._job.spec.gate.limits_metric)
            room = most if is_scored or (budget and (budget.metric or budget.min_top1)) else min(most, _ENOUGH_BYTES)
            each = max(sum(array.nbytes for array in sample.feed.values()) for sample in samples.draw(8))
            member.use(
                samples.draw(max(min(_MOST_SAMPLES if budget or is_scored else VERIFIED_SAMPLES, room // each), 1))
            )

    def require_use(self) -> None:
        if not self._is_used:
            raise InvalidSpecError(
                f"samples: no model in the folder takes them: {self._reasons[0]}. `graphmill record` saves what your "
                "own program feeds to each"
            )


def _named_feeds(files: Mapping[str, Path], wanted: Collection[str]) -> dict[str, Path]:
    """Returns the files that are named after a model. Any other `.npz` file in a folder may be for anything."""
    found: dict[str, str] = {}
    for path in files:
        if (name := PurePosixPath(path).name) in wanted and found.setdefault(name, path) != path:
            raise InvalidSpecError(f"samples: {found[name]} and {path} are for the same model, so keep one of them")
    return {name: files[path] for name, path in found.items()}


def files_of_model(files: Mapping[str, Path], name: str) -> JobFiles:
    parent = PurePosixPath(name).parent
    below = (other for other in map(PurePosixPath, files) if other.is_relative_to(parent))
    beside = {str(other.relative_to(parent)): files[str(other)] for other in below}
    return JobFiles(files[name], external_files(files[name], beside))


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Adds the name of the model to an error."""
    try:
        yield
    except GraphmillError as error:
        error.args = (f"{error} (in {name})",)
        raise


def _size(dim: object) -> int | None:
    return dim if isinstance(dim, int) else None
