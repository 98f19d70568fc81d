"""Finds the samples that a lossy model changed most, and sets its answers beside the original's.

`describe_change` runs in the subprocess, so this imports nothing of the report.
"""

from collections.abc import Mapping, Sequence
from heapq import nlargest
from operator import itemgetter
from typing import Any

import numpy as np

from graphmill.engine.accuracy.measuring import Check, OutputSlice, as_array, without_padding
from graphmill.engine.accuracy.metrics import TOP1, Array, Distance, SampleLoss, is_float

_MOST_SAMPLES, _MOST_ANSWERS, _MOST_CHARACTERS = 5, 3, 200


def most_changed(checks: Sequence[Check], measured: Sequence[Mapping[str, SampleLoss]]) -> list[tuple[int, Check]]:
    """Returns the positions of the worst samples, each with the check whose limit it used most.

    Those with another best class come first, even if no limit applies to that.
    """
    limited = [(check, check.metric.power) for check in checks if check.allowed and isinstance(check.metric, Distance)]
    of_answers = {check.part: check.name for check in checks if check.metric is TOP1 and not check.is_stand_in}

    def loss(sample: Mapping[str, SampleLoss], name: str) -> float:
        return (sample[name].loss or 0) if name in sample else 0

    worst = []
    for position, sample in enumerate(measured):
        ranked = [
            (loss(sample, of_answers.get(check.part, "")), (lost / (check.allowed or 1)) ** power, position, check)
            for check, power in limited
            if not check.part.is_cache and (lost := loss(sample, check.name)) > 0
        ]
        worst += nlargest(1, ranked, key=itemgetter(0, 1))
    return [(position, check) for *_, position, check in nlargest(_MOST_SAMPLES, worst, key=itemgetter(0, 1))]


def describe_change(
    session: Any,
    name: str,
    feed: Mapping[str, Any],
    label: Any,
    expected: Mapping[str, Any],
    check: Check,
    loss: float,
    output: str,
) -> dict[str, Any]:
    """Returns the fields of a `ChangedSample`. `output` is the session's name for the checked output."""
    assert isinstance(check.metric, Distance)
    part, actual = check.part, session.run(feed, [output])[output]
    before, after = as_array(expected[part.output]), as_array(actual)
    with np.errstate(all="ignore"):
        if before.shape != after.shape:
            answers = {side: [_answer("shape", list(array.shape))] for side, array in _sides(before, after)}
        elif check.view in ("logits", "answers") and is_float(before):
            answers = _best_classes(part, *map(part.of, without_padding(feed, before, after)))
        else:
            pair = map(part.of, without_padding(feed, before, after))
            old, new = map(part.scores, pair) if check.view == "scores" else pair
            answers = _farthest(old, new, _gain(check))
    has_label = label is not None and np.size(label) == 1
    fields = {
        "sample": name[:_MOST_CHARACTERS],
        "label": str(np.asarray(label).item())[:_MOST_CHARACTERS] if has_label else None,
        "output": part.name,
        "figure": check.metric.name,
        "value": 1 - loss if check.metric.is_similarity else loss,
    }
    return fields | answers


def _best_classes(part: OutputSlice, before: Array, after: Array) -> dict[str, Any]:
    """Returns the likeliest classes at the position that moved most. One whose best class changed comes first."""
    old, new = (_softmax(part.logits(array)) for array in (before, after))
    moved = np.abs(old - new).sum(-1) + 2 * (old.argmax(-1) != new.argmax(-1))
    position = int(moved.argmax())
    best = {
        side: [_answer(f"class {index}", row[index]) for index in np.argsort(-row, kind="stable")[:_MOST_ANSWERS]]
        for side, row in _sides(old[position], new[position])
    }
    if np.atleast_1d(before).shape[part.axis] == 1:  # a single logit is that of the class against all else
        best = {side: [_answer("probability", row[0])] for side, row in _sides(old[position], new[position])}
    return {"position": position if len(old) > 1 else None, "are_probabilities": True, **best}


def _farthest(before: Array, after: Array, gain: float) -> dict[str, Any]:
    """Returns the elements that differ most. Elements that are not floats count only as equal or not."""
    moved = np.asarray(before != after, "float32")
    if is_float(before):
        is_same = (before == after) | (np.isnan(before) & np.isnan(after))
        moved = np.where(is_same, 0, np.nan_to_num(np.abs(after - before), nan=np.inf))
        before, after = before / gain, after / gain
    flat = moved.ravel()
    places = [np.unravel_index(at, moved.shape) for at in np.argsort(-flat, kind="stable")[:_MOST_ANSWERS] if flat[at]]
    return {
        side: [_answer(str([int(index) for index in place]), array[place]) for place in places]
        for side, array in _sides(before, after)
    }


def _gain(check: Check) -> float:
    return check.part.gain if check.view == "scores" else 1


def _sides(before: Array, after: Array) -> list[tuple[str, Array]]:
    return [("original", before), ("result", after)]


def _softmax(rows: Array) -> Any:
    weights = np.exp(rows - rows.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _answer(name: str, value: Any) -> dict[str, Any]:
    is_number = isinstance(value, float | np.floating) and np.isfinite(value)
    return {"name": name, "value": float(f"{value:.6g}") if is_number else str(value)[:_MOST_CHARACTERS]}
