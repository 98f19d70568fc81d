"""Prepares the user's model for ONNX Runtime without passing it through our reader or writer."""

import shutil
from pathlib import Path
from tempfile import mkdtemp

from google.protobuf import text_format
from onnx import ModelProto, parser

from graphmill.engine.formats.detect import read_text
from graphmill.engine.formats.onnx.external import locate_external_data
from graphmill.engine.formats.onnx.framing import cut_tensors
from graphmill.engine.job import Job
from graphmill.engine.runtime.errors import RunError


def users_file(job: Job) -> Path:
    """Returns the path of the job's input model as a binary file, with its external data beside it."""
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
    """Makes a hard link or a copy, since ONNX Runtime follows no symbolic link out of the model's folder."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if not target.exists():
            try:
                target.hardlink_to(source.resolve())
            except OSError:
                shutil.copyfile(source, target)
    except OSError as error:
        raise RunError(str(error)) from None
