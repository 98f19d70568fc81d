import pytest

from tests.support.sketch import is_declined, ops_after_firing

X, PAD = "float[N,2,5,5] x", "p = Pad(x, [0,0,1,0,0,0,1,1])"


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset", "ops"),
    [
        ("fold_pad_into_window", X, f"{PAD}; y = Conv<pads=[1,0,0,1]>(p, W[3,2,3,3])", 18, "Conv"),
        (
            "fold_pad_into_window",
            X,
            'p = Pad(x, [1,2], 0.0, [-1]); y = Conv<auto_pad="VALID">(p, W[3,2,3,3])',
            18,
            "Conv",
        ),
        ("fold_pad_into_window", X, f"{PAD}; y = AveragePool<kernel_shape=[2,2]>(p)", 18, "AveragePool"),
        (
            "fold_pad_into_window",
            X,
            "r = Relu(x); p = Pad(r, [0,0,1,0,0,0,1,1]); y = MaxPool<kernel_shape=[2,2]>(p)",
            18,
            "Relu MaxPool",
        ),
        (
            "fold_pad_into_window",
            X,
            "p = Pad(x, [0,0,1,0,0,0,1,1], -inf); y = MaxPool<kernel_shape=[2,2]>(p)",
            18,
            "MaxPool",
        ),
        ("merge_pads", X, f"{PAD}; y = Pad(p, [0,1,1,0,0,0,0,2])", 18, "Pad"),
        (
            "merge_pads",
            X,
            "p = Pad<pads=[0,0,1,0,0,0,1,1], value=2.0>(x); y = Pad<pads=[0,0,1,0,0,0,0,0], value=2.0>(p)",
            9,
            "Pad",
        ),
    ],
)
def test_fires(rules, inputs, body, opset, ops):
    assert ops_after_firing(rules, inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset"),
    [
        ("fold_pad_into_window", X, "p = Pad(x, [0,1,0,0,0,0,0,0]); y = Conv(p, W[3,3,3,3])", 18),
        ("fold_pad_into_window", X, f'{PAD}; y = Conv<auto_pad="SAME_UPPER">(p, W[3,2,3,3])', 18),
        ("fold_pad_into_window", X, f"{PAD}; y = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(p)", 18),
        ("fold_pad_into_window", X, f"{PAD}; y = AveragePool<kernel_shape=[1,1]>(p)", 18),
        (
            "fold_pad_into_window",
            X,
            "r = Relu(x); p = Pad(r, [0,0,1,0,0,0,1,1]); y, z = MaxPool<kernel_shape=[2,2]>(p)",
            18,
        ),
        ("merge_pads", X, f"{PAD}; y = Pad(p, [0,1,1,0,0,0,0,2], 1.0)", 18),
        ("merge_pads", X, "p = Pad(x, [0,0,-1,0,0,0,0,0]); y = Pad(p, [0,0,1,0,0,0,0,0])", 18),
    ],
)
def test_declines(rules, inputs, body, opset):
    assert is_declined(rules, inputs, body, opset)
