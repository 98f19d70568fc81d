import numpy as np
import pytest

from graphmill.engine.formats import load_model
from graphmill.engine.job import JobFiles, Limits
from graphmill.engine.shapes.inference import infer_model
from graphmill.engine.shapes.preconditions import must_fail
from tests.support import judge
from tests.support.rewriting import parse


@pytest.mark.parametrize(
    ("call", "runs", "fails"),
    [
        ("RNN<hidden_size=1>(a, b, b)", ([2, 1, 1], [1, 1, 1]), ([2, 1, 1, 1], [1, 1, 1])),
        ("RNN<hidden_size=1>(a, b, b)", ([2, 1, 1], [1, 1, 1]), ([2, 1, 3], [1, 1, 1])),
        ("Gemm<transB=1>(a, b)", ([2, 3], [4, 3]), ([2, 3], [3, 4])),
        ("Conv(a, b)", ([1, 1, 3], [1, 1, 1]), ([1, 1, 3, 3], [1, 1, 1])),
        ("Concat<axis=-1>(a, b)", ([2, 3], [2, 4]), ([2, 3], [4, 3])),
        ("Concat<axis=0>(a, b)", ([2], [3]), ([2], [3, 1])),
        ("Softmax<axis=2>(a)", ([2, 1, 2], [1]), ([2, 2], [1])),
        ("Transpose<perm=[1,0]>(a)", ([2, 3], [1]), ([2, 3, 4], [1])),
        ("MaxPool<kernel_shape=[1,1]>(a)", ([1, 1, 2, 2], [1]), ([1, 1, 2], [1])),
        ("SpaceToDepth<blocksize=1>(a)", ([1, 1, 2, 2], [1]), ([1, 1, 2], [1])),
    ],
)
def test_a_node_is_proved_to_fail_where_the_runtime_refuses_it(call, runs, fails, tmp_path):
    session = judge.session(parse(f"g (float[] a, float[] b) => (float[] y) {{ y = {call} }}"))
    for a, b in (runs, fails):
        path = tmp_path / "model.onnx"
        path.write_bytes(parse(f"g (float{a} a, float{b} b) => (float[] y) {{ y = {call} }}").SerializeToString())
        infer_model(model := load_model(JobFiles(path), Limits(), "onnx"))
        try:
            session.run(None, {"a": np.ones(a, "f"), "b": np.ones(b, "f")})
            refused = False
        except Exception:
            refused = True
        assert must_fail(model.graph.nodes[0]) == refused == ((a, b) == fails)
