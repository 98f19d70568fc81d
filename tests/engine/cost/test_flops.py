"""The FLOPs of a model whose work lies in local functions."""

import onnx
import pytest

from graphmill.engine.inspect.describing import describe
from graphmill.engine.job import JobFiles
from graphmill.engine.spec import parse_spec
from tests.support.rewriting import parse, run_spec

HEADER = '<ir_version: 9, opset_import: ["" : 18, "local" : 1]>'
GRAPH = "g (float[N,32] x, float[8,16] w) => (float[?,16] y) <int64[2] rows = {-1, 8}>"
FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
PLAIN = f"{HEADER} {GRAPH} {{ r = Reshape(x, rows)  m = MatMul(r, w)  y = Relu(m) }}"
CALLING = f"""{HEADER} {GRAPH} {{ y = local.Outer(x, rows, w) }}
    {FUNCTION} Outer (a, shape, b) => (c) {{ r = Reshape(a, shape)  m = local.Inner(r, b)  c = Relu(m) }}
    {FUNCTION} Inner (a, b) => (c) {{ c = MatMul(a, b) }}"""
SPEC = {"sample_shapes": {"x": [3, 32]}}
FLOPS = 2 * 12 * 8 * 16 + 12 * 16


@pytest.mark.parametrize("text", [PLAIN, CALLING])
def test_a_call_counts_as_its_body(tmp_path, text):
    onnx.save(parse(text), path := tmp_path / "model.onnx")
    assert describe(JobFiles(path), parse_spec(SPEC)).flops == FLOPS
    report = run_spec(parse(text), {**SPEC, "verify": False, "optimize": {"skip": ["inline_functions"]}}).report
    assert (report.optimize.before.flops, report.optimize.after.flops) == (FLOPS, FLOPS)
    spec = {**SPEC, "optimize": False, "verify": False, "streams": {"device": {"flops": 1e6, "launch_us": 0}}}
    assert run_spec(parse(text), spec).report.streams.serial_us == pytest.approx(FLOPS)
