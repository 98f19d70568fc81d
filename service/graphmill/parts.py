"""`open_parts`, which runs the parts of a partitioned ONNX model one after another."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from graphmill.engine.errors import InvalidGraphError, InvalidSpecError
from graphmill.engine.formats import load_model
from graphmill.engine.job import JobFiles
from graphmill.engine.report import Report
from graphmill.engine.runtime.backends.onnxruntime import OrtSession


class Parts:
    """An ONNX Runtime session for each part, on the CPU of this process."""

    def __init__(self, folder: Path) -> None:
        partition = Report.model_validate_json((folder / "report.json").read_bytes()).partition
        if partition is None or not all(part.file for part in partition.clusters):
            raise InvalidGraphError(f"{folder} holds no ONNX parts: its job needs an ONNX model and a `partition`")
        graph = load_model(JobFiles(folder / "model.onnx")).graph
        self._inputs = {value.name: value.default for value in graph.inputs}
        self._outputs = [slot.name for slot in graph.output_slots]
        self._parts = partition.clusters
        self._last_readers = {name: part for part in self._parts for name in part.inputs}
        self._sessions = [OrtSession(folder / (part.file or "")) for part in self._parts]

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the model's outputs by name. An input that has a default may be left out."""
        required = [name for name, default in self._inputs.items() if default is None]
        for name in (*feed, *required):
            if name not in feed or name not in self._inputs:
                fault = "lacks the input" if name in self._inputs else "has the unknown input"
                raise InvalidSpecError(f"the feed {fault} {name!r}; the model's inputs are {required[:20]}")
        known = dict(feed)
        for part, session in zip(self._parts, self._sessions, strict=True):
            known |= session.run({name: known[name] for name in part.inputs if name in known})
            for name in part.inputs:
                if self._last_readers[name] is part and name not in self._outputs:
                    known.pop(name, None)
        return {name: known[name] for name in self._outputs}


def open_parts(out_dir: str | PathLike[str]) -> Parts:
    """Opens the parts that a job with a `partition` wrote, or that were downloaded, into this folder."""
    return Parts(Path(out_dir))
