"""Lowers the cases of ONNX's node test suite with their op forbidden, and compares with the expected outputs."""

import ml_dtypes
import numpy as np
import onnx
import onnx.reference

from graphmill.engine.ir.dtypes import FLOATS
from graphmill.engine.rewrite.registry import all_rules
from tests.support import judge
from tests.support.node_suite import node_cases
from tests.support.rewriting import parse, run_spec

NPU = {
    "name": "npu",
    "opset": 13,
    "ir_version": 8,
    "ops": [
        *("Conv", "ConvTranspose", "MatMul", "Gemm", "Add", "Sub", "Mul", "Div", "Relu", "Clip", "LeakyRelu", "Tanh"),
        *("Sigmoid", "Exp", "Sqrt", "Softmax", "ReduceMean", "MaxPool", "AveragePool", "GlobalAveragePool", "Concat"),
        *("Slice", "Split", "Pad", "Reshape", "Transpose", "Gather", "Cast", "Resize"),
    ],
    "dtypes": ["float32", "int32"],
    "max_rank": 4,
    "static_shapes": True,
    "approximate": True,
}
"""A made-up but typical accelerator."""
RIGHT, REFUSED, WRONG = "lowered and right", "refused", "wrong"


def cases_with_lowering():
    """Returns the cases that are one node of an op that has a lowering, with tensors as inputs and outputs."""
    ops = {op for rule in all_rules() if rule.is_lowering for op in rule.ops}
    return [
        case
        for case in node_cases()
        if len(case.model.graph.node) == 1
        and case.model.graph.node[0].op_type in ops
        and all(value.type.HasField("tensor_type") for value in case.model.graph.input)
    ]


def _array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else np.asarray(data)


def _with_constant_operands(case):
    """Returns the model and its feed. Later inputs of int64, such as axes, are constants, as in real models."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    feed = {value.name: _array(data) for value, data in zip(model.graph.input, case.data_sets[0][0], strict=True)}
    is_running_sum = model.graph.node[0].op_type == "CumSum"
    for value in list(model.graph.input)[1:]:
        if is_running_sum or feed[value.name].dtype == "int64" != feed[model.graph.input[0].name].dtype:
            model.graph.initializer.append(onnx.numpy_helper.from_array(feed.pop(value.name), value.name))
            model.graph.input.remove(value)
    return model, feed


def _outputs(model, feed):
    """Runs a model in ONNX Runtime, or in ONNX's reference evaluator if that lacks a kernel or the opset."""
    try:
        return judge.session(model).run(None, feed)
    except Exception:
        with np.errstate(all="ignore"):
            return onnx.reference.ReferenceEvaluator(model).run(None, feed)


def lower_case(case, target=None):
    """Returns how a case ends. By default the target takes everything but the case's op."""
    model, feed = _with_constant_operands(case)
    target = target or {"exclude_ops": [model.graph.node[0].op_type], "approximate": True}
    result = run_spec(model, {"verify": False, "target": target})
    if result.report.optimize.failed_rules:
        return f"{WRONG}: {result.report.optimize.failed_rules}"
    if not result.report.target.fits:
        return REFUSED
    onnx.checker.check_model(result.model, full_check=True)
    bound = sum(row.bound or 0 for row in result.report.target.approximations)
    for expected, actual in zip(map(_array, case.data_sets[0][1]), _outputs(result.model, feed), strict=True):
        if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
            return f"{WRONG}: {actual.dtype}{list(actual.shape)} instead of {expected.dtype}{list(expected.shape)}"
        if not _agree(expected, actual, case, bound):
            return f"{WRONG}: other values"
    return RIGHT


def _agree(expected, actual, case, bound):
    """Compares within the case's own tolerance, or within two units of rounding for a 16-bit float."""
    if expected.dtype.name.startswith("float8"):
        return np.array_equal(expected.astype(float), actual.astype(float), equal_nan=True)
    if expected.dtype.name not in FLOATS:
        return np.array_equal(expected, actual)
    rtol = max(case.rtol, 2 * float(ml_dtypes.finfo(expected.dtype).eps))
    return np.allclose(actual.astype(float), expected.astype(float), rtol, case.atol + bound, equal_nan=True)


def _model(text, opset):
    return parse(text, opset, ir_version=10) if isinstance(text, str) else text


def lowered(text, target, opset=18, feeds=None, rule=None, atol=1e-6):
    """Lowers a model without our own verification, and fails unless it fits and agrees in every element.

    With `rule`, that lowering must be used: the others that start from the same ops are skipped.
    """
    model = _model(text, opset)
    lowerings = {found.name: set(found.ops) for found in all_rules() if found.is_lowering}
    forbidden = lowerings.get(rule, set()) & set(target.get("exclude_ops", ()))
    rivals = [name for name, ops in lowerings.items() if name != rule and ops & forbidden]
    result = run_spec(model, {"verify": False, "target": target, "optimize": {"skip": rivals}})
    assert result.report.optimize.failed_rules == {}
    assert result.report.optimize.looping_rules == []
    assert result.report.target.fits, result.report.target.unsupported
    assert rule is None or rule in result.rules, result.rules
    onnx.checker.check_model(result.model, full_check=True)
    bound = sum(row.bound or 0 for row in result.report.target.approximations)
    original, candidate = judge.session(model), judge.session(result.model)
    for feed in feeds or judge.generated_feeds(model):
        for expected, actual in zip(original.run(None, feed), candidate.run(None, feed), strict=True):
            if expected.dtype.kind == "f":
                assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
                np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=atol + bound)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)
    return result


def refused(text, target, opset=18):
    """Fails unless the model is left not to fit, with no rule at fault. Returns the report's rows."""
    report = run_spec(_model(text, opset), {"verify": False, "target": target}).report
    assert report.optimize.failed_rules == {}
    assert not report.target.fits
    return report.target.unsupported


def without(*ops, **conditions):
    return {"exclude_ops": list(ops), "approximate": True, **conditions}


ACCELERATOR = {key: content for key, content in NPU.items() if key not in ("opset", "ir_version")}
"""The same at any opset, so that a test sees the lowerings alone."""
EXACT_ACCELERATOR = ACCELERATOR | {"approximate": False}
