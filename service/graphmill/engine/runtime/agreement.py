"""Measures how closely a model's outputs follow recorded ones, by their cosine and their argmax.

These functions run in the subprocess, since the outputs can be very large.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graphmill.engine.runtime.protocol import Session, Values

_OFFSET_SHARE = 0.9
"""An offset dominates an output if it has more than this share of the output's energy."""


class Agreement(NamedTuple):
    """The agreement on one sample."""

    cosines: dict[str, float]
    """The cosine of each float output. An output that has no finite element on this sample is left out."""
    equal_argmaxes: int
    """The number of positions in the first output whose argmax over the last axis is unchanged."""
    positions: int
    numbers: dict[str, tuple[float, float]]
    """The expected and the actual value of each float output that is a single number, of which a cosine says little."""

    @property
    def error(self) -> float:
        """The cosine that the worst output loses, or the like for a single number or for labels."""
        errors = [1 - found for found in self.cosines.values()]
        errors += [(a - b) ** 2 / (a * a + b * b) for a, b in self.numbers.values() if a != b]
        return max(errors, default=1 - self.equal_argmaxes / self.positions if self.positions else 0)


def measure_agreement(session: Session, feed: Values, expected: Mapping[str, Any]) -> Agreement:
    actual = session.run(feed, list(expected))
    pairs = {name: (_as_array(value), _as_array(actual[name])) for name, value in expected.items()}
    cosines = {name: cosine(*pair) for name, pair in pairs.items() if "float" in pair[0].dtype.name}
    measured = {name: value for name, value in cosines.items() if value is not None}
    single = [name for name in measured if pairs[name][0].size == 1 and measured[name]]
    numbers = {name: (float(pairs[name][0].item()), float(pairs[name][1].item())) for name in single}
    return Agreement(measured, *_equal_argmaxes(*next(iter(pairs.values()))), numbers)


def cosines_without_offsets(session: Session, feed: Values, expected: Mapping[str, Any]) -> dict[str, float]:
    """For each output that an offset dominates, returns the cosine once the mean over the last axis is subtracted."""
    wanted = {name: array for name, value in expected.items() if _offset_dominates(array := _as_array(value))}
    actual = session.run(feed, list(wanted)) if wanted else {}
    return {name: cosine(_centred(array), _centred(_as_array(actual[name]))) or 0 for name, array in wanted.items()}


def _offset_dominates(array: Any) -> bool:
    if "float" not in array.dtype.name or not array.size or array.shape[-1:] < (2,) or not np.isfinite(array).all():
        return False
    return bool(0 < np.square(_centred(array)).sum() < (1 - _OFFSET_SHARE) * np.square(array, dtype="float64").sum())


def _centred(array: Any) -> Any:
    return array - array.mean(-1, "float64", keepdims=True)


def cosine(expected: Any, actual: Any) -> float | None:
    """Returns 0 if the shapes differ or if NaNs and infinities have moved, and None if no element is finite."""
    if expected.shape != actual.shape:
        return 0
    wanted, got = expected.astype("float64").ravel(), actual.astype("float64").ravel()
    finite = np.isfinite(wanted)
    if not (finite.all() and np.isfinite(got).all()):
        if not np.isfinite(got[finite]).all() or not np.array_equal(wanted[~finite], got[~finite], equal_nan=True):
            return 0
        wanted, got = wanted[finite], got[finite]
    if not wanted.size:
        return None
    if np.array_equal(wanted, got):
        return 1
    # A BLAS call would start threads that spin while the next model is timed.
    product, *squares = (np.einsum("i,i", *pair) for pair in ((wanted, got), (wanted, wanted), (got, got)))
    return min(float(product / np.sqrt(squares).prod()), 1) if all(squares) else 0


def _equal_argmaxes(expected: Any, actual: Any) -> tuple[int, int]:
    """An output that is not a float holds labels already, so its elements are compared as they are."""
    if "float" in expected.dtype.name and expected.ndim and expected.size and actual.size:
        expected, actual = expected.argmax(-1), actual.argmax(-1)
    return int(np.sum(expected == actual)) if expected.shape == actual.shape else 0, expected.size


def _as_array(value: Any) -> Any:
    """Returns a tensor as it is, and the content of a sequence, a map or an optional as one flat array."""
    if isinstance(value, dict):
        return np.array([value[key] for key in sorted(value)])
    if isinstance(value, list) and value:
        return np.concatenate([_as_array(item).ravel() for item in value])
    return np.asarray([] if value is None else value)
