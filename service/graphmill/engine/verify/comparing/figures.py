"""Measures the largest error and the cosine between two models' values."""

from collections.abc import Sequence
from math import isfinite
from typing import Any

import numpy as np

from graphmill.engine.accuracy.metrics import are_alike, cosine
from graphmill.engine.report.comparison import TensorComparison


def compare_tensor(name: str, pairs: Sequence[tuple[Any, Any]], *, agrees: bool) -> TensorComparison:
    """Returns the worst figures over the runs. Each pair has the first model's value, and then the second's."""
    figures = [_figures(*pair) for pair in pairs]
    error = max(error for error, _ in figures)
    lowest = min((found for _, found in figures if found is not None), default=None)
    return TensorComparison(name=name, agrees=agrees, max_error=error if isfinite(error) else None, cosine=lowest)


def _figures(expected: Any, actual: Any) -> tuple[float, float | None]:
    are_numbers = all(isinstance(value, np.ndarray) and value.dtype.kind not in "OSUc" for value in (expected, actual))
    if not are_numbers or expected.shape != actual.shape:
        return np.inf, None
    first, second = (value.astype("float64").ravel() for value in (expected, actual))
    finite = np.isfinite(first) & np.isfinite(second)
    error = float(np.abs(first[finite] - second[finite]).max(initial=0)) if are_alike(first, second) else np.inf
    first, second = first[finite], second[finite]
    return error, cosine(first, second) if first.any() and second.any() else None
