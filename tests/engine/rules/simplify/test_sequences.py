import pytest

from tests.support.sketch import is_declined, ops_after_firing

X = "float[N,5] x, float[N,5] w"


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset", "ops"),
    [
        (
            "resolve_sequence",
            X,
            "s = SequenceConstruct(x, w); a = SequenceAt(s, -1); y = Sin(a); z = SequenceLength(s)",
            18,
            "Sin",
        ),
        (
            "resolve_sequence",
            X,
            "e = SequenceEmpty(); s = SequenceInsert(e, x); t = SequenceInsert(s, w, -1);"
            "y = ConcatFromSequence<axis=1>(t)",
            18,
            "Concat",
        ),
        (
            "resolve_split_to_sequence resolve_sequence",
            X,
            "s = SplitToSequence<axis=1>(x, 2); y = SequenceAt(s, -1); z = SequenceAt(s, 0)",
            18,
            "Split",
        ),
        ("resolve_unbind", X, "s = SplitToSequence<keepdims=0>(x); y = SequenceAt(s, -1)", 18, "Gather"),
    ],
)
def test_fires(rules, inputs, body, opset, ops):
    assert ops_after_firing(rules, inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset"),
    [
        ("resolve_sequence", f"{X}, int64 i", "s = SequenceConstruct(x, w); y = SequenceAt(s, i)", 18),
        ("resolve_sequence", X, "s = SequenceConstruct(x, w); y = ConcatFromSequence<axis=1, new_axis=1>(s)", 18),
        ("resolve_split_to_sequence resolve_unbind", X, "s = SplitToSequence(x, 2); y = SequenceAt(s, -1)", 18),
    ],
)
def test_keeps(rules, inputs, body, opset):
    assert is_declined(rules, inputs, body, opset)
