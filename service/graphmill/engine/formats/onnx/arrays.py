"""Converts between ONNX's tensor records and arrays, in the same way with every release of onnx.

Before 1.19, onnx's own helpers return bfloat16, float8 and int4 as other dtypes, and cannot take them from ml_dtypes.
"""

from collections.abc import Iterator, Sequence
from math import lcm, prod

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from graphmill.engine.formats.onnx.types import DTYPE_CODES, DTYPE_NAMES
from graphmill.engine.ir import Array
from graphmill.engine.ir.dtypes import BITS, NARROW, dtype_name, numpy_dtype


def data_field(dtype: str) -> str:
    """Returns the field of a tensor record that holds its elements, unless they are in `raw_data`."""
    return "int32_data" if dtype in NARROW else helper.tensor_dtype_to_field(DTYPE_CODES[dtype])


def to_array(proto: TensorProto) -> Array:
    dtype, shape = DTYPE_NAMES[proto.data_type], proto.dims[:]
    if dtype == "string":
        return numpy_helper.to_array(proto)
    if raw := proto.raw_data:
        return from_raw(raw, dtype, shape)
    if dtype not in NARROW:
        return numpy_helper.to_array(proto)
    entries: Array = np.array(proto.int32_data[:], np.int32).astype(np.uint16 if BITS[dtype] == 16 else np.uint8)
    if BITS[dtype] == 6:  # these have an entry each, while smaller elements share one
        entries &= 0x3F
        return entries.view(dtype).reshape(shape)
    return from_raw(entries.tobytes(), dtype, shape)


def from_array(array: Array) -> TensorProto:
    dtype = dtype_name(array.dtype)
    if dtype not in NARROW:
        return numpy_helper.from_array(array)
    return TensorProto(dims=array.shape, data_type=DTYPE_CODES[dtype], raw_data=to_raw(array))


def from_raw(raw: bytes, dtype: str, shape: Sequence[int]) -> Array:
    """Returns the array in a record's `raw_data`, where elements of less than 8 bits are packed, low bits first."""
    bits = BITS[dtype]
    if bits >= 8:
        return np.frombuffer(raw, numpy_dtype(dtype), prod(shape)).reshape(shape)
    group_bits = lcm(bits, 8)
    packed = _in_rows(np.frombuffer(raw, np.uint8), group_bits // 8)
    elements = np.empty((len(packed), group_bits // bits), np.uint8)
    for place, byte, shift in _places(bits):
        elements[:, place] = packed[:, byte] >> shift
        if shift + bits > 8:
            elements[:, place] |= packed[:, byte + 1] << (8 - shift)
    elements &= 2**bits - 1
    return elements.reshape(-1)[: prod(shape)].view(dtype).reshape(shape)


def to_raw(array: Array) -> bytes:
    """Returns the `raw_data` of an array of numbers."""
    bits = BITS[dtype_name(array.dtype)]
    if bits >= 8:
        return array.tobytes()
    group_bits = lcm(bits, 8)
    elements = _in_rows(array.ravel().view(np.uint8) & (2**bits - 1), group_bits // bits)
    packed = np.zeros((len(elements), group_bits // 8), np.uint8)
    for place, byte, shift in _places(bits):
        packed[:, byte] |= elements[:, place] << shift
        if shift + bits > 8:
            packed[:, byte + 1] |= elements[:, place] >> (8 - shift)
    return packed.reshape(-1)[: (array.size * bits + 7) // 8].tobytes()


def _places(bits: int) -> Iterator[tuple[int, int, int]]:
    """Yields the number, first byte and first bit of each element in the shortest group that fills whole bytes."""
    return ((place, *divmod(place * bits, 8)) for place in range(lcm(bits, 8) // bits))


def _in_rows(data: Array, width: int) -> Array:
    """Returns the bytes in rows of this width. Zeros fill the last row."""
    return np.concatenate([data, np.zeros(-len(data) % width, np.uint8)]).reshape(-1, width)
