import numpy as np
import onnxruntime
import pytest

from graphmill.engine.errors import InvalidSpecError, VerificationError
from graphmill.engine.rewrite.interface.rebatch import axes
from tests.support.verifying import verified, with_weights

INDEPENDENT = {
    "flatten before a classifier": (
        """g (float[1,3,2] x) => (float[1,4] y) <int64[2] s = {1, 6}> { f = Reshape(x, s) y = Gemm(f, w, c) }""",
        {"w": (6, 4), "c": (1, 4)},
    ),
    "a class token": (
        "g (float[1,3,4] x) => (float[1,4,4] y) { y = Concat<axis = 1>(token, x) }",
        {"token": (1, 1, 4)},
    ),
    "merged with heads, behind the length": (
        """g (float[1,5,6] x) => (float[1,5,6] y) <int64[3] heads = {5, 2, 3}, int64[3] back = {5, 1, 6}> {
            t = Transpose<perm = [1, 0, 2]>(x) h = Reshape(t, heads) q = Transpose<perm = [1, 0, 2]>(h)
            k = Transpose<perm = [1, 2, 0]>(h) s = MatMul(q, k) b = Add(s, bias) p = Softmax(b) a = MatMul(p, q)
            u = Transpose<perm = [1, 0, 2]>(a) r = Reshape(u, back) y = Transpose<perm = [1, 0, 2]>(r) }""",
        {"bias": (2, 5, 5)},
    ),
    "merged with windows": (
        """g (float[1,8,3] x) => (float[1,8,3] y) <int64[3] windows = {4, 2, 3}, int64[3] back = {1, 8, 3}> {
            w = Reshape(x, windows) m = Add(w, mask) p = Softmax<axis = 1>(m) y = Reshape(p, back) }""",
        {"mask": (4, 2, 1)},
    ),
    "a constant for an axis with the batch inside": (
        """g (float[1,4,3] x) => (float[1,4,3] y) <int64[2] flat = {4, 3}, int64[3] back = {4, 1, 3}> {
            t = Transpose<perm = [1, 0, 2]>(x) f = Reshape(t, flat) g = Gemm(f, w, c) r = Reshape(g, back)
            y = Transpose<perm = [1, 0, 2]>(r) }""",
        {"w": (3, 3), "c": (4, 3)},
    ),
    "a transpose that was folded into a reshape": (
        """g (float[1,4,3] x) => (float[1,1,2] y) <int64[3] s = {4, 1, 3}> {
            t = Reshape(x, s) all, h = LSTM<hidden_size = 2>(t, w, r, , , h0) y = Tanh(h) }""",
        {"w": (1, 8, 3), "r": (1, 8, 2), "h0": (1, 1, 2)},
    ),
    "a dynamic length, with sizes from Shape": (
        """g (float[1,n,6] x) => (float[1,n,2,3] y) <int64[2] heads = {2, 3}> {
            lead = Shape<end = 2>(x) s = Concat<axis = 0>(lead, heads) r = Reshape(x, s) y = Softmax(r) }""",
        {},
    ),
    "squeeze without axes": (
        """g (float[1,3,1] x) => (float[1,3] y) <int64[1] zero = {0}> {
            s = Squeeze(x) m = Mul(s, w) y = Unsqueeze(m, zero) }""",
        {"w": (3,)},
    ),
    "sizes of Resize, Slice and Expand": (
        """g (float[1,1,2,2] x) => (float[1,3,3,4] y)
            <int64[4] sizes = {1, 1, 4, 4}, int64[4] from = {0, 0, 1, 0}, int64[4] wide = {1, 3, 3, 4}> {
            r = Resize(x, , , sizes) s = Slice(r, from, sizes) y = Expand(s, wide) }""",
        {},
    ),
    "einsum, and an input that all rows share": (
        """g (float[1,2,3] x, float[3,4] w) => (float[1,2,4] y) { y = Einsum<equation = "...j,jk->...k">(x, w) }""",
        {},
    ),
    "as_strided": (
        """g (float[2,3] x) => (float[2,2] y) <int64[1] flat = {-1}, int64[2,2] picks = {2, 0, 5, 3}> {
            f = Reshape(x, flat) y = Gather(f, picks) }""",
        {},
    ),
    "an old batch of two": (
        """g (float[2,2,2] x) => (float[2,6] y)
            <float[2,1,2] token = {1, 2, 1, 2}, int64[2] s = {2, 6}, int64[2] rows = {2, 1}> {
            c = Concat<axis = 1>(token, x) r = Reshape(c, s) e = Expand(w, rows) n = Neg(e) y = Add(r, n) }""",
        {"w": (1, 6)},
    ),
}


def run(model, feed):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]


@pytest.mark.parametrize("batch", ["batch", 6])
@pytest.mark.parametrize("case", INDEPENDENT)
def test_each_row_of_the_new_batch_is_what_the_original_gives(case, batch):
    text, weights = INDEPENDENT[case]
    original = with_weights(text, **weights)
    result = verified(original, spec={"rebatch": batch})
    first = result.model.graph.input[0].type.tensor_type.shape.dim[0]
    assert (result.report.verification.status, first.dim_param or first.dim_value) == ("passed", batch)

    rng = np.random.default_rng(0)
    shapes = {v.name: [dim.dim_value or 7 for dim in v.type.tensor_type.shape.dim] for v in original.graph.input}
    size, shapes["x"][0] = shapes["x"][0], 6
    feed = {name: rng.normal(size=shape).astype("float32") for name, shape in shapes.items()}
    rows = [run(original, feed | {"x": part}) for part in np.split(feed["x"], 6 // size)]
    expected = np.concatenate(rows, 1 if "LSTM" in text else 0)
    np.testing.assert_allclose(run(result.model, feed), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Softmax<axis = 0>(x)", "combines or picks rows"),
        ("y = ReduceMean(x)", "combines or picks rows"),
        ("y = Gather(x, zero)", "combines or picks rows"),
        ("y = Concat<axis = 0>(x, x)", "combines or picks rows"),
        ("t = Transpose(x) [culprit] y = MatMul(x, t)", "combines or picks rows"),
        ("q, y, z = DynamicQuantizeLinear(x)", "not known to keep the rows"),
    ],
)
def test_rows_that_depend_on_each_other_are_refused_by_node(nodes, cause):
    named = nodes if "[culprit]" in nodes else f"[culprit] {nodes}"
    with pytest.raises(InvalidSpecError, match=f"rebatch: node 'culprit' .* {cause}"):
        verified(f"g (float[1,4] x) => (float[] y) <int64[1] zero = {{0}}> {{ {named} }}", spec={"rebatch": "batch"})


def test_a_constant_that_differs_by_row_is_refused():
    model = with_weights("g (float[2,3] x) => (float[2,3] y) { [add] y = Add(x, w) }", w=(2, 3))
    with pytest.raises(InvalidSpecError, match=r"node 'add' .* not known to be the same for every row"):
        verified(model, spec={"rebatch": 4})


def test_verification_does_not_trust_the_rebatching(monkeypatch):
    monkeypatch.setitem(axes.MAPPINGS, "Softmax", axes.MAPPINGS["Relu"])
    with pytest.raises(VerificationError, match="with its new interface"):
        verified("g (float[1,4] x) => (float[1,4] y) { y = Softmax<axis = 0>(x) }", spec={"rebatch": "batch"})


def test_a_batch_that_was_never_tried_is_not_called_verified():
    spec, samples = {"rebatch": "batch", "verify": {"generate": False}}, {"x": np.ones((1, 4))}
    result = verified("g (float[1,4] x) => (float[1,4] y) { y = Sin(x) }", spec=spec, samples=samples)
    assert result.report.verification.status == "inconclusive"
