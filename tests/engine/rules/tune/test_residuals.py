import pytest

from tests.support.runtime_optimizer import optimized_by_runtime
from tests.support.sketch import sketch
from tests.support.tuning import ORT, tuned

PAIR = "float[2,3,4] x, float[2,3,4] r"
NORM = "y = LayerNormalization(a, W[4], W[4])"


def runtime_ops(model):
    return [node.op_type for node in optimized_by_runtime(model.SerializeToString())[1].graph.node]


def test_the_runtime_no_longer_fuses_the_residual():
    original = sketch(PAIR, f"a = Add(x, r); {NORM}")
    assert runtime_ops(tuned(original).model) == ["Sum", "LayerNormalization"]


@pytest.mark.parametrize(
    ("inputs", "body", "spec"),
    [
        (PAIR, f"a = Add(x, r); {NORM}", {}),
        (PAIR, f"a = Add(x, r); {NORM}", {"target": {"name": "device"}}),
        (PAIR, "a = Add(x, r); y = Relu(a)", ORT),
        (PAIR, f"a = Add(x, W[4]); {NORM}", ORT),
        ("float[3,4] x, float[3,4] r", f"a = Add(x, r); {NORM}", ORT),
        ("float[2,3,4] x, int64[2,3] ids", f"r = Gather(W[9,4], ids); a = Add(x, r); {NORM}", ORT),
        (PAIR, f"q = QuantizeLinear(r, 0.1); d = DequantizeLinear(q, 0.1); a = Add(x, d); {NORM}", ORT),
    ],
)
def test_other_sums_stay(inputs, body, spec):
    assert "Add" in tuned(sketch(inputs, body), spec).ops
