"""Readers and writers, at the edge of the engine."""

from collections.abc import Callable
from pathlib import Path

from graphmill.engine.formats import onnx
from graphmill.engine.formats.detect import detect_format
from graphmill.engine.ir import Model
from graphmill.engine.job import JobFiles, Limits

READERS: dict[str, Callable[[JobFiles, Limits], Model]] = {
    "onnx": onnx.load_binary,
    "onnxtxt": onnx.load_text,
    "textproto": onnx.load_textproto,
}


def load_model(files: JobFiles, limits: Limits | None = None, format: str | None = None) -> Model:
    """A well-formed model in a runnable order. Unless named, the format is told by content."""
    return READERS[format or detect_format(files.model)](files, limits or Limits())


def save_model(model: Model, folder: Path, stem: str | None = None) -> list[Path]:
    """Write a model in its result format. Returns the files written, the main one first."""
    return onnx.save(model, folder / f"{stem or 'model'}.onnx")
