"""Writes the result among the job's artifacts."""

from dataclasses import replace

from graphmill.engine.formats import save_model
from graphmill.engine.job import Job
from graphmill.engine.stages.base import Results


def run(job: Job, earlier: Results) -> Results:
    return replace(earlier, saved=save_model(earlier.model, job.artifacts))
