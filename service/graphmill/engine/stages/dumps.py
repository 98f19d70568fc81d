"""Saves the graph after a stage, if the spec has `"dump": true`."""

from graphmill.engine.formats import save_model
from graphmill.engine.ir import Model
from graphmill.engine.job import Job
from graphmill.engine.runtime.isolation.held_files import delete

_NUMBERING = ("optimize", "partition", "order", "streams")
"""The spec sections whose stages write a dump. Those that a spec has are numbered in this order, after `load`."""


def dump(job: Job, name: str, model: Model) -> None:
    if not job.spec.dump:
        return
    names = ["load", *(section for section in _NUMBERING if getattr(job.spec, section))]
    folder, stem = job.artifacts / "dump", f"{names.index(name)}_{name}"
    folder.mkdir(exist_ok=True)
    for outdated in folder.glob(f"{stem}.*"):  # written before verification rolled a rule back
        delete(outdated)
    save_model(model, folder, stem)
