"""Times the original and the result in the target's runtime."""

from graphmill.engine.cost.testbed import Testbed
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import ONNX
from graphmill.engine.job import Job
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.stages.base import Results
from graphmill.engine.workload.workload import Workload


def run(job: Job, earlier: Results) -> Results:
    if earlier.model.dialect != ONNX:
        raise InvalidSpecError(f"benchmark: only ONNX models can be timed, and this is a {earlier.model.dialect} graph")
    model = earlier.workload.model
    try:
        testbed = Testbed(job)
        testbed.require_times()
        original = testbed.open(model, "the original")
        feeds = earlier.workload.timed(original).feeds()
        results = earlier.reporting(
            benchmark=testbed.time(original, testbed.open(earlier.saved[0], "the result"), feeds)
        )
    except RunError as error:
        return earlier.warning(JobWarning(code="not_timed", message=f"The model could not be timed: {error}"))
    return results.warning(*size_warnings(earlier.workload))


def size_warnings(workload: Workload) -> list[JobWarning]:
    job = workload.job
    if job.spec.sample_shapes or job.files.samples or all(v.type.is_static for v in workload.model.graph.inputs):
        return []
    message = "The model was timed at small, guessed input sizes. Give sample_shapes or upload samples of real sizes."
    return [JobWarning(code="timed_at_guessed_size", message=message)]
