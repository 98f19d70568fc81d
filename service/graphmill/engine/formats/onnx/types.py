"""ONNX's element and tensor types, to ours and back."""

from onnx import TensorProto, TensorShapeProto, TypeProto, helper

from graphmill.engine.ir import TensorType
from graphmill.engine.ir.dtypes import dtype_name

DTYPE_NAMES = {
    code: dtype_name(helper.tensor_dtype_to_np_dtype(code)) for code in TensorProto.DataType.values() if code
}
DTYPE_CODES = {name: code for code, name in DTYPE_NAMES.items()}

_ANONYMOUS_DIMS = {"", "?", "*", "-1", "none", "null", "unk", "unknown", "dyn", "dynamic"}
"""What exporters write for "any size". Two dims with such a name need not be equal."""


def read_type(proto: TypeProto) -> TensorType:
    """Sequences, maps and optionals have no dtype or shape."""
    tensor = proto.tensor_type
    shape = tuple(map(_read_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
    return TensorType(DTYPE_NAMES.get(tensor.elem_type), shape)


def write_type(type: TensorType) -> TypeProto:
    if type.dtype is None:
        return TypeProto()
    return helper.make_tensor_type_proto(DTYPE_CODES[type.dtype], type.shape)


def _read_dim(dim: TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    symbol = dim.dim_param
    return symbol if isinstance(symbol, str) and symbol.lower() not in _ANONYMOUS_DIMS else None
