"""Runs the files of a partition, and compares their outputs with those of the unpartitioned result."""

from graphmill.engine.job import Job
from graphmill.engine.stages.base import Results
from graphmill.engine.verify.plans.part_files import verify_parts


def run(job: Job, earlier: Results) -> Results:
    partition = earlier.report.partition  # the check uses the parts just as the report tells the user to
    assert partition is not None
    verdict = verify_parts(job, earlier.model, partition, earlier.feeds)
    return earlier.reporting(partition=partition.model_copy(update={"verification": verdict}))
