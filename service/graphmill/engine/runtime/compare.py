"""Measures how much two values differ, and decides whether that is within the tolerance."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf, isfinite
from typing import Any

import numpy as np

from graphmill.engine.ir import Array
from graphmill.engine.ir.dtypes import dtype_name
from graphmill.engine.spec.verify import VerifySpec

TOLERANCES = {"float64": 1e-9, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
"""The relative error that is always accepted, by dtype. Values of other dtypes must be equal."""
_SAMPLED_ELEMENTS = 4096
_BLOCK_ELEMENTS = 2**16
"""Large tensors are compared in blocks of this size, so that temporary arrays stay in the cache."""
NOISE_MARGIN = 8


@dataclass(frozen=True)
class Difference:
    """How much two values differ. The errors are infinite unless the values differ only in finite floats."""

    relative: float = 0
    """The largest error of an element, divided by its magnitude or by the tensor's typical one if that is larger."""
    absolute: float = 0
    of_range: float = 0
    """`absolute` divided by the tensor's largest magnitude."""
    flips: float = 0
    """The number of unequal integers, or of misplaced NaNs and infinities. It is infinite if the shapes differ."""
    fault: str | None = None
    """A description of the difference, if it is beyond the tolerance."""

    def is_within(self, noise: "Difference") -> bool:
        """Returns whether this difference is of the same order as one that rounding alone caused."""
        return self.relative <= NOISE_MARGIN * noise.relative and self.flips <= NOISE_MARGIN * noise.flips


INFINITE = Difference(inf, inf, inf, inf)


def widest(parts: Sequence[Difference]) -> Difference:
    """Returns the largest value of each measure, with the first fault."""
    measures = [(part.relative, part.absolute, part.of_range, part.flips) for part in (Difference(), *parts)]
    relative, absolute, of_range, flips = map(max, zip(*measures, strict=True))
    return Difference(relative, absolute, of_range, flips, next((part.fault for part in parts if part.fault), None))


def first_fault(expected: Mapping[str, Any], actual: Mapping[str, Any], spec: VerifySpec | None = None) -> str | None:
    """Returns why two runs' outputs disagree, or None. Agreement means something only where `is_informative` holds."""
    return next((found.fault for found in differences(expected, actual, spec).values() if found.fault), None)


def differences(
    expected: Mapping[str, Any], actual: Mapping[str, Any], spec: VerifySpec | None = None
) -> dict[str, Difference]:
    """Returns, for each expected value, how much the actual value of that name differs from it."""
    spec = spec or VerifySpec()
    return {
        name: _compare_values(name, value, actual[name], spec) if name in actual else _unequal(name, "is missing")
        for name, value in expected.items()
    }


def is_informative(value: Any) -> bool:
    """Returns whether a wrong computation could show in the value. It cannot if the value is empty or all NaN."""
    return any(np.isfinite(block).any() if _is_float(block) else block.size > 0 for block in _all_blocks(value))


def varies(values: Iterable[Any]) -> bool:
    """Returns whether the values that one output had in several runs differ in more than their sizes.

    It reads no further than the first value that differs.
    """
    by_shape: dict[tuple[tuple[int, ...], ...], Any] = {}
    informative = []
    for value in values:
        shape = tuple(array.shape for array in _arrays(value))
        if shape in by_shape:
            if not all(map(_same_elements, _all_blocks(by_shape[shape]), _all_blocks(value))):
                return True
            continue
        by_shape[shape] = value
        if is_informative(value) or value is None:
            informative.append(value)
            if len(informative) > 1 and not _have_same_distinct_elements(informative[0], value):
                return True
    return False


def _same_elements(first: Array, second: Array) -> bool:
    return bool(((first == second) | ((first != first) & (second != second))).all())  # NaN differs from itself


def _have_same_distinct_elements(first: Any, second: Any) -> bool:
    """Compares the largest floats first, since the set of a large tensor's elements takes much time and memory."""
    return _largest_float(first) == _largest_float(second) and _distinct_elements(first) == _distinct_elements(second)


def _largest_float(value: Any) -> float:
    return max((float(block.max()) for block in _finite_blocks(value) if _is_float(block) and block.size), default=0)


def _distinct_elements(value: Any) -> frozenset[Any]:
    return frozenset(element for block in _finite_blocks(value) for element in np.unique(block).tolist())


def _finite_blocks(value: Any) -> Iterator[Array]:
    return (block[np.isfinite(block)] if _is_float(block) else block for block in _all_blocks(value))


def is_coarse(value: Any) -> bool:
    """Returns whether the value would hide a small error, as a class label or a saturated activation does."""
    floats = filter(_is_float, _all_blocks(value))
    return not any(((block != np.round(block)) & np.isfinite(block)).any() for block in floats)


def _compare_values(name: str, expected: Any, actual: Any, spec: VerifySpec) -> Difference:
    wanted, got = list(_arrays(expected)), list(_arrays(actual))
    if type(expected) is not type(actual):
        return _unequal(name, "is another kind of value")
    if len(wanted) != len(got):
        return _unequal(name, "has another number of items")
    return widest([_compare_tensors(name, *pair, spec) for pair in zip(wanted, got, strict=True)])


def _compare_tensors(name: str, expected: Array, actual: Array, spec: VerifySpec) -> Difference:
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return _unequal(name, f"is {_type_name(actual)} instead of {_type_name(expected)}")
    if all(map(np.array_equal, _blocks(expected), _blocks(actual))):
        return Difference()
    if not _is_float(expected):
        flips = int(np.count_nonzero(expected != actual))
        return _unequal(name, f"differs in {flips:,} of {expected.size:,} elements", flips)
    wide = "float64" if expected.dtype == "float64" else "float32"
    wanted, got = expected.astype(wide, copy=False).ravel(), actual.astype(wide, copy=False).ravel()
    tolerance = TOLERANCES.get(dtype_name(expected.dtype), 0)
    with np.errstate(all="ignore"):
        found = _compare_floats(name, wanted, got, tolerance, spec)
        if isfinite(found.absolute):  # then every element of both tensors is finite
            return found
        finite = np.isfinite(wanted) & np.isfinite(got)
        if flips := int(np.count_nonzero(~finite & (wanted != got) & ~(np.isnan(wanted) & np.isnan(got)))):
            return _unequal(name, "has NaN or infinity in other places", flips)
        return _compare_floats(name, wanted[finite], got[finite], tolerance, spec)


def _compare_floats(name: str, wanted: Array, got: Array, tolerance: float, spec: VerifySpec) -> Difference:
    """Compares two flat arrays. If either has an element that is not finite, so is the `absolute` that is returned."""
    typical, within_spec = _typical_magnitude(wanted), True
    maxima = [(0.0, 0.0, 0.0)]
    for wanted_block, got_block in zip(_blocks(wanted), _blocks(got), strict=True):
        error, size = np.abs(got_block - wanted_block), np.abs(wanted_block)
        if spec.has_tolerance:
            within_spec &= bool((error <= (spec.atol or 0) + (spec.rtol or 0) * size).all())
        maxima.append((error.max(), size.max(), (error / size.clip(typical, inf)).max()))
    absolute, largest, relative = np.max(maxima, axis=0).tolist()
    if absolute == 0:
        return Difference()
    within = within_spec if spec.has_tolerance else relative <= tolerance
    fault = f"{name!r} is off by up to {absolute:.3g}, where values reach {largest:.3g}"
    return Difference(relative, absolute, absolute / largest if largest else inf, fault=None if within else fault)


def _typical_magnitude(flat: Array) -> float:
    """Returns the median of the distinct magnitudes, so that neither many zeros nor a mask's huge fill dominates."""
    step = flat.size // _SAMPLED_ELEMENTS | 1
    sample = flat[::step]
    if not sample.all():
        sample = flat[flat != 0][::step]
    sizes = np.sort(np.abs(sample))  # `np.unique` is slower, and imports `numpy.ma`
    distinct = np.append(sizes[:1], sizes[1:][sizes[1:] != sizes[:-1]])
    return float(distinct[(len(distinct) - 1) // 2] if len(distinct) else np.finfo(flat.dtype).tiny)


def _arrays(value: Any) -> Iterator[Array]:
    """Yields the arrays in a tensor, a sequence, a map or an optional."""
    if isinstance(value, list):
        for item in value:
            yield from _arrays(item)
    elif isinstance(value, dict):
        keys = sorted(value)
        entries = np.array([value[key] for key in keys])
        yield from (np.array(keys), entries.astype("float32") if entries.dtype.kind == "f" else entries)
    elif value is not None:
        yield np.asarray(value)


def _blocks(array: Array) -> Iterator[Array]:
    flat = array.ravel()
    return (flat[start : start + _BLOCK_ELEMENTS] for start in range(0, flat.size, _BLOCK_ELEMENTS))


def _all_blocks(value: Any) -> Iterator[Array]:
    return (block for array in _arrays(value) for block in _blocks(array))


def _is_float(array: Array) -> bool:
    return "float" in dtype_name(array.dtype)


def _unequal(name: str, how: str, flips: float = inf) -> Difference:
    return replace(INFINITE, flips=flips, fault=f"{name!r} {how}")


def _type_name(array: Array) -> str:
    return f"{dtype_name(array.dtype)}{list(array.shape)}"
