import pytest

from tests.support.sketch import is_declined, ops_after_firing

IDS = "int64[N,3] x"
ONE_HOT = "i = Mul(x, [-3,2,7]); u = Unsqueeze(i, [2]); e = Equal(u, {}); c = Cast<to=1>(e); y = MatMul(c, W[3,4])"


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset", "ops"),
    [
        ("fuse_one_hot_matmul", IDS, ONE_HOT.format("[0,1,2]"), 18, "Mul Clip Gather"),
        (
            "fold_into_table",
            IDS,
            "g = Gather(W[2,4], x); a = Add(g, W[1,1,4]); t = Tanh(a); y = Mul(a, t)",
            18,
            "Gather",
        ),
    ],
)
def test_fires(rules, inputs, body, opset, ops):
    assert ops_after_firing(rules, inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset"),
    [
        ("fuse_one_hot_matmul", IDS, ONE_HOT.format("[0,2,1]"), 18),
        ("fold_into_table", IDS, "g = Gather(W[2,3], x); y = Add(g, W[3,1])", 18),
        ("fold_into_table", IDS, "g = Gather<axis=1>(W[4,2], x); y = Tanh(g)", 18),
        ("fold_into_table", IDS, "z = Gather(W[2,4], x); y = Tanh(z)", 18),
    ],
)
def test_declines(rules, inputs, body, opset):
    assert is_declined(rules, inputs, body, opset)
