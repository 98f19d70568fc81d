from graphmill import Report
from graphmill.api.job_differences import ComparedJob, compare_jobs
from graphmill.documents import JobDocument


def compared(**optimize):
    sections = {"optimize": {"nodes_before": 1, "rules": {}, **optimize}, "verification": {"status": "passed"}}
    return ComparedJob(
        JobDocument.model_construct(spec={}), {}, Report.model_validate({"format": "onnx", **sections}), 100
    )


def test_graphs_are_compared_before_any_compression():
    floats = {"ops": {"MatMul": 1}, "parameters": 16, "bytes": 64, "flops": 32, "unsized_nodes": 0}
    integers = floats | {"ops": {"MatMul": 1, "DequantizeLinear": 1}, "bytes": 20}
    found = compare_jobs(
        compared(nodes_after=1, after=floats), compared(nodes_after=2, after=integers, lossless=floats)
    )
    figures = {figure.name: (figure.a, figure.b) for figure in found.figures}
    assert (found.ops, figures["nodes"], figures["weights"], "arena" in figures) == ([], (1, 1), (64, 64), False)
