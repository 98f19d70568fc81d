"""Saves the graph after a stage, if the spec asks for that."""

from graphmill.engine.formats import save_model
from graphmill.engine.ir import Model
from graphmill.engine.job import Job


def dump(job: Job, stage: str, model: Model) -> None:
    if job.spec.dump:
        (job.artifacts / "dump").mkdir(exist_ok=True)
        save_model(model, job.artifacts / "dump", f"{job.dumps}_{stage}")
        job.dumps += 1
