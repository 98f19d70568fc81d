"""Readers and writers of model files. The module for a format is imported when it is first used."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from graphmill.engine.formats.detect import detect_format
from graphmill.engine.job import Job, JobFiles, Limits

if TYPE_CHECKING:
    from graphmill.engine.ir import Model

READERS = {
    "onnx": ("onnx", "load_binary"),
    "onnxtxt": ("onnx", "load_text"),
    "textproto": ("onnx", "load_textproto"),
    "json": ("graph_json.reader", "load"),
    "ge_proto": ("dumps.ge", "load_proto"),
    "ge_onnx": ("dumps.ge", "load_onnx"),
    "tensorflow": ("dumps.tensorflow", "load"),
}
"""For each format, the module and the function that read it."""


def load_model(files: JobFiles, limits: Limits | None = None, format: str | None = None) -> "Model":
    """Returns the model, checked and in topological order. Without `format`, the content decides the format."""
    module, function = READERS[format or detect_format(files.model)]
    model: Model = getattr(import_module(f"{__name__}.{module}"), function)(files, limits or Limits())
    return model


def load_input(job: Job) -> "Model":
    """Returns the job's input model. Each call reads it again, which copies no weights."""
    return load_model(job.files, job.limits, job.format)


def save_model(model: "Model", folder: Path, stem: str | None = None) -> list[Path]:
    """Writes a model as ONNX or as graph JSON. Returns the files written, with the main file first."""
    if model.dialect == "onnx":
        from graphmill.engine.formats import onnx

        return onnx.save(model, folder / f"{stem or 'model'}.onnx")
    from graphmill.engine.formats.graph_json import writer

    return writer.save(model, folder / f"{stem or 'graph'}.json")
