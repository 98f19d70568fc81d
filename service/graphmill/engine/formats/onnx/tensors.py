"""Constants in their ONNX form."""

from collections.abc import Iterator
from math import prod

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from graphmill.engine.errors import InvalidGraphError, LimitExceededError
from graphmill.engine.formats.onnx.framing import LARGE_BYTES, Payload, make_token, token_index
from graphmill.engine.formats.onnx.types import DTYPE_CODES, DTYPE_NAMES
from graphmill.engine.ir import Array, Tensor
from graphmill.engine.ir.dtypes import BITS, NATIVE, byte_count
from graphmill.engine.ir.tensor import CHUNK_BYTES, FileSpan, FileTensor


class ProtoTensor(Tensor):
    """A tensor as it came, with its bytes either in the record or left in a file."""

    __slots__ = ("_array", "proto", "span")

    def __init__(self, proto: TensorProto, span: FileSpan | None) -> None:
        super().__init__(DTYPE_NAMES[proto.data_type], tuple(proto.dims))
        self.proto, self.span = proto, span
        self._array: Array | None = None

    def numpy(self) -> Array:
        if self.span is not None:
            return self._decode(self.span.read())
        if self._array is None:
            raw = self.proto.raw_data
            self._array = self._decode(raw) if raw else numpy_helper.to_array(self.proto)
        return self._array

    def chunks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        if self.dtype == "string":  # they need not be UTF-8, so they are not decoded
            return iter([repr(list(self.proto.string_data)).encode()])
        return super().chunks(size) if self.span is None else self.span.chunks(size)

    def _decode(self, raw: bytes) -> Array:
        if self.dtype in NATIVE:
            return np.frombuffer(raw, self.dtype).reshape(self.shape)
        return numpy_helper.to_array(TensorProto(dims=self.shape, data_type=self.proto.data_type, raw_data=raw))


class SparseTensor(Tensor):
    """A sparse initializer. It is carried through, and never read."""

    __slots__ = ("proto",)

    def __init__(self, proto: SparseTensorProto) -> None:
        super().__init__(DTYPE_NAMES.get(proto.values.data_type, "undefined"), tuple(proto.dims))
        self.proto = proto

    @property
    def nbytes(self) -> int:
        return self.proto.ByteSize()


def declared_bytes(proto: TensorProto, label: str) -> int:
    """The size that a tensor's type and dims call for."""
    if proto.data_type not in DTYPE_NAMES:
        raise InvalidGraphError(f"tensor {label!r} has the unknown data type {proto.data_type}")
    dims = proto.dims[:]
    if len(dims) > 64 or min(dims, default=0) < 0:
        raise InvalidGraphError(f"tensor {label!r} has the impossible shape {dims[:8]}")
    return byte_count(DTYPE_NAMES[proto.data_type], prod(dims)) or 0


def read_tensor(proto: TensorProto, label: str, payloads: list[Payload], max_bytes: int) -> Tensor:
    expected = declared_bytes(proto, label)
    if expected > max_bytes:
        raise LimitExceededError(f"tensor {label!r} declares {expected:,} bytes; the limit is {max_bytes:,}")
    raw = proto.raw_data
    payload = None if (index := token_index(raw)) is None else payloads[index]
    if isinstance(payload, np.ndarray):
        return Tensor.of(payload)
    tensor = ProtoTensor(proto, payload)
    if raw:
        found, unit = len(raw) if payload is None else payload.length, "bytes"
    else:
        found, unit = len(getattr(proto, helper.tensor_dtype_to_field(proto.data_type))), "elements"
        packed = BITS.get(tensor.dtype, 8) in (2, 4)
        expected = expected if packed else tensor.size * (2 if tensor.dtype.startswith("complex") else 1)
    if found != expected:
        raise InvalidGraphError(
            f"tensor {label!r} is {tensor.dtype}{list(tensor.shape)}, so {expected:,} {unit}, but has {found:,}"
        )
    return tensor


def write_tensor(tensor: Tensor, proto: TensorProto, payloads: list[Payload]) -> None:
    """Fill an empty record. Large data is appended to `payloads` and not copied."""
    if isinstance(tensor, ProtoTensor):
        proto.CopyFrom(tensor.proto)
    elif isinstance(tensor, FileTensor) or tensor.dtype in NATIVE:
        proto.dims.extend(tensor.shape)
        proto.data_type = DTYPE_CODES[tensor.dtype]
        if tensor.nbytes < LARGE_BYTES:
            proto.raw_data = tensor.numpy().tobytes()
        else:
            proto.raw_data = make_token(payloads, tensor.span if isinstance(tensor, FileTensor) else tensor.numpy())
    else:
        proto.CopyFrom(numpy_helper.from_array(tensor.numpy()))
