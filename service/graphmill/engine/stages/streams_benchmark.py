"""Times the stream plan in ONNX Runtime against one stream, and warns if the plan is slower."""

from graphmill.engine.job import Job
from graphmill.engine.plan.streams.stream_file import MOST_STREAMS_TRIED
from graphmill.engine.report.schedule import StreamsBenchmark
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.runtime.backends.onnxruntime import OrtSettings
from graphmill.engine.runtime.isolation.system import cpu_name
from graphmill.engine.runtime.job_runtime import job_runtime
from graphmill.engine.runtime.protocol import DEFAULT, Settings
from graphmill.engine.runtime.runner import RunError
from graphmill.engine.runtime.streams import wall_seconds
from graphmill.engine.stages.base import Results

_SLOWER = 1.03
"""A smaller ratio is within the difference between two sessions of one file."""


def benchmark_streams(job: Job, earlier: Results) -> Results:
    report, plan = earlier.report.streams, earlier.stream_plan
    assert report is not None
    assert plan is not None
    streams = len(set(plan.graphs[earlier.model.graph].schedule.streams))
    if not streams:
        return earlier
    try:
        if streams > MOST_STREAMS_TRIED:
            raise RunError(f"it has more than {MOST_STREAMS_TRIED} streams, and each needs a thread")
        if report.ort_streams and report.ort_streams.status == "one_stream":
            raise RunError(report.ort_streams.reason)
        timed = _time_plan(job, earlier)
    except RunError as error:
        return earlier.warning(JobWarning(code="not_timed", message=f"The stream plan could not be timed: {error}"))
    results = earlier.reporting(streams=report.model_copy(update={"benchmark": timed}))
    if timed.time_ratio < _SLOWER:
        return results
    message = (
        f"In ONNX Runtime on {timed.cpu}, a run with ort_streams.json takes {timed.time_ratio:.2f} times as long as a "
        "plain run on one stream. On such a CPU, run the model without that file."
    )
    return results.warning(JobWarning(code="streams_slower", message=message))


def _time_plan(job: Job, earlier: Results) -> StreamsBenchmark:
    runtime, file = job_runtime(job), job.artifacts.absolute() / "ort_streams.json"
    sessions = {
        "the result on one stream": Settings(optimized=False, threads=1),
        "the result on its planned streams": OrtSettings(optimized=False, threads=1, stream_file=file),
        "the result on all cores": DEFAULT,
    }
    runners = [runtime.open(earlier.saved[0], name, settings) for name, settings in sessions.items()]
    one, planned, default = (1e3 * time for time in wall_seconds(runners, earlier.workload.timed(runners[0])[0].feed))
    return StreamsBenchmark(
        planned_ms=planned, one_stream_ms=one, time_ratio=planned / one, default_ms=default, cpu=cpu_name()
    )
