import numpy as np
import pytest
from onnx import defs

from graphmill.engine.ir import Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ir.tensor import ArrayTensor
from graphmill.engine.ops import arrange_operands
from graphmill.engine.ops.table import OP_TABLE

OPERANDS = [(op, operand) for op, info in OP_TABLE[""].items() for operand in info.operands]
X = Value("x")


def constant(data, dtype):
    return Value("c", const=ArrayTensor(np.asarray(data, dtype or "float16")))


def arrange(op, opset, *inputs, **named):
    ports, attrs = arrange_operands(op, opset, [X, *inputs], named, constant)
    return [port if port.const is None else (port.const.dtype, port.array().tolist()) for port in ports[1:]], attrs


@pytest.mark.parametrize(("op", "operand"), OPERANDS, ids=[f"{op}.{operand.name}" for op, operand in OPERANDS])
def test_operand_forms_agree_with_the_schemas(op, operand):
    before, after = defs.get_schema(op, operand.since - 1), defs.get_schema(op, operand.since)
    assert (operand.name in before.attributes) == operand.was_attribute
    assert len(before.inputs) <= operand.port
    assert operand.name not in after.attributes
    formal = after.inputs[operand.port]
    assert formal.name.lower().removeprefix("constant_") == operand.name
    if operand.dtype is None:
        assert formal.type_str == after.inputs[0].type_str
    else:
        assert f"tensor({operand.dtype.replace('float32', 'float')})" in formal.types


def test_an_operand_is_an_attribute_until_its_opset_and_then_an_input():
    assert arrange("ReduceMean", 17, axes=[1], keepdims=0) == ([], {"axes": [1], "keepdims": 0})
    assert arrange("ReduceMean", 18, axes=[1], keepdims=0) == ([("int64", [1])], {"keepdims": 0})
    assert arrange("TopK", 10, k=3) == ([("int64", [3])], {})


def test_a_skipped_operand_leaves_its_port_empty():
    assert arrange("Clip", 11, min=None, max=6) == ([ABSENT, ("float16", 6)], {})


def test_a_named_operand_replaces_only_its_own_port():
    pads, fill = Value("pads"), Value("fill")
    assert arrange("Pad", 11, pads, fill, pads=[1, 1]) == ([("int64", [1, 1]), fill], {})


def test_a_constant_value_becomes_an_attribute():
    assert arrange("Squeeze", 11, axes=constant([0], "int64")) == ([], {"axes": [0]})
    assert arrange("TopK", 9, k=constant([3], "int64")) == ([], {"k": 3})


def test_an_operand_that_the_opset_cannot_express_is_refused():
    with pytest.raises(ValueError, match="must be a constant before opset 13"):
        arrange("Squeeze", 11, axes=Value("axes"))
    with pytest.raises(ValueError, match="no 'steps' before opset 10"):
        arrange("Slice", 9, starts=[0], ends=[4], steps=[2])
