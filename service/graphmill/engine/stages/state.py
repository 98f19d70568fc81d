"""Lists the accesses to variables that a result leaves unordered. ONNX has no variables, so it has no such section."""

from graphmill.engine.ir import ONNX
from graphmill.engine.job import Job
from graphmill.engine.stages.base import Results
from graphmill.engine.verify.stateful.races import find_races


def run(job: Job, earlier: Results) -> Results:
    if earlier.model.dialect == ONNX:
        return earlier
    return earlier.reporting(state=find_races(earlier.model.graph))
