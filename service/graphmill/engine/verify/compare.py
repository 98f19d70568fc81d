"""How far two values lie apart, and whether that is too far."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from graphmill.engine.ir import Array
from graphmill.engine.ir.dtypes import dtype_name
from graphmill.engine.spec.verify import VerifySpec

_ROUNDING = {"float64": 1e-9, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
"""The relative error that needs no explaining, for each type. All others must be equal."""
_SAMPLED_ELEMENTS = 4096


@dataclass(frozen=True)
class Gap:
    """The difference between two values. It is infinite unless they differ only in finite floats."""

    relative: float = 0
    """The largest error of an element over its own size, or over the tensor's typical size if that is more."""
    absolute: float = 0
    of_range: float = 0
    """`absolute` over the largest magnitude."""
    fault: str | None = None
    """What differs, if it is more than the tolerance allows."""


def first_fault(expected: Mapping[str, Any], actual: Mapping[str, Any], spec: VerifySpec | None = None) -> str | None:
    """Why two runs' outputs disagree, if they do. Ask `is_informative` whether agreeing means anything."""
    return next((found.fault for found in gaps(expected, actual, spec).values() if found.fault), None)


def gaps(expected: Mapping[str, Any], actual: Mapping[str, Any], spec: VerifySpec | None = None) -> dict[str, Gap]:
    return {
        name: _gap(name, value, actual[name], spec or VerifySpec()) if name in actual else _unlike(name, "is missing")
        for name, value in expected.items()
    }


def is_informative(value: Any) -> bool:
    """Whether a wrong computation could show in it, as it cannot in what is empty or all NaN."""
    return any(np.isfinite(a).any() if _is_float(a) else a.size > 0 for a in _arrays(value))


def is_coarse(value: Any) -> bool:
    """Whether it would hide a small error, as a class label does, or a saturated activation."""
    return not any(_is_float(a) and ((a != np.round(a)) & np.isfinite(a)).any() for a in _arrays(value))


def _gap(name: str, expected: Any, actual: Any, spec: VerifySpec) -> Gap:
    wanted, got = list(_arrays(expected)), list(_arrays(actual))
    if type(expected) is not type(actual):
        return _unlike(name, "is another kind of value")
    if len(wanted) != len(got):
        return _unlike(name, "has another number of items")
    parts = [_tensor_gap(name, *pair, spec) for pair in zip(wanted, got, strict=True)] or [Gap()]
    return Gap(
        max(part.relative for part in parts),
        max(part.absolute for part in parts),
        max(part.of_range for part in parts),
        next((part.fault for part in parts if part.fault), None),
    )


def _tensor_gap(name: str, expected: Array, actual: Array, spec: VerifySpec) -> Gap:
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return _unlike(name, f"is {_spelled(actual)} instead of {_spelled(expected)}")
    if np.array_equal(expected, actual):
        return Gap()
    if not _is_float(expected):
        return _unlike(name, f"differs in {np.count_nonzero(expected != actual):,} of {expected.size:,} elements")
    wide = "float64" if expected.dtype == "float64" else "float32"
    wanted, got = expected.astype(wide, copy=False).ravel(), actual.astype(wide, copy=False).ravel()
    finite = np.isfinite(wanted) & np.isfinite(got)
    if not np.array_equal(wanted[~finite], got[~finite], equal_nan=True):
        return _unlike(name, "has NaN or infinity in other places")
    with np.errstate(all="ignore"):
        return _float_gap(name, wanted[finite], got[finite], _ROUNDING.get(dtype_name(expected.dtype), 0), spec)


def _float_gap(name: str, wanted: Array, got: Array, rounding: float, spec: VerifySpec) -> Gap:
    error, size = np.abs(got - wanted), np.abs(wanted)
    if not error.any():
        return Gap()
    absolute, largest = float(error.max()), float(size.max())
    relative = float((error / np.maximum(size, _typical(size))).max())
    within = (error <= (spec.atol or 0) + (spec.rtol or 0) * size).all() if spec.has_tolerance else relative <= rounding
    fault = f"{name!r} is off by up to {absolute:.3g}, where values reach {largest:.3g}"
    return Gap(relative, absolute, absolute / largest if largest else inf, None if within else fault)


def _typical(sizes: Array) -> float:
    """The median of the distinct magnitudes, so that neither many zeros nor a mask's huge fill sets the scale."""
    distinct = np.unique(sizes[sizes > 0][:: sizes.size // _SAMPLED_ELEMENTS | 1])
    return float(distinct[(len(distinct) - 1) // 2] if len(distinct) else np.finfo(sizes.dtype).tiny)


def _arrays(value: Any) -> Iterator[Array]:
    if isinstance(value, list):
        for item in value:
            yield from _arrays(item)
    elif isinstance(value, dict):
        keys = sorted(value)
        entries = np.array([value[key] for key in keys])
        yield from (np.array(keys), entries.astype("float32") if entries.dtype.kind == "f" else entries)
    elif value is not None:
        yield np.asarray(value)


def _is_float(array: Array) -> bool:
    return "float" in dtype_name(array.dtype)


def _unlike(name: str, how: str) -> Gap:
    return Gap(inf, inf, inf, f"{name!r} {how}")


def _spelled(array: Array) -> str:
    return f"{dtype_name(array.dtype)}{list(array.shape)}"
