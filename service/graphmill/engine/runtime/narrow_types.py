"""Passes arrays to and from ONNX Runtime in the dtypes that numpy itself lacks, such as bfloat16 and int4."""

import ctypes
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from graphmill.engine.ir.dtypes import NATIVE, dtype_name

_PLAIN_DTYPES = NATIVE | {"string"}


def to_ort_value(array: Any) -> Any:
    from onnxruntime import OrtValue

    if dtype_name(array.dtype) in _PLAIN_DTYPES:
        return OrtValue.ortvalue_from_numpy(array)
    value = OrtValue.ortvalue_from_shape_and_type(list(array.shape), helper.np_dtype_to_tensor_dtype(array.dtype))
    ctypes.memmove(value.data_ptr(), numpy_helper.from_array(array).raw_data, value.tensor_size_in_bytes())
    return value


def from_ort_value(value: Any) -> Any:
    if not value.has_value():  # asking an empty optional for its type ends the process
        return None
    if not value.is_tensor():
        raise TypeError("ONNX Runtime cannot return a sequence or a map together with a dtype that numpy lacks")
    if dtype_name(helper.tensor_dtype_to_np_dtype(value.element_type())) in _PLAIN_DTYPES:
        return np.array(value.numpy())
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return numpy_helper.to_array(TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=raw))
