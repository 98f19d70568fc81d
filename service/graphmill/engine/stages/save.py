"""Writes the result among the job's artifacts."""

from dataclasses import replace

from graphmill.engine.formats import onnx, save_model
from graphmill.engine.ir import ONNX
from graphmill.engine.job import Job
from graphmill.engine.runtime.ort_releases import requirements
from graphmill.engine.stages.base import Results


def run(job: Job, earlier: Results) -> Results:
    model = earlier.model
    if model.dialect != ONNX and job.spec.streams and not job.spec.verify:
        return earlier  # nothing reads the file until `stream_ids` writes it with the streams
    if model.dialect != ONNX:
        return replace(earlier, saved=save_model(model, job.artifacts))
    saved = onnx.save(
        model,
        job.artifacts / "model.onnx",
        external=job.spec.external_data,
        data_name=job.result_name and f"{job.result_name}.data",
    )
    return replace(earlier, saved=saved).reporting(requires=requirements(model))
