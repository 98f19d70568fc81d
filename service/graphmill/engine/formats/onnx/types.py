"""Converts between ONNX's type records and `TensorType`."""

from functools import lru_cache

from onnx import TensorProto, TensorShapeProto, TypeProto, helper

from graphmill.engine.ir import TensorType
from graphmill.engine.ir.dtypes import dtype_name

DTYPE_NAMES = {
    code: dtype_name(helper.tensor_dtype_to_np_dtype(code)) for code in TensorProto.DataType.values() if code
}
DTYPE_CODES = {name: code for code, name in DTYPE_NAMES.items()}

_ANONYMOUS_DIMS = {"", "?", "*", "-1", "none", "null", "unk", "unknown", "dyn", "dynamic"}
"""The names that exporters write for "any size". Two dims with such a name need not be equal."""


def read_type(proto: TypeProto) -> TensorType:
    """Returns the type in a record. Sequences, maps and optionals get neither a dtype nor a shape."""
    return _parse_type(proto.SerializeToString())


@lru_cache(maxsize=1024)
def _parse_type(serialized: bytes) -> TensorType:
    """Parses each distinct type once. A model repeats a few types, and serializing is faster than reading dims."""
    tensor = TypeProto.FromString(serialized).tensor_type
    shape = tuple(map(_read_dim, tensor.shape.dim[:])) if tensor.HasField("shape") else None
    return TensorType(DTYPE_NAMES.get(tensor.elem_type), shape)


def write_type(type: TensorType) -> TypeProto:
    """Returns the record for a tensor type. The record is empty if the dtype is unknown."""
    if type.dtype is None:
        return TypeProto()
    return helper.make_tensor_type_proto(DTYPE_CODES[type.dtype], type.shape)


def _read_dim(dim: TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    symbol = dim.dim_param
    return symbol if isinstance(symbol, str) and symbol.lower() not in _ANONYMOUS_DIMS else None
