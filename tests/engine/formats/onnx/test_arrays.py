import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from graphmill.engine.formats.onnx.arrays import from_array, to_array
from graphmill.engine.formats.onnx.types import DTYPE_CODES, DTYPE_NAMES, SCHEMA_NAMES
from graphmill.engine.ir.dtypes import BITS, NARROW, dtype_name


def every_value(dtype, count):
    return (np.arange(count) * 7 % 2 ** BITS[dtype]).astype("u2" if BITS[dtype] == 16 else "u1").view(dtype)


def test_the_table_has_every_data_type_of_the_installed_onnx():
    for name, code in TensorProto.DataType.items()[1:]:
        assert SCHEMA_NAMES[DTYPE_NAMES[code]] == f"tensor({name.lower()})"


def test_dtypes_are_named_as_onnx_names_them():
    assert {code: dtype_name(helper.tensor_dtype_to_np_dtype(code)) for code in DTYPE_NAMES} == DTYPE_NAMES


def test_small_elements_are_packed_with_the_low_bits_first():
    assert from_array(np.array([1, -2, 7], "int4")).raw_data == b"\xe1\x07"
    stored = TensorProto(dims=[3], data_type=DTYPE_CODES["int4"], int32_data=[0xE1, 7])
    assert to_array(stored).tolist() == [1, -2, 7]


@pytest.mark.parametrize("dtype", sorted(NARROW))
def test_narrow_dtypes_are_stored_as_onnx_stores_them(dtype):
    for shape in [(), (0, 2), (1,), (2,), (3,), (5, 1), (37, 7)]:
        array = every_value(dtype, np.prod(shape, dtype=int)).reshape(shape).T
        assert from_array(array) == numpy_helper.from_array(array)
        listed = helper.make_tensor("", DTYPE_CODES[dtype], array.shape, np.nan_to_num(array.astype("f4")).ravel())
        for record in (from_array(array), listed):
            ours, theirs = to_array(record), numpy_helper.to_array(record)
            assert (ours.dtype, ours.shape, ours.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes())
