import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from graphmill.engine.formats.onnx.files import to_bytes
from graphmill.engine.formats.onnx.reader import read_model
from graphmill.engine.rewrite.spill import Spill
from graphmill.engine.runtime.backends.onnxruntime import open_session
from graphmill.engine.runtime.protocol import UNOPTIMIZED
from graphmill.engine.spec import JobSpec
from graphmill.engine.stages.optimize import optimize
from tests.support import judge
from tests.support.node_suite import node_cases
from tests.support.rewriting import declines, fires, optimized, parse

FILLS = """g (float[300,300] x) => (float[300,300] y) <int64[2] s = {300, 300}> {
  a = ConstantOfShape<value=float[1] {2}>(s)  b = ConstantOfShape<value=float[1] {3}>(s)
  p = PRelu(x, a)  q = Sin(p)  y = PRelu(q, b) }"""


def test_a_chain_folds_in_numpy_and_in_the_runtime():
    result = fires(
        "fold_constants",
        "g (float[2] x) => (float[2] y) <float[2] k = {1, 4}> { a = Sqrt(k) b = Erf(a) y = Pow(x, b) }",
    )
    assert result.ops == ["Pow"]
    np.testing.assert_allclose(result.constant("b"), [0.8427008, 0.9953223], rtol=1e-6)


@pytest.mark.parametrize(("budget", "left"), [(0, 2), (400_000, 1), (800_000, 0)])
def test_the_size_budget_covers_all_folds_together(budget, left):
    result = optimized(FILLS, options={"size_budget": budget})
    assert (result.ops.count("ConstantOfShape"), result.rules.get("fold_constants", 0)) == (left, 2 - left)
    assert result.model.ByteSize() <= parse(FILLS).ByteSize() + budget + 100


def test_a_weight_that_is_replaced_costs_no_budget():
    model = parse("g (float[100] x) => (float[100,100] y) { t = Neg(w)  y = Max(x, t) }")
    model.graph.initializer.append(numpy_helper.from_array(np.ones((100, 100), "float32"), "w"))
    assert fires("fold_constants", model, options={"size_budget": 0}).ops == ["Max"]


def test_an_integer_weight_is_not_cast_up():
    model = parse("g (float[100] x) => (float[100] y) { f = Cast<to=1>(w)  y = Mul(x, f) }")
    model.graph.initializer.append(numpy_helper.from_array(np.arange(100, dtype="int8"), "w"))
    assert declines("fold_constants", model).constant("w").dtype == "int8"


def test_the_indices_of_a_small_mask_fold():
    text = "g (int64[2,3] x) => (int64[2,3] y) <bool[2,2] m = {1, 0, 1, 1}> { i = NonZero(m)  y = Add(x, i) }"
    assert fires("fold_constants", text).constant("i").tolist() == [[0, 1, 1], [0, 0, 1]]


def test_arrays_past_the_memory_allowance_move_to_a_file(tmp_path):
    spill, array = Spill(tmp_path), np.arange(3 * 2**18, dtype="float32").reshape(2, -1).T
    tensors = [spill.keep(array) for _ in range(3)]
    assert [path.stat().st_size for path in tmp_path.iterdir()] == [2 * array.nbytes]
    assert all(np.array_equal(tensor.numpy(), array) for tensor in tensors)


def with_constant_inputs(case):
    model = onnx.load_from_string(case.model.SerializeToString())
    for info, given in zip(model.graph.input, case.data_sets[0][0], strict=True):
        if not isinstance(given, np.ndarray | np.generic | onnx.TensorProto):
            return None
        tensor = model.graph.initializer.add()
        tensor.CopyFrom(given if isinstance(given, onnx.TensorProto) else numpy_helper.from_array(np.asarray(given)))
        tensor.name = info.name
    model.graph.ClearField("input")
    model.ir_version = max(model.ir_version, 4)
    return model


@pytest.mark.slow
def test_the_node_suite_folds_to_what_the_runtime_computes():
    ran, whole, wrong = 0, 0, []
    for case in node_cases():
        model = with_constant_inputs(case)
        try:
            expected = open_session(model.SerializeToString(), UNOPTIMIZED).run(None, {})
        except Exception:
            continue
        result = optimize(read_model(model), JobSpec())
        ran, whole = ran + 1, whole + (len(result.model.graph) == 0)
        actual = open_session(to_bytes(result.model), UNOPTIMIZED).run(None, {})
        random = "bernoulli" in case.name or "training_dropout" in case.name
        if result.log.failed or result.log.looping:
            wrong.append((case.name, result.log.failed, result.log.looping))
        elif why := judge.differs(expected, actual, None if random else 1e-5):
            wrong.append((case.name, why))
    assert wrong == []
    assert ran > 1000
    assert whole >= 0.9 * ran
