"""Converts between ONNX's type records and `TensorType`."""

from functools import lru_cache

from onnx import TensorShapeProto, TypeProto, helper

from graphmill.engine.ir import TensorType

_DATA_TYPES = """float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 complex64 complex128
    bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2
    float6e2m3 float6e3m2"""
"""The members of `TensorProto.DataType` from 1 on. An older onnx lists fewer."""
_NAMES_IN_NUMPY = {
    **{"float": "float32", "double": "float64", "float4e2m1": "float4_e2m1fn", "float8e8m0": "float8_e8m0fnu"},
    **{f"float6{bits}": f"float6_{bits}fn" for bits in ("e2m3", "e3m2")},
    **{f"float8{bits}": f"float8_{bits}" for bits in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
}
SCHEMA_NAMES = {_NAMES_IN_NUMPY.get(name, name): f"tensor({name})" for name in _DATA_TYPES.split()}
"""How op schemas and ONNX Runtime write a tensor of each dtype."""
DTYPE_NAMES = dict(enumerate(SCHEMA_NAMES, 1))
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
