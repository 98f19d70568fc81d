"""Checks the kernels and runtime dtypes of the standard ops against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from graphmill.engine.ops import op_info, runs_in
from graphmill.engine.ops.table import OP_TABLE

A = np.array([[0.0, -0.0, 1.5], [-2.5, np.inf, 1e-3]], "float32")
B = np.array([3.0, -0.0, 1.5], "float32")
CASES = {
    **{op: ({}, A) for op in ("Ceil", "Floor", "Neg", "Reciprocal", "Sqrt", "Tanh", "Transpose")},
    **{op: ({}, A, B) for op in ("Add", "Div", "Equal", "Greater", "Less", "Mul", "Sub")},
    **{op: ({}, A > 0, B > 0) for op in ("And", "Or")},
    "Concat": ({"axis": -1}, A, A),
    "ConstantOfShape": ({}, np.array([2, 0, 1])),
    "Exp": ({}, B),
    "Expand": ({}, A, np.array([2, 1, 1])),
    "Gather": ({"axis": 1}, A, np.array([[-1, 0]])),
    "Not": ({}, A > 0),
    "Where": ({}, A > 0, A, B),
}


def in_runtime(op, attrs, *arrays):
    feeds = {f"x{port}": array for port, array in enumerate(arrays)}
    inputs = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), None) for n, a in feeds.items()
    ]
    node = helper.make_node(op, list(feeds), ["y"], **attrs)
    graph = helper.make_graph([node], "g", inputs, [helper.make_empty_tensor_value_info("y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]


@pytest.mark.parametrize("op", [op for op, info in OP_TABLE[""].items() if info.kernel])
def test_a_kernel_gives_the_same_result_as_the_runtime(op):
    with np.errstate(all="ignore"):
        result = op_info(op).kernel(*CASES[op])
    expected = in_runtime(op, *CASES[op])
    assert (result.dtype, result.shape, repr(result.tolist())) == (
        expected.dtype,
        expected.shape,
        repr(expected.tolist()),
    )


@pytest.mark.parametrize("op", ["Exp", "Tanh"])
@pytest.mark.parametrize("shape", [(), (3, 1), (50_000,)])
def test_an_approximation_has_the_runtimes_bits(op, shape):
    random = np.random.default_rng(0)
    for scale in (1e-40, 1e-3, 1, 8, 80):
        x = np.asarray(random.uniform(-scale, scale, shape), "float32")
        np.testing.assert_array_equal(op_info(op).kernel({}, x), in_runtime(op, {}, x), strict=True)


@pytest.mark.parametrize(
    ("op", "x"),
    [("Exp", np.float32([1, -95])), ("Exp", A), ("Tanh", np.float32([np.nan])), ("Tanh", np.float16([1]))],
)
def test_what_an_approximation_does_not_cover_is_left_to_the_runtime(op, x):
    assert op_info(op).kernel({}, x) is None


def test_integer_division_is_left_to_the_runtime():
    assert op_info("Div").kernel({}, np.array(-7), np.array(2)) is None


@pytest.mark.parametrize("op", [op for op, info in OP_TABLE[""].items() if info.runtime_dtypes])
def test_the_runtime_runs_an_op_in_each_recorded_dtype(op):
    assert not runs_in(op, "int32")
    for dtype in sorted(op_info(op).runtime_dtypes):
        assert runs_in(op, dtype)
        assert in_runtime(op, {}, *[np.eye(2, dtype=dtype)] * (2 if op == "Gemm" else 1)).dtype == dtype
