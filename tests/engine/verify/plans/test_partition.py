"""The checks of a partition reject what a faulty planner or builder would give."""

import onnx
import pytest

from graphmill.engine.errors import VerificationError
from graphmill.engine.formats.graph_json.reader import from_document
from graphmill.engine.plan.partition import call_graph
from graphmill.engine.report.partition import Cluster, PartitionReport
from graphmill.engine.shapes.planning import planning_types
from graphmill.engine.spec.partition import PartitionSpec
from graphmill.engine.stages import partition as stage
from graphmill.engine.verify.plans.partition import check_partition
from tests.support.partitions import engines, partitioned
from tests.support.stateful import sketch

GRAPH = sketch("x Data; k Const; a Add x k; b Neg a; c Relu x ^b; v Variable ^c; d Relu v", k={"value": 1})
RIGHT = "npu a, cpu b, npu c, npu d"


def check(clusters, options=None, graph=GRAPH):
    model, spec = from_document(graph), PartitionSpec(**options or engines("Add", "Relu"))
    listed = [
        Cluster(id=number, kind=text.split()[0], nodes=text.split()[1:], inputs=[], outputs=[])
        for number, text in enumerate(clusters.split(","))
    ]
    check_partition(model, spec, PartitionReport(by=spec.by, clusters=listed, lower_bound=1), planning_types(model))


@pytest.mark.parametrize(
    ("clusters", "options", "fault"),
    [
        ("npu a, cpu b, npu c", None, "no part holds 'd'"),
        ("npu a, cpu b, npu c a, npu d", None, "lists 'a', which is listed twice"),
        ("npu a k, cpu b, npu c, npu d", None, "lists 'k'"),
        ("cpu b, npu a, npu c, npu d", None, "'b' is in part 0, but cannot run before part 1"),
        ("npu a c, cpu b, npu d", None, "'c' is in part 0, but cannot run before part 1"),
        ("npu a, cpu b, npu c d", None, "'d' is in part 2, but cannot run before part 3"),
        ("npu a b c, npu d", None, "holds 'b', which it does not take"),
        ("cpu a b, npu c, npu d", None, "holds 'a', which npu takes"),
        (RIGHT, engines("Add", "Relu", max_weight_bytes=15), "16 bytes of weights, over its cap of 15"),
        (RIGHT, engines("Add", "Relu", max_rank=1), "holds 'a', which it does not take"),
        ("static a, dynamic b c, static d", {"by": "shape", "min_nodes": 1}, "holds 'b', which static takes"),
        ("stage0 a b c, stage0 d", {"by": "stages", "count": 2}, "there are not 2 stages"),
    ],
)
def test_the_checker_names_each_fault(clusters, options, fault):
    check(RIGHT)
    with pytest.raises(VerificationError, match=fault):
        check(clusters, options)


def test_the_checker_minds_stream_labels():
    with pytest.raises(VerificationError, match="holds 'b', which has another stream label"):
        check("npu a b", graph=sketch("x Data; a Relu x; b Relu x", b={"stream_label": "side"}))


@pytest.mark.parametrize(
    ("name", "op", "message"),
    [
        ("001.onnx", "Cos", "the parts differ from the unpartitioned model: output 'y'"),
        ("001.onnx", "NoSuchOp", "the model runs, but parts/001.onnx does not"),
        ("partitioned.onnx", "Cos", "partitioned.onnx differs"),
    ],
)
def test_a_wrong_file_fails_the_job(name, op, message, tmp_path, monkeypatch):
    def spoil_then_verify(job, *rest):
        (path,) = job.artifacts.rglob(name)
        model = onnx.load(path)
        (model.functions[1] if model.functions else model.graph).node[0].op_type = op
        onnx.save(model, path)
        return verify_parts(job, *rest)

    verify_parts = stage.verify_parts
    monkeypatch.setattr(stage, "verify_parts", spoil_then_verify)
    with pytest.raises(VerificationError, match=message):
        partitioned("g (float[N] x) => (float[N] y) { a = Relu(x) y = Sin(a) }", engines("Relu"), tmp_path)
    assert not (tmp_path / "parts").exists()


def test_a_lost_control_edge_fails_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr(call_graph._CallGraphBuilder, "_predecessors", lambda *_: [])
    graph = sketch("x Data; v Variable; read Neg v; set Assign v x ^read", "read set")
    with pytest.raises(VerificationError, match=r"partitioned\.json differs"):
        partitioned(graph, engines("Neg"), tmp_path)
