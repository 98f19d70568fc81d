import pytest

from tests.support.sketch import is_declined, ops_after_firing

X, END = "float[N,6,8] x", 2**63 - 1


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset", "ops"),
    [
        ("merge_slices", X, "a = Slice(x, [1], [5], [1]); y = Slice(a, [-2], [-9], [-1], [-2])", 18, "Slice"),
        ("merge_slices", X, "a = Slice(x, [-1], [-99], [2], [-2]); y = Slice(a, [1], [9], [2])", 18, "Slice"),
        ("merge_slices", X, f"a = Slice(x, [1], [{END}], [0]); y = Slice(a, [0], [-1], [0])", 18, "Slice"),
        (
            "merge_slices",
            X,
            "a = Slice<starts=[1], ends=[4], axes=[0]>(x); y = Slice<starts=[1], ends=[9], axes=[0]>(a)",
            9,
            "Slice",
        ),
        ("merge_slices_into_split", X, f"y = Slice(x, [2], [{END}], [-1]); z = Slice(x, [0], [2], [2])", 18, "Split"),
        ("merge_slices_into_split", X, "y = Gather<axis=1>(x, [0,1]); z = Slice(x, [2], [6], [1])", 11, "Split"),
        (
            "merge_slices_into_split",
            "float[3,2,4] x",
            "a = Gather<axis=1>(x, 0); b = Gather<axis=1>(x, -1); y = Reshape(a, [12]); z = Reshape(b, [6,2])",
            18,
            "Split Reshape Reshape",
        ),
        ("fuse_slice_squeeze", X, "a = Slice(x, [2], [3], [1]); y = Squeeze(a, [1])", 18, "Gather"),
    ],
)
def test_fires(rules, inputs, body, opset, ops):
    assert ops_after_firing(rules, inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset"),
    [
        ("merge_slices", X, "a = Slice(x, [0], [3], [0]); y = Slice(a, [0], [-1], [0])", 18),
        ("merge_slices", X, "a = Slice(x, [-3], [9], [0]); y = Slice(a, [1], [2], [0])", 18),
        ("merge_slices_into_split", X, "y = Slice(x, [0], [3], [2]); z = Slice(x, [2], [8], [2])", 18),
        ("merge_slices_into_split", X, "y = Slice(x, [0], [3], [2]); z = Slice(x, [3], [7], [2])", 18),
        ("merge_slices_into_split", X, "y = Slice(x, [0], [3], [2]); z = Slice(x, [3], [8], [2], [2])", 18),
        ("merge_slices_into_split", "float[N,2] x", "y = Gather<axis=1>(x, 0); z = Gather<axis=1>(x, 1)", 18),
        ("fuse_slice_squeeze", X, "a = Slice(x, [2], [3], [2]); y = Squeeze(a, [2])", 18),
    ],
)
def test_keeps(rules, inputs, body, opset):
    assert is_declined(rules, inputs, body, opset)


def test_slices_that_all_become_gathers_are_not_split():
    body = "; ".join(f"a{n} = Slice(x, [{n}], [{n + 1}], [1]); y{n} = Squeeze(a{n}, [1])" for n in range(3))
    assert ops_after_firing("fuse_slice_squeeze", "float[N,3,8] x", body, 18) == "Gather Gather Gather"
