import pytest

from tests.support.sketch import is_kept, ops_after

X = "float[N,5] x, float[N,5] w"


@pytest.mark.parametrize(
    ("inputs", "body", "opset", "ops"),
    [
        (X, "s = SequenceConstruct(x, w); a = SequenceAt(s, -1); y = Sin(a); z = SequenceLength(s)", 18, "Sin"),
        (
            X,
            "e = SequenceEmpty(); s = SequenceInsert(e, x); t = SequenceInsert(s, w, -1);"
            "y = ConcatFromSequence<axis=1>(t)",
            18,
            "Concat",
        ),
        (X, "s = SplitToSequence<axis=1>(x, 2); y = SequenceAt(s, -1); z = SequenceAt(s, 0)", 18, "Split"),
        (X, "s = SplitToSequence<keepdims=0>(x); y = SequenceAt(s, -1)", 18, "Gather"),
    ],
)
def test_fires(inputs, body, opset, ops):
    assert ops_after(inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("inputs", "body", "opset"),
    [
        (f"{X}, int64 i", "s = SequenceConstruct(x, w); y = SequenceAt(s, i)", 18),
        (X, "s = SequenceConstruct(x, w); y = ConcatFromSequence<axis=1, new_axis=1>(s)", 18),
        (X, "s = SplitToSequence(x, 2); y = SequenceAt(s, -1)", 18),
    ],
)
def test_keeps(inputs, body, opset):
    assert is_kept(inputs, body, opset)
