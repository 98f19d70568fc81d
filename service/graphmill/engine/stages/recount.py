"""Makes the figures after optimizing describe the compressed or float16 model, which is the one that the user gets."""

from graphmill.engine.cost.flops import graph_stats
from graphmill.engine.formats import load_model
from graphmill.engine.job import Job, JobFiles
from graphmill.engine.ops.effects import nodes_on_weights
from graphmill.engine.shapes.sample_sizes import result_sizes
from graphmill.engine.stages.base import Results


def run(job: Job, earlier: Results) -> Results:
    report, compress, target = earlier.report.optimize, earlier.report.compress, earlier.report.target
    is_float16 = target and target.float16 and not target.float16.reason
    if report is None or not (compress.status == "compressed" if compress else is_float16):
        return earlier
    model = load_model(JobFiles(earlier.saved[0]), job.limits)
    # A runtime restores the weights once, or within the kernels that read them.
    after = graph_stats(model, result_sizes(model, job.spec.sample_shapes), free=nodes_on_weights(model))
    figures = {"nodes_after": sum(after.ops.values()), "after": after, "lossless": report.lossless or report.after}
    return earlier.reporting(optimize=report.model_copy(update=figures))
