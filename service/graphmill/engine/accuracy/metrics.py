"""What a metric is, the built-in ones, and how one is found by its name. Metrics run in the subprocess."""

from abc import ABC, abstractmethod
from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphmill.engine.errors import InvalidSpecError, did_you_mean

Array = NDArray[Any]

ENTRY_POINT_GROUP = "graphmill.metrics"
_LEAST_SCORE = 0.1
"""A score matters if either model puts it above this."""
_RIVALS = 4
"""The number of leading classes whose errors stand for the error between the best two."""


class Metric(ABC):
    """Gives a figure for one sample. Means, intervals and budgets are computed from these figures."""

    name: str
    takes_labels = False
    """Whether `measure` gets the sample's label in place of the original's output."""

    @abstractmethod
    def measure(self, expected: Array, actual: Array) -> float | None:
        """Returns how good the `actual` output is. Higher is better. None leaves the sample out."""


class Distance(Metric):
    """A built-in metric of the default budget. Its figure is a loss, which is 0 for equal outputs."""

    title: str
    worst = 1.0
    """The loss if the shapes differ, or if a NaN or an infinity has moved."""
    power = 1
    """The loss to this power grows like the variance of the error."""
    is_similarity = False
    """Whether users see 1 minus the loss."""

    def surprise(self, expected: Array, actual: Array) -> float:
        """Returns what a less lucky sample could lose besides, at the same error."""
        return 0

    def stand_in(self, expected: Array, actual: Array, loss: float | None) -> float:
        """Returns a figure like the loss that any error moves, however small it is."""
        return loss or 0


class Cosine(Distance):
    name, title, is_similarity = "cosine", "cosine", True

    def measure(self, expected: Array, actual: Array) -> float | None:
        found = cosine(expected, actual)
        return None if found is None else 1 - found


class ScaleError(Distance):
    name, title, power = "scale_error", "scale", 2

    def measure(self, expected: Array, actual: Array) -> float:
        before, after = (sqrt(_dot(array, array)) for array in (expected, actual))
        return abs(after - before) / max(before, after) if before != after else 0


class KullbackLeibler(Distance):
    """Takes logits with one row for each position."""

    name, title, worst = "kl", "KL divergence", 100

    def measure(self, expected: Array, actual: Array) -> float:
        before, after = (logits - logits.max(-1, keepdims=True) for logits in (expected, actual))
        weights = np.exp(before)
        total, new_total = weights.sum(-1, "float64"), np.exp(after).sum(-1, "float64")
        rows = (weights * (before - after)).sum(-1, "float64") / total + np.log(new_total / total)
        return max(float(rows.mean()), 0)

    def surprise(self, expected: Array, actual: Array) -> float:
        """A confident model loses nearly all on its rare ties, which a few samples can miss. This adds one tie."""
        return margin_variance(expected, actual) / 8 / len(expected)

    def stand_in(self, expected: Array, actual: Array, loss: float | None) -> float:
        return (loss or 0) + self.surprise(expected, actual) / 10


class ScoreError(Distance):
    """The root mean square change of the scores, each weighted by how far it is above the least that matters."""

    name, title, power = "score_error", "scores", 2

    def measure(self, expected: Array, actual: Array, least: float = _LEAST_SCORE) -> float | None:
        matter = (expected > least) | (actual > least)
        before, after = expected[matter].astype("float64"), actual[matter].astype("float64")
        weights = np.maximum(before, after) - least
        return sqrt((weights * (after - before) ** 2).sum() / weights.sum()) if weights.sum() > 0 else None

    def stand_in(self, expected: Array, actual: Array, loss: float | None) -> float:
        return loss or self.measure(expected, actual, float(expected.max()) / 4) or 0


class Top1(Distance):
    """Takes one row of floats for each position, or the answers themselves."""

    name, title, power, is_similarity = "top1", "top-1", 2, True

    def measure(self, expected: Array, actual: Array) -> float:
        return float(np.mean(_answers(expected) != _answers(actual)))

    def surprise(self, expected: Array, actual: Array) -> float:
        """The positions of one sample tend to change together, so more than one is added."""
        return 1 / sqrt(len(expected) if is_float(expected) else expected.size)

    def stand_in(self, expected: Array, actual: Array, loss: float | None) -> float:
        """Returns the expected share of changes, if the margins between the best two are spread evenly near 0.

        The rows must be in units of the typical margin.
        """
        return 0.4 * sqrt(margin_variance(expected, actual)) if is_float(expected) else loss or 0


class Accuracy(Metric):
    """The share of right answers. A negative label, such as -100, marks a position that does not count."""

    name, takes_labels = "accuracy", True

    def measure(self, expected: Array, actual: Array) -> float | None:
        answers = _class_indices(expected, actual) if is_float(actual) else actual
        if answers.size != expected.size:
            raise ValueError(f"a label has the shape {list(expected.shape)}, but the output has {list(actual.shape)}")
        labels, answers = expected.ravel(), answers.ravel()
        if labels.dtype.kind in "OSU":
            if answers.dtype.kind not in "OSU":
                raise ValueError("the labels are text, but must be the numbers of the classes")
            return float(np.mean(labels.astype(str) == answers.astype(str)))
        counted = labels >= 0
        return float(np.mean(labels[counted] == answers[counted])) if counted.any() else None


COSINE, SCALE_ERROR, KL, SCORE_ERROR, TOP1 = Cosine(), ScaleError(), KullbackLeibler(), ScoreError(), Top1()


def find_metric(name: str) -> Metric:
    """Returns `accuracy`, or the metric of an installed package."""
    from importlib.metadata import entry_points

    if name == Accuracy.name:
        return Accuracy()
    entries = entry_points(group=ENTRY_POINT_GROUP)
    if name not in entries.names:
        hint = did_you_mean(name, [Accuracy.name, *entries.names])
        raise InvalidSpecError(f"compress.metric: no metric {name!r} is installed{hint}")
    metric: Metric = entries[name].load()()
    metric.name = name
    return metric


def cosine(expected: Array, actual: Array) -> float | None:
    """Returns the cosine of the finite elements. It is None if there are none, and 0 if the arrays are not alike."""
    if not are_alike(expected, actual):
        return 0
    wanted, got = expected.ravel(), actual.ravel()
    if not (finite := np.isfinite(wanted)).all():
        wanted, got = wanted[finite], got[finite]
    if not wanted.size:
        return None
    wanted, got = wanted.astype("float64"), got.astype("float64")
    lengths = sqrt(_dot(wanted, wanted)) * sqrt(_dot(got, got))
    return 1 if np.array_equal(wanted, got) else min(max(_dot(wanted, got) / lengths, -1), 1) if lengths else 0


def are_alike(expected: Array, actual: Array) -> bool:
    """Checks that the shapes are equal, and that NaNs and infinities are in the same places."""
    if expected.shape != actual.shape:
        return False
    if not is_float(expected) and not is_float(actual):
        return True
    odd = ~(np.isfinite(expected) & np.isfinite(actual))
    return not odd.any() or np.array_equal(expected[odd].astype(float), actual[odd].astype(float), equal_nan=True)


def margin_variance(expected: Array, actual: Array) -> float:
    """Returns the mean squared error of the difference between two leading classes of a row."""
    rows, left, errors = np.arange(len(expected)), expected.copy(), []
    for _ in range(min(_RIVALS, expected.shape[-1])):  # much faster than a partition of long rows
        best = left.argmax(-1)
        errors.append(actual[rows, best].astype("float64") - expected[rows, best])
        left[rows, best] = -np.inf
    return 2 * float(np.var(errors, axis=0, ddof=1).mean()) if len(errors) > 1 else 0


def is_float(array: Array) -> bool:
    return "float" in array.dtype.name


def _dot(first: Array, second: Array) -> float:
    """A BLAS call would start threads that spin while the next model is timed."""
    return float(np.einsum("i,i", first.ravel(), second.ravel(), dtype="float64"))


def _answers(array: Array) -> Any:
    return array.argmax(-1) if is_float(array) else array


def _class_indices(labels: Array, output: Array) -> Any:
    """The classes are on the axis that the labels lack. One number for each label is a logit, or else a probability."""
    if output.size == labels.size:
        return output > 0.5
    axes = [axis for axis in range(output.ndim) if output.size == labels.size * output.shape[axis]]
    return output.argmax(axes[-1] if axes else -1)
