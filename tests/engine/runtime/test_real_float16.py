"""A rounded copy of a model overflows and underflows as real float16 does."""

import numpy as np
import onnx
import pytest

from graphmill.engine.formats import load_model, save_model
from graphmill.engine.job import JobFiles, Limits
from graphmill.engine.runtime.real_float16 import computes_in_float16, round_to_float16
from tests.support import judge
from tests.support.rewriting import parse

HALF = "g (float16[N] x) => (float16[N] y)"
MODELS = {
    "plain": f"{HALF} {{ s = Mul(x, x)  y = Sqrt(s) }}",
    "through a view": f"{HALF} {{ s = Mul(x, x)  t = Transpose(s)  y = Sqrt(t) }}",
    "between casts": """g (float[N] x) => (float[N] y) {
        h = Cast<to=10>(x)  s = Mul(h, h)  w = Cast<to=1>(s)  y = Sqrt(w) }""",
    "in a branch": f"""{HALF} <bool yes = {{1}}> {{ y = If(yes) <
        then_branch = a () => (float16[N] u) {{ s = Mul(x, x)  u = Sqrt(s) }},
        else_branch = b () => (float16[N] v) {{ v = Neg(x) }}> }}""",
    "in nested functions": f"""<ir_version: 8, opset_import: ["" : 17, "own" : 1]> {HALF} {{ y = own.Root(x) }}
        <domain: "own", opset_import: ["" : 17]> Square (v) => (w) {{ w = Mul(v, v) }}
        <domain: "own", opset_import: ["" : 17, "own" : 1]> Root (v) => (w) {{ s = own.Square(v)  w = Sqrt(s) }}""",
}


def loaded(proto, folder):
    onnx.save(proto, folder / "in.onnx")
    return load_model(JobFiles(folder / "in.onnx"), Limits())


@pytest.mark.parametrize("optimized", [False, True])
@pytest.mark.parametrize(("name", "opset"), [*((name, 17) for name in MODELS), ("plain", 11)])
def test_small_squares_vanish_and_large_ones_overflow(name, opset, optimized, tmp_path):
    proto = parse(MODELS[name], opset)
    model = loaded(proto, tmp_path)
    assert computes_in_float16(model)
    round_to_float16(model)
    feed = {"x": np.array([1e-4, 3, 300], "float32" if name == "between casts" else "float16")}
    (actual,) = judge.session(onnx.load(save_model(model, tmp_path)[0]), optimized=optimized).run(None, feed)
    assert actual[:2].tolist() == [0, 3]
    assert not np.isfinite(actual[2])


def test_weights_that_are_only_stored_as_float16_do_not_count(tmp_path):
    text = "g (float[1] x) => (float[1] y) <float16[1] w = {15360}> { c = Cast<to=1>(w)  y = Mul(x, c) }"
    assert not computes_in_float16(loaded(parse(text), tmp_path))
