"""Measures the largest error and the cosine between two models' values."""

from collections.abc import Sequence
from math import isfinite
from typing import Any

import numpy as np

from graphmill.engine.report.comparison import TensorComparison


def compare_tensor(name: str, pairs: Sequence[tuple[Any, Any]], *, agrees: bool) -> TensorComparison:
    """Returns the worst figures over the runs. Each pair has the first model's value, and then the second's."""
    figures = [_figures(*pair) for pair in pairs]
    error = max(error for error, _ in figures)
    cosine = min((cosine for _, cosine in figures if cosine is not None), default=None)
    return TensorComparison(name=name, agrees=agrees, max_error=error if isfinite(error) else None, cosine=cosine)


def _figures(expected: Any, actual: Any) -> tuple[float, float | None]:
    are_numbers = all(isinstance(value, np.ndarray) and value.dtype.kind not in "OSUc" for value in (expected, actual))
    if not are_numbers or expected.shape != actual.shape:
        return np.inf, None
    first, second = (value.astype("float64").ravel() for value in (expected, actual))
    finite = np.isfinite(first) & np.isfinite(second)
    is_misplaced = not np.array_equal(first[~finite], second[~finite], equal_nan=True)
    first, second = first[finite], second[finite]
    with np.errstate(all="ignore"):
        cosine = float(first @ second / np.linalg.norm(first) / np.linalg.norm(second))
        error = np.inf if is_misplaced else float(np.abs(first - second).max(initial=0))
    return error, max(min(cosine, 1), -1) if isfinite(cosine) else None
