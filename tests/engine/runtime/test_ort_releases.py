"""The releases in these cases were found by loading such models in the first wheel of each release."""

import onnx
import pytest

from graphmill.engine.formats.onnx.reader import read_model
from graphmill.engine.runtime.ort_releases import requirements
from tests.support.rewriting import parse, run_spec

MS = ["com.microsoft"]
BLOCKS = "com.microsoft.MatMulNBits <K = 32, N = 1, block_size = 32, bits = {}> (x, w, x)"


def model_of(node, weight="UINT8", opset=17, ir_version=8, functions=""):
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1, "acme": 1]>'
    model = onnx.parser.parse_model(f"{header} g (float[2] x) => (float[2] y) {{ y = {node} }} {functions}")
    dtype = onnx.TensorProto.DataType.Value(weight)
    model.graph.initializer.add(name="w", data_type=dtype, dims=[2], raw_data=bytes(1 if "4" in weight else 2))
    return model


@pytest.mark.parametrize(
    ("model", "release", "domains"),
    [
        (model_of("Relu(x)"), "1.16", []),
        (model_of("Relu(x)", opset=20), "1.17", []),
        (model_of("Relu(x)", ir_version=10), "1.18", []),
        (model_of("Relu(x)", opset=23, ir_version=10), "1.23", []),
        (model_of("Relu(x)", ir_version=99), None, []),
        (model_of("acme.Op(x)"), "1.16", ["acme"]),
        (model_of("com.microsoft.DynamicQuantizeLSTM(x, w)"), "1.16", MS),
        (model_of(BLOCKS.format(4)), "1.17", MS),
        (model_of(BLOCKS.format(8)), "1.23", MS),
        (model_of("com.microsoft.GatherBlockQuantized(w, x, x)", "INT4", 21), "1.20", MS),
        (model_of("com.microsoft.GatherBlockQuantized(w, x, x)"), "1.22", MS),
        (model_of("Cast <to = 1> (w)", opset=21), "1.18", []),
        (model_of("Cast <to = 1> (w)", "INT4", 21), "1.23", []),
        (model_of("DequantizeLinear <block_size = 2> (w, x)", opset=21), "1.19", []),
        (
            model_of(
                "local.F(x)",
                functions='<domain: "local", opset_import: ["com.microsoft": 1]> '
                "F (a) => (b) { b = com.microsoft.GroupQueryAttention(a) }",
            ),
            "1.18",
            MS,
        ),
    ],
)
def test_the_oldest_release_and_the_domains(model, release, domains):
    assert requirements(read_model(model)).model_dump() == {"onnxruntime": release, "domains": domains}


def test_the_report_describes_the_result_and_not_the_input():
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", opset=17, ir_version=8)
    report = run_spec(model, {"optimize": {"opset": 20}}).report
    assert report.requires.model_dump() == {"onnxruntime": "1.17", "domains": []}
    assert "ONNX Runtime 1.17 or later" in str(report)
