"""How far two values lie apart, and whether that is too far."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

from graphmill.engine.ir import Array
from graphmill.engine.ir.dtypes import dtype_name
from graphmill.engine.spec.verify import VerifySpec

_ROUNDING = {"float64": 1e-9, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
"""The relative error that needs no explaining, for each type. All others must be equal."""
_SAMPLED_ELEMENTS = 4096
_NOISE_MARGIN = 8


@dataclass(frozen=True)
class Gap:
    """The difference between two values. It is infinite unless they differ only in finite floats."""

    relative: float = 0
    """The largest error of an element over its own size, or over the tensor's typical size if that is more."""
    absolute: float = 0
    of_range: float = 0
    """`absolute` over the largest magnitude."""
    flips: float = 0
    """How many elements differ outright, as integers do, or a NaN from a number. Infinite for another shape."""
    fault: str | None = None
    """What differs, if it is more than the tolerance allows."""

    def is_within(self, noise: "Gap") -> bool:
        """Whether it is of the same order as what rounding alone was seen to do."""
        return self.relative <= _NOISE_MARGIN * noise.relative and self.flips <= _NOISE_MARGIN * noise.flips


UNLIKE = Gap(inf, inf, inf, inf)


def widest(parts: Sequence[Gap]) -> Gap:
    measures = [(part.relative, part.absolute, part.of_range, part.flips) for part in (Gap(), *parts)]
    relative, absolute, of_range, flips = map(max, zip(*measures, strict=True))
    return Gap(relative, absolute, of_range, flips, next((part.fault for part in parts if part.fault), None))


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
    return widest([_tensor_gap(name, *pair, spec) for pair in zip(wanted, got, strict=True)])


def _tensor_gap(name: str, expected: Array, actual: Array, spec: VerifySpec) -> Gap:
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return _unlike(name, f"is {_spelled(actual)} instead of {_spelled(expected)}")
    if np.array_equal(expected, actual):
        return Gap()
    if not _is_float(expected):
        flips = int(np.count_nonzero(expected != actual))
        return _unlike(name, f"differs in {flips:,} of {expected.size:,} elements", flips)
    wide = "float64" if expected.dtype == "float64" else "float32"
    wanted, got = expected.astype(wide, copy=False).ravel(), actual.astype(wide, copy=False).ravel()
    finite = np.isfinite(wanted) & np.isfinite(got)
    if flips := int(np.count_nonzero(~finite & (wanted != got) & ~(np.isnan(wanted) & np.isnan(got)))):
        return _unlike(name, "has NaN or infinity in other places", flips)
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
    return Gap(relative, absolute, absolute / largest if largest else inf, fault=None if within else fault)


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


def _unlike(name: str, how: str, flips: float = inf) -> Gap:
    return replace(UNLIKE, flips=flips, fault=f"{name!r} {how}")


def _spelled(array: Array) -> str:
    return f"{dtype_name(array.dtype)}{list(array.shape)}"
