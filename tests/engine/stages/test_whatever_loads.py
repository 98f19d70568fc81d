"""A model that ONNX Runtime loads gets through every stage, and the runtime loads each file that comes out."""

from pathlib import Path

import onnx
import onnxruntime
import pytest

import graphmill
from tests.support.recipes import after_extended_optimizations, after_int8_recipe

FAULTS = Path(__file__).parents[2] / "faults"
WEIGHTS = "<float[4] g = {2, -2.5, 0.4, -0.6}, float[4] b = {-0.4, -0.2, -2, 0.3}, float one = {1}>"


def model(body, imports='"" : 14', results="float[N,4] y", functions=""):
    header = f"<ir_version: 8, opset_import: [{imports}]>"
    return f"{header} g (float[N,4] x) => ({results}) {WEIGHTS} {{ a = Sin(x)  {body} }} {functions}"


MODELS = {
    "simplified_norm": model("n = SimplifiedLayerNormalization(a, g)  y = Relu(n)"),
    "old_norm_in_branch": model("""s = ReduceSum<keepdims=0>(a)  c = Less(s, one)
        y = If(c) <then_branch = t () => (float[N,4] p) { p = LayerNormalization(a, g, b) },
                   else_branch = e () => (float[N,4] q) { q = Relu(a) }>"""),
    "experimental_op": model("n = ScaledTanh<alpha=2.0, beta=1.0>(a)  m = Affine(n)  y = Relu(m)", '"" : 9'),
    "long_domain_on_nodes": model("n = ai.onnx.Relu(a)  y = Cos(n)"),
    "long_domain_imported": model("n = ai.onnx.Relu(a)  y = Cos(n)", '"ai.onnx" : 14'),
    "long_domain_in_function": model(
        "n = local.F(a)  y = Relu(n)",
        '"ai.onnx" : 14, "local" : 1',
        functions='<domain: "local", opset_import: ["ai.onnx" : 14]> F (p) => (q) { q = ai.onnx.Cos(p) }',
    ),
    "ml_not_imported": model("n = ai.onnx.ml.Scaler<offset=[0.25], scale=[2.0]>(a)  y = Relu(n)"),
    "empty_input": model('n = Clip(a, "", one)  y = Relu(n)'),
    "empty_last_inputs": model('n = Clip(a, "", "")  y = Relu(n)'),
    "empty_output": model('n, "" = Dropout(a)  u, "", v = LayerNormalization(n, g)  y = Mul(u, v)', '"" : 17'),
    "empty_vendor_ports": model(
        """n, "", "", s = com.microsoft.SkipLayerNormalization(a, x, g, "", b)  r = Relu(n)  y = Add(r, s)""",
        '"" : 14, "com.microsoft" : 1',
    ),
    "empty_loop_inputs": model("""k = Constant<value_int=2>()
        n = Loop(k, "", a) <body = l (int64 i, bool go, float[N,4] p) => (bool on, float[N,4] q) {
          on = Identity(go)  q = Cos(p) }>
        y = Relu(n)"""),
    "empty_call_input": model(
        'n = local.F(a, "", one)  y = Relu(n)',
        '"" : 14, "local" : 1',
        functions='<domain: "local", opset_import: ["" : 14]> F (p, low, high) => (q) { q = Clip(p, low, high) }',
    ),
    "sequence": model(
        """s = SequenceConstruct(a, x)  r = Relu(a)  t = SequenceInsert(s, r)
        y = ConcatFromSequence<axis=0>(t)""",
        results="float[M,4] y, seq(float[N,4]) t",
    ),
    "map": model(
        "r = Relu(a)  y = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1, 2, 3]>(r)",
        '"" : 14, "ai.onnx.ml" : 2',
        "seq(map(int64, float)) y",
    ),
    "casts_that_the_runtime_removes": model(
        "r = Relu(a)  h = Cast<to=10>(r)  k = Cast<to=10>(one)  m = Mul(h, k)  n = Mul(m, k)  y = Cast<to=1>(n)"
    ),
    "optional": model("o = Optional(a)  n = OptionalGetElement(o)  y = Relu(n)", '"" : 18'),
    "vendor_op_of_unknown_shape": model(
        """k = Constant<value=int32 {0}>()  s = Shape(a)  r = Reshape(a, s)
        n = com.microsoft.ExpandDims(r, k)  u = com.microsoft.QuickGelu(n)  y = Relu(u)""",
        results="float[1,N,4] y",
    ),
}
PARTITIONS = {
    "engine": {"engines": [{"name": "npu", "ops": ["Sin", "Relu"]}, {"name": "cpu"}]},
    "shape": {"by": "shape"},
    "stages": {"by": "stages", "count": 2},
}


def gets_through(path, out, by, optimize=True):
    spec = {"optimize": optimize, "order": "memory", "partition": PARTITIONS[by], "streams": {}, "memory": {}}
    report = graphmill.run(path, spec, out)
    assert (report.verification.status, report.partition.verification.status) == ("passed", "passed")
    assert "part_not_called" not in {warning.code for warning in report.warnings}
    assert report.streams.ort_streams.status != "one_stream"


@pytest.mark.parametrize("by", PARTITIONS)
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_unusual_models(tmp_path, name, by):
    (tmp_path / "in.onnxtxt").write_text(MODELS[name])
    gets_through(tmp_path / "in.onnxtxt", tmp_path / "out", by, optimize=by == "shape")


@pytest.mark.parametrize(
    ("name", "by"),
    [
        ("parts_old_layer_norm", "engine"),
        ("parts_vendor_op_not_imported", "engine"),
        ("raise_old_layer_norm_mixed", "shape"),
    ],
)
def test_known_faults(tmp_path, name, by):
    gets_through(FAULTS / f"{name}.onnxtxt", tmp_path, by)


@pytest.mark.parametrize("by", PARTITIONS)
@pytest.mark.parametrize(
    ("recipe", "expected"),
    [(after_extended_optimizations, "Attention"), (after_int8_recipe, "QAttention")],
)
def test_a_tiny_bert_after_the_runtimes_own_tools(tmp_path, recipe, expected, by):
    onnx.save(
        onnx.parser.parse_model((FAULTS / "bert_attention_runtime_fusion.onnxtxt").read_text()), tmp_path / "bert.onnx"
    )
    prepared = recipe(tmp_path / "bert.onnx", tmp_path / "in.onnx")
    assert expected in {node.op_type for node in onnx.load(prepared).graph.node}
    gets_through(prepared, tmp_path / "out", by)


@pytest.mark.parametrize("verify", [True, False])
def test_a_part_that_the_runtime_refuses_as_a_function_stays_in_the_main_graph(tmp_path, verify):
    (tmp_path / "in.onnxtxt").write_text("""<ir_version: 8, opset_import: ["" : 14, "com.microsoft" : 1]>
    g (float[1,2] x) => (float[1,2,2] y)
      <uint8[2,2] table = {1, 9, 7, 2}, uint8[2] row = {3, 5}, float s = {0.1}, uint8 z = {0}> {
      a = Sin(x)  r = Relu(a)  ids = Cast<to=6>(r)
      e, mask = com.microsoft.QEmbedLayerNormalization(
        ids, "", table, table, "", row, row, "", s, s, "", s, s, z, z, "", z, z)
      b = Sin(e)  y = Mul(b, r)
    }""")
    spec = {"verify": verify, "partition": PARTITIONS["engine"]}
    report = graphmill.run(tmp_path / "in.onnxtxt", spec, tmp_path / "out")
    assert [cluster.call for cluster in report.partition.clusters] == ["part_000", "", "part_002", "part_003"]
    assert [warning.code for warning in report.warnings].count("part_not_called") == 1
    assert report.partition.verification.status == ("passed" if verify else "skipped")
    onnxruntime.InferenceSession(tmp_path / "out/partitioned.onnx", providers=["CPUExecutionProvider"])
