"""Applies metrics to a model's outputs on one sample. This runs in the subprocess, since outputs can be very large."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from graphmill.engine.accuracy.metrics import Array, Distance, Metric, SampleLoss, are_alike, is_float

View = Literal["plain", "centred", "logits", "answers", "scores"]

_MASKED = 1e9
"""A mask fills its places with numbers of at least this size, which would hide all others."""
_LEAST_PROBABILITY = 1e-12
_LEAST_ROW = 16
"""A shorter row would lose much of its content with its mean."""


@dataclass(frozen=True, eq=False)
class OutputSlice:
    """An output, or a stretch of it, with what is needed to read it."""

    output: str
    kind: str
    reason: str
    span: tuple[int, int, int] | None = None
    """The axis, the start and the end of the stretch."""
    axis: int = -1
    """The axis of the classes."""
    also: tuple[str, ...] = ()
    """The other kinds whose limits hold too."""
    offset: Array | None = None
    """What all samples have in common along the last axis, if that hides the rest."""
    spread: float | None = None
    """For an output of a few numbers, their typical distance from the offset."""
    margin: float = 1
    """The mean difference between the best two classes."""
    background: int | None = None
    """For a detector's logits, the class that stands for no object."""
    has_queries: bool = False
    """Whether the rows are a detector's queries, which trade objects at the least error. Their order does not count."""
    gain: float = 1
    """Scores that stay low on every sample are magnified by this."""
    is_cache: bool = False
    column_axis: int | None = None
    """For boxes, the axis of the coordinates. Each has its own cosine, since positions would hide sizes."""

    @property
    def name(self) -> str:
        if self.span is None:
            return self.output
        axis, start, end = self.span
        return f"{self.output}[{':, ' * axis}{start}:{end}]"

    def of(self, array: Array) -> Any:
        if self.span is None:
            return array
        axis, start, end = self.span
        return array[(*[slice(None)] * axis, slice(start, end))]

    def logits(self, array: Array) -> Any:
        """Returns one row for each position. A single logit is that of one class against another."""
        rows = np.moveaxis(np.atleast_1d(array), self.axis, -1)
        rows = rows.reshape(-1, rows.shape[-1])
        if self.kind == "probabilities":
            rows = np.hstack([rows, 1 - rows]) if rows.shape[1] == 1 else rows
            return np.log(np.maximum(rows, _LEAST_PROBABILITY))
        return np.hstack([rows, np.zeros_like(rows)]) if rows.shape[1] == 1 else rows

    def scores(self, array: Array) -> Any:
        if self.kind not in ("logits", "probabilities"):
            return array * self.gain
        if self.background is None:
            scores = np.tanh(array / 2) / 2 + 0.5 if self.kind == "logits" else array
        else:
            logits = self.logits(array).reshape(array.shape)
            weights = np.exp(logits - logits.max(-1, keepdims=True))
            scores = np.delete(weights / weights.sum(-1, keepdims=True), self.background, -1)
        return self.gain * (np.sort(scores, -2) if self.has_queries else scores)

    def view(self, view: View, expected: Array, actual: Array) -> list[tuple[Array, Array]]:
        """Returns both arrays as a metric takes them. If there are several pairs, their figures are averaged."""
        if view == "plain" or not is_float(expected):
            return [(expected, actual)]
        if not np.abs(expected).max() < _MASKED:
            masked = ~(np.abs(expected) < _MASKED) & ~(np.abs(actual) < _MASKED)
            if masked.all():
                return []
            fill = np.where(expected > 0, _MASKED, -_MASKED) * (view != "centred" and self.kind == "logits")
            expected, actual = np.where(masked, fill, expected), np.where(masked, fill, actual)
        if view == "scores":
            return [(self.scores(expected), self.scores(actual))]
        if view == "logits":
            return [(self.logits(expected), self.logits(actual))]
        if view == "answers":
            return [(self.logits(expected) / self.margin, self.logits(actual) / self.margin)]
        if self.column_axis is not None and self.spread is None:
            columns = (np.moveaxis(array, self.column_axis, 0) for array in (expected, actual))
            return [_centred(before.ravel(), after.ravel()) for before, after in zip(*columns, strict=True)]
        if self.spread is not None:
            # A cosine of a few numbers says little. This pair has about that of all samples as one vector.
            error = (actual - expected).ravel()
            return [(np.append(np.zeros_like(error), self.spread), np.append(error, self.spread))]
        if self.offset is not None and self.offset.shape == expected.shape[-1:]:
            expected, actual = expected - self.offset, actual - self.offset
        return [_centred(expected, actual)]


@dataclass(frozen=True, eq=False)
class Check:
    """One figure to measure."""

    name: str
    part: OutputSlice
    metric: Metric
    view: View = "plain"
    allowed: float | None = None
    """The largest mean loss. A check without one is only reported."""
    is_stand_in: bool = False
    """Whether it takes the place of the user's metric while each layer's error is measured."""

    @property
    def guides_search(self) -> bool:
        return self.is_stand_in or (self.allowed is not None and isinstance(self.metric, Distance))


def measure_run(
    session: Any,
    feed: Mapping[str, Any],
    expected: Mapping[str, Any],
    label: Any,
    checks: Sequence[Check],
    names: Mapping[str, str],
) -> dict[str, SampleLoss]:
    """Runs the session, whose name for each output is in `names`, and measures its outputs."""
    found = session.run(feed, list(dict.fromkeys(names.values())))
    actual = {name: found[theirs] for name, theirs in names.items()}
    return measure(feed, expected, actual, label, checks)


def measure(
    feed: Mapping[str, Any], expected: Mapping[str, Any], actual: Mapping[str, Any], label: Any, checks: Sequence[Check]
) -> dict[str, SampleLoss]:
    """Returns the measurements by the names of the checks. Those of checks that share a name are averaged."""
    found: dict[str, list[SampleLoss]] = defaultdict(list)
    by_output = defaultdict(list)
    for check in checks:
        by_output[check.part.output].append(check)
    with np.errstate(all="ignore"):
        for name, own in by_output.items():
            before, after = as_array(expected[name]), as_array(actual[name])
            pair = without_padding(feed, before, after) if before.shape == after.shape else None
            pair = pair if pair and are_alike(*pair) else None
            for check in own:
                if isinstance(check.metric, Distance):
                    found[check.name] += _distances(check, check.metric, pair)
                else:
                    figure = check.metric.measure(np.asarray(label) if check.metric.takes_labels else before, after)
                    found[check.name].append(SampleLoss(None if figure is None else -float(figure)))
    return {name: _mean(measurements) for name, measurements in found.items() if measurements}


def as_array(value: Any) -> Array:
    """Returns a tensor, a sequence, a map or an optional as one array. Narrow floats become float32."""
    if isinstance(value, dict):
        return np.array([value[key] for key in sorted(value)])
    if isinstance(value, list) and value:
        items = [as_array(item) for item in value]
        return np.stack(items) if isinstance(value[0], dict) else np.concatenate([item.ravel() for item in items])
    array = np.asarray([] if value is None else value)
    return array.astype("float32") if is_float(array) and array.itemsize < 4 else array


def _distances(check: Check, metric: Distance, pair: tuple[Array, Array] | None) -> list[SampleLoss]:
    if pair is None:
        return [SampleLoss(metric.worst, metric.worst)]
    expected, actual = map(check.part.of, pair)
    found = []
    for before, after in check.part.view(check.view, expected, actual) if expected.size else []:
        figures = metric.assess(before, after)
        is_finite = np.isfinite([figure or 0 for figure in figures]).all()
        found.append(figures if is_finite else SampleLoss(metric.worst, metric.worst))
    return found


def _mean(found: Sequence[SampleLoss]) -> SampleLoss:
    losses = [one.loss for one in found if one.loss is not None]
    others = (sum(column) / len(found) for column in zip(*(one[1:] for one in found), strict=True))
    return SampleLoss(sum(losses) / len(losses) if losses else None, *others)


def _centred(expected: Array, actual: Array) -> tuple[Array, Array]:
    """Takes the original's mean from both, so that a shift counts as an error."""
    mean = expected.mean(-1 if expected.shape[-1:] >= (_LEAST_ROW,) else None, keepdims=True)
    centred = expected - mean
    is_flat = expected.size < _LEAST_ROW or np.abs(centred).max() <= 1e-5 * np.abs(mean).max()
    return (expected, actual) if is_flat else (centred, actual - mean)


def without_padding(feed: Mapping[str, Any], expected: Array, actual: Array) -> tuple[Array, Array]:
    """Nobody reads the outputs at padded positions. They would thin out the errors, or add their own."""
    name = "decoder_attention_mask" if "decoder_input_ids" in feed else "attention_mask"
    mask = feed.get(name, feed.get("input_mask"))
    if not isinstance(mask, np.ndarray) or expected.ndim != 3 or mask.shape != expected.shape[:2]:
        return expected, actual
    is_padded = mask.min(initial=1) == 0 and mask.max(initial=0) == 1
    return (expected[mask == 1][None], actual[mask == 1][None]) if is_padded else (expected, actual)
