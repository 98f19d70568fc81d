"""The user gets what was verified, and the stages keep their released names."""

import json

import onnx
import pytest

import graphmill
from graphmill.engine.errors import VerificationError
from graphmill.engine.formats.graph_json import writer
from graphmill.engine.passes import register
from graphmill.engine.stages import stream_ids
from graphmill.engine.verify.onnx.equivalence import Checker
from graphmill.engine.verify.stateful.checker import StatefulChecker
from tests.support.rewriting import parse
from tests.support.stateful import sketch
from tests.support.verifying import dropping

FORK = "g (float[N] x, float[N] y) => (float[N] z) { a = Neg(x)  b = Sin(y)  c = Exp(a)  z = Add(c, b) }"
STATEFUL_FORK = "x Data; y Data; a Neg x; b Relu y; c Exp a; z Add c b"
EVERY_STAGE = {"order": "dfs", "partition": {"by": "stages", "count": 2}, "streams": True, "memory": True}


@pytest.fixture
def checked(monkeypatch):
    """The bytes of each file that passed a checker."""
    contents = []
    for kind in (Checker, StatefulChecker):

        def check(self, model, path=None, real=kind.check, **options):
            verdict = real(self, model, path, **options)
            contents.append(path.read_bytes())
            return verdict

        monkeypatch.setattr(kind, "check", check)
    return contents


@pytest.fixture
def model(tmp_path):
    onnx.save(parse(FORK), tmp_path / "in.onnx")
    return tmp_path / "in.onnx"


@pytest.fixture
def graph(tmp_path):
    (tmp_path / "in.json").write_text(json.dumps(sketch(STATEFUL_FORK)))
    return tmp_path / "in.json"


@pytest.mark.parametrize("wrong_rules", [[], [dropping("Sin")]], ids=["at once", "after a rollback"])
def test_the_delivered_model_is_the_verified_file(model, checked, wrong_rules, tmp_path):
    with register(*wrong_rules):
        report = graphmill.run(model, EVERY_STAGE | {"dump": True}, tmp_path / "out")
    assert (report.verification.status, len(report.verification.rolled_back)) == ("passed", len(wrong_rules))
    assert (tmp_path / "out/model.onnx").read_bytes() == checked[-1]
    nodes = onnx.load_from_string(checked[-1]).graph.node
    assert [node.op_type for node in nodes] == ["Neg", "Exp", "Sin", "Add"]
    assert [node.name for node in nodes] == report.order.nodes
    assert (tmp_path / "out/dump/3_order.onnx").read_bytes() == checked[-1]


def test_a_delivered_graph_is_the_verified_file(graph, checked, tmp_path):
    report = graphmill.run(graph, {"order": "dfs"}, tmp_path / "out")
    assert (report.verification.status, report.order.nodes) == ("passed", ["x", "a", "c", "y", "b", "z"])
    assert [(tmp_path / "out/graph.json").read_bytes()] == checked


def test_streams_add_nothing_but_their_ids_to_the_verified_graph(graph, checked, tmp_path):
    report = graphmill.run(graph, {"order": "dfs", "streams": True}, tmp_path / "out")
    delivered = json.loads((tmp_path / "out/graph.json").read_bytes())
    ids = {node["name"]: node.pop("stream_id") for node in delivered["nodes"] if "stream_id" in node}
    assert ids == {row.node: row.stream for row in report.streams.assignments}
    assert [delivered] == [json.loads(content) for content in checked]


def test_any_other_change_to_the_verified_graph_fails_the_job(graph, tmp_path, monkeypatch):
    def mark_and_spoil(plan):
        apply_streams(plan)
        next(iter(plan.graphs)).node("b").op = "Tanh"

    apply_streams = stream_ids.apply_streams
    monkeypatch.setattr(stream_ids, "apply_streams", mark_and_spoil)
    with pytest.raises(VerificationError, match="changed something else in line 5"):
        graphmill.run(graph, {"streams": True}, tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []


def test_a_fault_in_the_graph_writer_fails_the_job(graph, tmp_path, monkeypatch):
    def miswrite(model, path):
        saved = save(model, path)
        path.write_bytes(path.read_bytes().replace(b'"Relu"', b'"Neg"'))
        return saved

    save = writer.save
    monkeypatch.setattr(writer, "save", miswrite)
    with pytest.raises(VerificationError, match="before any rule has run"):
        graphmill.run(graph, {}, tmp_path / "out")


def test_stages_and_dumps_keep_their_names(model, tmp_path):
    started = []
    report = graphmill.run(model, EVERY_STAGE | {"dump": True}, tmp_path / "out", progress=started.append)
    assert " ".join(started) == "load optimize order save verify partition verify streams memory save"
    assert set(report.seconds) == set(started)
    dumps = [f"dump/{name}.onnx" for name in ("0_load", "1_optimize", "2_partition", "3_order", "4_streams")]
    others = "model.onnx ort_streams.json partitioned.onnx parts/000.onnx parts/001.onnx rewrites.json trace.json"
    assert report.artifacts == dumps + others.split() + ["report.json"]
