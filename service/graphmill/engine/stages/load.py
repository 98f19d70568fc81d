"""Reads the input model."""

from dataclasses import replace

from graphmill.engine.formats import load_input
from graphmill.engine.job import Job
from graphmill.engine.stages.base import Results, dump
from graphmill.engine.targets.reporting import check_op_names


def run(job: Job, earlier: Results) -> Results:
    model = load_input(job)
    dump(job, "load", model)
    return replace(earlier, model=model).warning(*check_op_names(job.spec, model))
