"""For a target without float32, a lowering stays within the range of float16, or says what it assumes."""

import numpy as np
import onnx.reference
import pytest

from tests.support import judge
from tests.support.rewriting import parse, run_spec

ONES = "one = Constant<value=float16[8]{15360,15360,15360,15360,15360,15360,15360,15360}>()"
BODIES = {
    "LayerNormalization": f"{ONES}  y = LayerNormalization<epsilon=1e-12>(x, one)",
    "InstanceNormalization": f"{ONES}  y = InstanceNormalization<epsilon=1e-12>(x, one, one)",
    "MeanVarianceNormalization": "y = MeanVarianceNormalization<axes=[2]>(x)",
    "LpNormalization": "y = LpNormalization<p=1>(x)",
    "ReduceL2": "y = ReduceL2<axes=[2]>(x)",
    "ReduceLogSum": "a = Abs(x)  y = ReduceLogSum<axes=[2]>(a)",
    "ReduceMean": "a = Abs(x)  y = ReduceMean<axes=[2]>(a)",
    "Mean": "a = Abs(x)  y = Mean(a, a, a, a)",
}


def lowered(op, **target):
    text = f"g (float16[2,8,8] x) => (float16[2,8,?] y) {{ {BODIES[op]} }}"
    target = {"dtypes": ["float16", "int64"], **target, "exclude_ops": [op, *target.get("exclude_ops", ())]}
    return text, run_spec(parse(text, 17), {"verify": False, "target": target})


@pytest.mark.parametrize("size", [1e-3, 1, 18000])
@pytest.mark.parametrize("op", BODIES)
def test_the_result_is_right_in_real_float16(op, size):
    text, result = lowered(op)
    assert (result.report.target.fits, result.report.target.approximations) == (True, [])
    x = (np.random.default_rng(0).uniform(-size, size, (2, 8, 8))).astype("float16")
    twin = parse(text.replace("float16", "float").replace("15360", "1"), 17)
    (expected,) = judge.session(twin).run(None, {"x": x.astype("float32")})
    (actual,) = onnx.reference.ReferenceEvaluator(result.model).run(None, {"x": x})
    np.testing.assert_allclose(actual, expected, atol=4e-3 * np.abs(expected).max())


def test_without_the_ops_that_scale_it_takes_an_approximation():
    lacking = ["ReduceMax", "GlobalMaxPool"]
    assert not lowered("LayerNormalization", exclude_ops=lacking)[1].report.target.fits
    (found,) = lowered("LayerNormalization", exclude_ops=lacking, approximate=True)[1].report.target.approximations
    assert "fit into float16" in found.description
