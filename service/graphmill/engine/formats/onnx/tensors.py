"""Converts between ONNX's tensor records and `Tensor`."""

from collections.abc import Iterator
from math import prod

import numpy as np
from onnx import SparseTensorProto, TensorProto

from graphmill.engine.errors import InvalidGraphError, LimitExceededError
from graphmill.engine.formats.onnx.arrays import data_field, from_array, from_raw, to_array
from graphmill.engine.formats.onnx.framing import LARGE_BYTES, Payload, make_token, token_index
from graphmill.engine.formats.onnx.types import DTYPE_CODES, DTYPE_NAMES
from graphmill.engine.ir import Array, Tensor
from graphmill.engine.ir.dtypes import BITS, NATIVE, byte_count
from graphmill.engine.ir.tensor import CHUNK_BYTES, FileSpan, FileTensor

_EXTERNAL = TensorProto.EXTERNAL


class ProtoTensor(Tensor):
    """A tensor that was read from ONNX. Its bytes are in the record or, if `span` is set, still in a file."""

    __slots__ = ("_array", "proto", "span")

    def __init__(self, proto: TensorProto, span: FileSpan | None, shape: tuple[int, ...] | None = None) -> None:
        super().__init__(DTYPE_NAMES[proto.data_type], tuple(proto.dims[:]) if shape is None else shape)
        self.proto, self.span = proto, span
        self._head = span.head if span and self.dtype != "string" else None
        self._array: Array | None = None

    def numpy(self) -> Array:
        if self.span is not None:
            return self._decode(self.span.read())
        if self._array is None:
            if raw := self.proto.raw_data:
                self._array = self._decode(raw)
            elif self.dtype == "int64":  # models have many of these, and ONNX's general conversion is slow
                self._array = np.array(self.proto.int64_data[:], np.int64).reshape(self.shape)
            else:
                self._array = to_array(self.proto)
        return self._array

    def chunks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        if self.dtype == "string":  # the strings need not be UTF-8, so they are not decoded
            return iter([repr(list(self.proto.string_data)).encode()])
        if self.span is not None:
            return self.span.chunks(size)
        if self.dtype in NATIVE and 0 < len(raw := self.proto.raw_data) <= size:
            return iter([raw])
        return super().chunks(size)

    def _decode(self, raw: bytes) -> Array:
        if self.dtype in NATIVE:
            return np.ndarray(self.shape, self.dtype, raw)
        return from_raw(raw, self.dtype, self.shape)


class SparseTensor(Tensor):
    """A sparse initializer. It is written back unchanged, and its elements are never read."""

    __slots__ = ("proto",)

    def __init__(self, proto: SparseTensorProto) -> None:
        super().__init__(DTYPE_NAMES.get(proto.values.data_type, "undefined"), tuple(proto.dims))
        self.proto = proto

    @property
    def nbytes(self) -> int:
        return self.proto.ByteSize()


def declared_bytes(proto: TensorProto, label: str) -> int:
    """Returns the number of bytes that a tensor's dtype and dims require."""
    dtype, shape = _dtype_and_shape(proto, label)
    return byte_count(dtype, prod(shape)) or 0


def _dtype_and_shape(proto: TensorProto, label: str) -> tuple[str, tuple[int, ...]]:
    dtype, dims = DTYPE_NAMES.get(proto.data_type), proto.dims[:]
    if dtype is None:
        raise InvalidGraphError(f"tensor {label!r} has the unknown data type {proto.data_type}")
    if dims and (len(dims) > 64 or min(dims) < 0):
        raise InvalidGraphError(f"tensor {label!r} has the impossible shape {dims[:8]}")
    return dtype, tuple(dims)


def read_tensor(proto: TensorProto, label: str, payloads: list[Payload], max_bytes: int) -> Tensor:
    """Returns the tensor in a record, after checking that it has as much data as its shape requires."""
    dtype, shape = _dtype_and_shape(proto, label)
    expected = byte_count(dtype, prod(shape)) or 0
    if proto.data_location == _EXTERNAL:  # those that have a location were resolved before
        raise InvalidGraphError(f"tensor {label!r} is marked as external data, but has no location")
    if expected > max_bytes:
        raise LimitExceededError(f"tensor {label!r} declares {expected:,} bytes; the limit is {max_bytes:,}")
    raw = proto.raw_data
    payload = None if (index := token_index(raw)) is None else payloads[index]
    if isinstance(payload, np.ndarray):
        return Tensor.of(payload)
    tensor = ProtoTensor(proto, payload, shape)
    if raw:
        found, unit = len(raw) if payload is None else payload.length, "bytes"
    else:
        found, unit = len(getattr(proto, data_field(dtype))), "elements"
        packed = BITS.get(tensor.dtype, 8) in (2, 4)
        expected = expected if packed else tensor.size * (2 if tensor.dtype.startswith("complex") else 1)
    if found != expected:
        raise InvalidGraphError(
            f"tensor {label!r} is {dtype}{list(shape)} and needs {expected:,} {unit}, but has {found:,}"
        )
    return tensor


def write_tensor(tensor: Tensor, proto: TensorProto, payloads: list[Payload]) -> None:
    """Fills an empty record. The data of a large tensor is appended to `payloads` instead of being copied."""
    if isinstance(tensor, ProtoTensor):
        proto.CopyFrom(tensor.proto)
        if tensor.span is not None:  # `onnx.load` writes DEFAULT here, which would override a later EXTERNAL
            proto.ClearField("data_location")
            proto.raw_data = make_token(payloads, tensor.span)  # the tensor may have come from another model
    elif isinstance(tensor, FileTensor) or tensor.dtype in NATIVE:
        proto.dims.extend(tensor.shape)
        proto.data_type = DTYPE_CODES[tensor.dtype]
        if tensor.nbytes < LARGE_BYTES:
            proto.raw_data = tensor.numpy().tobytes()
        else:
            proto.raw_data = make_token(payloads, tensor.span if isinstance(tensor, FileTensor) else tensor.numpy())
    else:
        proto.CopyFrom(from_array(tensor.numpy()))
