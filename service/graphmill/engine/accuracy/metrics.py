"""What a metric is, the built-in ones, and how one is found by its name. Metrics run in the subprocess."""

from abc import ABC, abstractmethod
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphmill.engine.errors import InvalidSpecError, did_you_mean

Array = NDArray[Any]

ENTRY_POINT_GROUP = "graphmill.metrics"
_LEAST_SCORE = 0.1
"""A score matters if either model puts it above this."""
_RIVALS = 4
"""The number of leading classes whose errors stand for the error between the best two."""


class SampleLoss(NamedTuple):
    loss: float | None
    """None leaves the sample out. For a metric that is no `Distance`, this is the figure with its sign changed."""
    stand_in: float = 0
    """A figure like the loss that any error moves, however small it is."""
    surprise: float = 0
    """What a less lucky sample could lose besides, at the same error."""
    ties: float = 0
    """How many near ties the sample has. The more were seen, the less another one can surprise."""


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

    def assess(self, expected: Array, actual: Array) -> SampleLoss:
        loss = self.measure(expected, actual)
        return SampleLoss(loss, loss or 0)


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

    def assess(self, expected: Array, actual: Array) -> SampleLoss:
        """A confident model loses nearly all on its rare ties, which few samples can miss. The surprise is one tie."""
        loss, (margins, variances) = self.measure(expected, actual), _margins(expected, actual)
        at_a_tie = variances / 8 / len(expected)
        saturation = np.clip(margins / 2, 1, 4)  # a text classifier's logits move far less when it is sure
        ties = (1 - np.tanh(margins / 2) ** 2).sum()
        return SampleLoss(loss, loss + float(at_a_tie.mean()) / 10, float((saturation * at_a_tie).mean()), float(ties))


class ScoreError(Distance):
    """The root mean square change of the scores, each weighted by how far it is above the least that matters."""

    name, title, power = "score_error", "scores", 2

    def measure(self, expected: Array, actual: Array, least: float = _LEAST_SCORE) -> float | None:
        matter = (expected > least) | (actual > least)
        before, after = expected[matter].astype("float64"), actual[matter].astype("float64")
        weights = np.maximum(before, after) - least
        return sqrt((weights * (after - before) ** 2).sum() / weights.sum()) if weights.sum() > 0 else None

    def assess(self, expected: Array, actual: Array) -> SampleLoss:
        loss = self.measure(expected, actual)
        return SampleLoss(loss, loss or self.measure(expected, actual, float(expected.max()) / 4) or 0)


class Top1(Distance):
    """Takes one row of floats for each position, or the answers themselves."""

    name, title, power, is_similarity = "top1", "top-1", 2, True

    def measure(self, expected: Array, actual: Array) -> float:
        return float(np.mean(_answers(expected) != _answers(actual)))

    def assess(self, expected: Array, actual: Array) -> SampleLoss:
        """The stand-in is the share of changes to expect, for rows in units of the typical margin of the best class.

        The positions of one sample tend to change together, so the surprise is more than one of them.
        """
        loss = self.measure(expected, actual)
        if not is_float(expected):
            return SampleLoss(loss, loss, 1 / sqrt(expected.size))
        return SampleLoss(loss, 0.4 * sqrt(_margins(expected, actual)[1].mean()), 1 / sqrt(len(expected)))


class Accuracy(Metric):
    """The share of right answers. A negative label, such as -100, marks a position that does not count."""

    name, takes_labels = "accuracy", True

    def __init__(self, kind: str, axis: int) -> None:
        """Takes the kind of the output, and the axis that is likely to have its classes."""
        self._kind, self._axis = kind, axis

    def measure(self, expected: Array, actual: Array) -> float | None:
        answers, classes = self._answers(expected, actual) if is_float(actual) else (actual, None)
        if answers.size != expected.size:
            raise ValueError(f"a label has the shape {list(expected.shape)}, but the output has {list(actual.shape)}")
        labels, answers = expected.ravel(), answers.ravel()
        if labels.dtype.kind in "OSU":
            if answers.dtype.kind not in "OSU":
                raise ValueError("the labels are text, but must be the numbers of the classes")
            return float(np.mean(labels.astype(str) == answers.astype(str)))
        if classes and labels.max(initial=0) >= classes:
            raise ValueError(f"a label is {labels.max():g}, but the output has the classes 0 to {classes - 1}")
        counted = labels >= 0
        return float(np.mean(labels[counted] == answers[counted])) if counted.any() else None

    def _answers(self, labels: Array, output: Array) -> tuple[Any, int]:
        """Returns the best classes, and how many there are. They are on the axis that the labels lack, or are two."""
        if output.size == labels.size:
            is_one_row = output.size > 1 and output.size == output.shape[self._axis]
            if self._kind in ("logits", "probabilities") and is_one_row and np.count_nonzero(labels) == 1:
                raise ValueError("a label is one-hot, but must be the number of its class")
            return output > (0.5 if self._kind in ("probabilities", "scores") else 0), 2

        def fit(axis: int) -> tuple[bool, bool, bool, int]:
            rest = [size for place, size in enumerate(output.shape) if place != axis and size != 1]
            has_size = output.size == labels.size * output.shape[axis]
            return has_size, rest == list(labels.squeeze().shape), axis == self._axis % output.ndim, axis

        axis = max(range(output.ndim), key=fit, default=-1)
        return output.argmax(axis), np.atleast_1d(output).shape[axis]


COSINE, SCALE_ERROR, KL, SCORE_ERROR, TOP1 = Cosine(), ScaleError(), KullbackLeibler(), ScoreError(), Top1()


def find_metric(name: str, kind: str, axis: int) -> Metric:
    """Returns `accuracy` for an output of this kind, or the metric of an installed package."""
    from importlib.metadata import entry_points

    if name == Accuracy.name:
        return Accuracy(kind, axis)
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


def _margins(expected: Array, actual: Array) -> tuple[Array, Array]:
    """Returns for each row the lead of its best class, and the variance of the error in such a lead."""
    rows, left, leading = np.arange(len(expected)), expected.copy(), []
    for _ in range(min(_RIVALS, expected.shape[-1])):  # much faster than a partition of long rows
        leading.append(left.argmax(-1))
        left[rows, leading[-1]] = -np.inf
    before, after = (logits[rows, np.array(leading)].astype("float64") for logits in (expected, actual))
    return before[0] - before[1], 2 * np.var(after - before, axis=0, ddof=1)


def is_float(array: Array) -> bool:
    return "float" in array.dtype.name


def _dot(first: Array, second: Array) -> float:
    """A BLAS call would start threads that spin while the next model is timed."""
    return float(np.einsum("i,i", first.ravel(), second.ravel(), dtype="float64"))


def _answers(array: Array) -> Any:
    return array.argmax(-1) if is_float(array) else array
