"""Converts types and constants to and from their form in graph JSON."""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from graphmill.engine.formats.graph_json.schema import Dim
from graphmill.engine.ir import Array, Tensor, TensorType
from graphmill.engine.ir.dtypes import INTEGERS, NATIVE, byte_count, dtype_named
from graphmill.engine.ir.tensor import CHUNK_BYTES

_DTYPE_BY_KIND = {"b": "bool", "i": "int64", "u": "uint64", "f": "float32", "U": "string"}
_LISTED_ELEMENTS = 256


def read_type(dtype: str | None, shape: Sequence[Dim] | None) -> TensorType:
    if shape is None or -2 in shape:
        return TensorType(dtype_named(dtype))
    return TensorType(dtype_named(dtype), tuple(None if dim in (-1, "") else dim for dim in shape))


def admits(declared: TensorType, sizes: Sequence[int]) -> bool:
    """Returns whether a tensor of these sizes fits the declared shape."""
    if declared.shape is None:
        return True
    pairs = zip(declared.shape, sizes, strict=False)
    return len(declared.shape) == len(sizes) and all(dim == size for dim, size in pairs if isinstance(dim, int))


def bytes_record(data: bytes, type: TensorType) -> Any:
    """Returns a tensor's bytes as a nested list if it is small and all finite, and otherwise as base64."""
    if type.dtype in NATIVE and len(data) == type.nbytes and 0 < (type.elements or 0) <= _LISTED_ELEMENTS:
        array = np.frombuffer(data, type.dtype)
        if np.isfinite(array).all():
            return array.reshape(_static_shape(type)).tolist()
    return {"base64": b64encode(data).decode()}


def tensor_record(tensor: Tensor) -> Any:
    if isinstance(tensor, JsonTensor):
        return tensor.record
    return tensor.numpy().tolist() if tensor.dtype == "string" else bytes_record(b"".join(tensor.chunks()), tensor.type)


class JsonTensor(Tensor):
    """A constant that keeps its JSON form, so that it is written back unchanged.

    A single element that fills a shape is never expanded in memory.
    """

    __slots__ = ("_stored", "record")

    def __init__(self, record: Any, declared: TensorType) -> None:
        """Raises ValueError if the elements do not fit the declared type."""
        self.record = record
        self._stored: Array | bytes
        if isinstance(record, dict):
            self._stored = _decode(record, declared)
            super().__init__(declared.dtype or "", _static_shape(declared))
            return
        given = _array(record)
        dtype = declared.dtype or _DTYPE_BY_KIND[given.dtype.kind]
        self._stored = _converted(record, given, dtype)
        super().__init__(dtype, _shape_for(given, declared))

    def numpy(self) -> Array:
        array = np.frombuffer(self._stored, self.dtype) if isinstance(self._stored, bytes) else self._stored
        return np.broadcast_to(array.reshape(self.shape) if array.ndim else array, self.shape)

    def chunks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        """Yields the stored bytes.

        A tensor filled with one element yields only that element, so its digest differs from that of a full list.
        """
        stored = self._stored
        if not isinstance(stored, bytes):
            stored = stored.tobytes() if self.dtype in NATIVE else repr(self.record).encode()
        return (stored[start : start + size] for start in range(0, len(stored), size))


def _static_shape(type: TensorType) -> tuple[int, ...]:
    return tuple(dim for dim in type.shape or () if isinstance(dim, int))


def _decode(record: dict[str, Any], declared: TensorType) -> bytes:
    if list(record) != ["base64"] or not isinstance(record["base64"], str):
        raise ValueError('an object must be {"base64": text}')
    if declared.dtype is None or declared.elements is None:
        raise ValueError("base64 needs a declared dtype and shape")
    data, expected = b64decode(record["base64"], validate=True), byte_count(declared.dtype, declared.elements)
    if expected not in (None, len(data)):
        raise ValueError(f"it has {len(data)} bytes, but its dtype and shape need {expected}")
    return data


def _array(record: Any) -> Array:
    try:
        array = np.asarray(record)
    except ValueError:
        raise ValueError("its rows differ in length") from None
    if array.dtype.kind not in _DTYPE_BY_KIND:
        raise ValueError("its elements must be numbers of at most 64 bits, booleans or strings")
    return array


def _converted(record: Any, given: Array, dtype: str) -> Array:
    if dtype not in NATIVE:
        return given
    try:
        with np.errstate(over="ignore"):
            array = np.array(record, dtype)
    except (ValueError, OverflowError):
        raise ValueError(f"its elements do not fit {dtype}") from None
    if (dtype in INTEGERS or dtype == "bool") and (given.dtype.kind == "U" or (array != given).any()):
        raise ValueError(f"its elements do not fit {dtype}")
    return array


def _shape_for(given: Array, declared: TensorType) -> tuple[int, ...]:
    """Returns a constant's shape. A flat list or a single element takes the declared shape."""
    if declared.shape is None:
        return given.shape
    shape = _static_shape(declared)
    if declared.is_static and (given.ndim == 0 or (given.ndim == 1 and given.size == prod(shape))):
        return shape
    if not admits(declared, given.shape):
        raise ValueError(f"it has shape {list(given.shape)}, but the node declares {list(declared.shape)}")
    return given.shape
