"""Element types. Each has its name in numpy or ml_dtypes, and text is called "string"."""

from typing import Any

import ml_dtypes  # this also teaches numpy the names of the narrow types
import numpy as np

BITS = {
    **dict.fromkeys(("int2", "uint2"), 2),
    **dict.fromkeys(("int4", "uint4", "float4_e2m1fn"), 4),
    **dict.fromkeys(("float6_e2m3fn", "float6_e3m2fn"), 6),
    **dict.fromkeys(("bool", "int8", "uint8", "float8_e4m3fn", "float8_e4m3fnuz"), 8),
    **dict.fromkeys(("float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"), 8),
    **dict.fromkeys(("int16", "uint16", "float16", "bfloat16"), 16),
    **dict.fromkeys(("int32", "uint32", "float32"), 32),
    **dict.fromkeys(("int64", "uint64", "float64", "complex64"), 64),
    "complex128": 128,
}
FLOATS = frozenset({"float16", "bfloat16", "float32", "float64"})
INTEGERS = frozenset({"int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"})
NATIVE = INTEGERS | {"bool", "float16", "float32", "float64"}
"""The types, other than complex ones, that numpy supports without an extension."""
NARROW = frozenset(BITS) - NATIVE - {"complex64", "complex128"}
"""The types that come from ml_dtypes."""

_float_info: Any = ml_dtypes.finfo
_NAMES = {np.dtype(name): name for name in NATIVE}  # numpy builds `dtype.name` again on each access
_ALIASES = {
    **{"float": "float32", "fp32": "float32", "double": "float64", "fp64": "float64", "half": "float16"},
    **{"fp16": "float16", "bf16": "bfloat16", "undefined": None, "invalid": None, "": None},
}


def dtype_name(dtype: np.dtype[Any]) -> str:
    return _NAMES.get(dtype) or ("string" if dtype.kind in "OSU" else dtype.name)


def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(object if name == "string" else name)


def dtype_named(text: str | None) -> str | None:
    """Returns `float32` for `DT_FLOAT`, `float` or `FLOAT32`, and so on. An unknown type keeps its name."""
    name = (text or "").strip().lower().removeprefix("dt_")
    return _ALIASES.get(name, name)


def largest_float(dtype: str) -> float:
    return float(_float_info(dtype).max)


def smallest_float(dtype: str) -> float:
    return float(_float_info(dtype).smallest_subnormal)


def byte_count(dtype: str | None, elements: int) -> int | None:
    """Returns the packed size in bytes, or None if the type has no fixed width."""
    bits = BITS.get(dtype or "")
    return None if bits is None else (elements * bits + 7) // 8
