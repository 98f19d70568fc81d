"""`open_parts`, which runs the parts of a partitioned ONNX model one after another."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from graphmill.engine.errors import GraphmillError, InvalidGraphError, InvalidSpecError
from graphmill.engine.formats import load_model
from graphmill.engine.formats.destination import REPORT
from graphmill.engine.job import JobFiles
from graphmill.engine.report import Report
from graphmill.engine.report.partition import Cluster
from graphmill.engine.runtime.backends.onnxruntime import OnnxRuntime
from graphmill.engine.runtime.protocol import DEFAULT, Session
from graphmill.engine.runtime.registry import runtime_of
from graphmill.engine.spec.target import TargetSpec


class Parts:
    """A session for each part, in this process."""

    def __init__(self, folder: Path, on_target: bool = False) -> None:
        self._on_target = on_target
        with _failing_as(InvalidGraphError, f"the parts in {folder} cannot be opened"):
            self._folder = folder = folder.absolute()
            partition = Report.model_validate_json((folder / REPORT).read_bytes()).partition
            if partition is None or not all(part.file for part in partition.clusters):
                raise InvalidGraphError(f"{folder} holds no ONNX parts: its job needs an ONNX model and a `partition`")
            graph = load_model(JobFiles(folder / "model.onnx")).graph
            self._parts = partition.clusters
            self._sessions = list(map(self._open, self._parts))
        self._inputs = {value.name: value.default is None for value in graph.inputs}
        self._outputs = [slot.name for slot in graph.output_slots]
        self._last_readers = {name: part for part in self._parts for name in part.inputs}

    def __reduce__(self) -> tuple[type["Parts"], tuple[Path, bool]]:
        return Parts, (self._folder, self._on_target)

    def _open(self, part: Cluster) -> Session:
        named = TargetSpec(runtime=part.runtime, runtime_options=part.runtime_options)
        runtime = runtime_of(named) if self._on_target else None
        return (runtime or OnnxRuntime()).open(self._folder / (part.file or ""), DEFAULT)

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the model's outputs by name. An input that has a default may be left out."""
        required = [name for name, is_required in self._inputs.items() if is_required]
        if not isinstance(feed, Mapping):
            raise InvalidSpecError(f"the feed must be a dict of arrays by name; the model's inputs are {required[:20]}")
        for name in (*feed, *required):
            if name not in feed or name not in self._inputs:
                fault = "lacks the input" if name in self._inputs else "has the unknown input"
                raise InvalidSpecError(f"the feed {fault} {name!r}; the model's inputs are {required[:20]}")
        known = dict(feed)
        for part, session in zip(self._parts, self._sessions, strict=True):
            with _failing_as(InvalidSpecError, f"{part.file} does not run on this feed"):
                known |= session.run({name: known[name] for name in part.inputs if name in known})
            for name in part.inputs:
                if self._last_readers[name] is part and name not in self._outputs:
                    known.pop(name, None)
        with _failing_as(InvalidGraphError, f"the parts in {self._folder} lack an output of its model.onnx"):
            return {name: known[name] for name in self._outputs}


@contextmanager
def _failing_as(kind: type[GraphmillError], what: str) -> Iterator[None]:
    try:
        yield
    except (GraphmillError, MemoryError):
        raise
    except Exception as error:  # ONNX Runtime's errors have no other common base
        raise kind(f"{what}: {error}") from error


def open_parts(out_dir: str | PathLike[str], *, on_target: bool = False) -> Parts:
    """Opens the parts that a job with a `partition` wrote, or that were downloaded, into this folder.

    They run in ONNX Runtime's CPU provider. With `on_target`, the parts of the job's target run in its runtime.
    """
    return Parts(Path(out_dir), on_target)
