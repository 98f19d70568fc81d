"""Passes arrays to and from ONNX Runtime in the dtypes that numpy itself lacks, such as bfloat16 and int4."""

import ctypes
from math import prod
from typing import Any

import numpy as np

from graphmill.engine.formats.onnx.arrays import from_raw, to_raw
from graphmill.engine.formats.onnx.types import DTYPE_CODES, DTYPE_NAMES
from graphmill.engine.ir.dtypes import NATIVE, byte_count, dtype_name

_PLAIN_DTYPES = NATIVE | {"string"}


def to_ort_value(array: Any) -> Any:
    from onnxruntime import OrtValue

    if (dtype := dtype_name(array.dtype)) in _PLAIN_DTYPES:
        return OrtValue.ortvalue_from_numpy(array)
    value = OrtValue.ortvalue_from_shape_and_type(list(array.shape), DTYPE_CODES[dtype])
    raw = to_raw(array)
    ctypes.memmove(value.data_ptr(), raw, len(raw))
    return value


def from_ort_value(value: Any) -> Any:
    if not value.has_value():  # asking an empty optional for its type ends the process
        return None
    if not value.is_tensor():
        raise TypeError("ONNX Runtime cannot return a sequence or a map together with a dtype that numpy lacks")
    if (dtype := DTYPE_NAMES[value.element_type()]) in _PLAIN_DTYPES:
        return np.array(value.numpy())
    raw = ctypes.string_at(value.data_ptr(), byte_count(dtype, prod(value.shape())) or 0)
    return from_raw(raw, dtype, value.shape())
