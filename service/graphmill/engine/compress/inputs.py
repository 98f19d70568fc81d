"""Divides a job's samples into those that the search may see and those that judge its result."""

import hashlib
import pickle
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from random import Random

import numpy as np

from graphmill.engine.cost.testbed import TIMED_SAMPLES, Testbed
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import Model
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.runtime.runner import RunError, Runner, Values
from graphmill.engine.workload.samples import MAX_SAMPLES

_ENOUGH_SAMPLES = 32
_HELD_OUT_SHARE = 3 / 8
_GENERATED = 9


@dataclass(frozen=True)
class Inputs:
    search: list[Values]
    held_out: list[Values]
    timed: list[Values]
    can_calibrate: bool
    """Whether the search has the user's samples. Generated inputs must not shape the model."""
    warnings: list[JobWarning]


def choose_inputs(testbed: Testbed, original: Runner) -> Inputs:
    _refuse_nan(testbed.samples)
    samples = _distinct(_rows_of_one_batch(testbed.samples, testbed.original, original))
    feeds = (
        Random(0).sample(samples, len(samples)) if len(samples) > 1 else testbed.generate_feeds(original, _GENERATED)
    )
    count = max(round(_HELD_OUT_SHARE * len(feeds)), 1)
    search, held_out = (feeds, samples) if len(samples) == 1 else (feeds[count:] or feeds, feeds[:count])
    timed = (samples if len(samples) == 1 else search)[:TIMED_SAMPLES]
    steps = [step for feed in timed if (step := _next_token(feed, original))]
    warnings = _count_warnings(len(samples))
    if steps:
        message = "The samples are prompts with an empty cache. The model was timed and tuned on the token after them."
        warnings.append(JobWarning(code="timed_on_next_token", message=message))
    return Inputs(search, held_out, steps or timed, len(samples) > 1, warnings)


def _count_warnings(count: int) -> list[JobWarning]:
    if not count:
        message = (
            "There were no samples, so accuracy and time were judged on generated inputs, which may be unlike yours. "
            f"Only forms that need no data were used. Upload {_ENOUGH_SAMPLES} or more real inputs as samples."
        )
        return [JobWarning(code="compressed_without_samples", message=message)]
    message = (
        f"The number of distinct samples is {count}, so ranges may be too narrow and the accuracy figures are rough. "
        f"Upload {_ENOUGH_SAMPLES} or more."
    )
    return [JobWarning(code="few_samples", message=message)] if count < _ENOUGH_SAMPLES else []


def _refuse_nan(samples: Sequence[Values]) -> None:
    for number, feed in enumerate(samples, 1):
        for name, array in feed.items():
            if isinstance(array, np.ndarray) and array.dtype.kind == "f" and np.isnan(array).any():
                raise InvalidSpecError(
                    f"samples: input {name!r} of sample {number} holds NaN, on which no range can be calibrated and no "
                    "accuracy judged: correct or remove that sample"
                )


def _distinct(samples: Sequence[Values]) -> list[Values]:
    """A copy of a sample that the search saw would not be held out."""
    return list({hashlib.sha256(pickle.dumps(feed)).digest(): feed for feed in samples}.values())


def _rows_of_one_batch(samples: Sequence[Values], model: Model, original: Runner) -> Sequence[Values]:
    """If the file holds a single batch, each of its rows becomes a sample."""
    if len(samples) != 1 or not all(isinstance(array, np.ndarray) and array.ndim for array in samples[0].values()):
        return samples
    (batch,) = samples
    sizes = {len(array) for array in batch.values()}
    is_static = any(v.type.shape and isinstance(v.type.shape[0], int) for v in model.graph.inputs if v.name in batch)
    if len(sizes) != 1 or is_static or not (size := sizes.pop()):
        return samples
    step = -(-size // MAX_SAMPLES)
    rows = [{name: array[at : at + step] for name, array in batch.items()} for at in range(0, size, step)]
    with suppress(RunError):
        original.time(rows[0], 1)
        return rows
    return samples


def _next_token(prompt: Values, original: Runner) -> Values | None:
    """Returns the step that follows a decoder's prompt, where it spends most of its time. Other feeds give None.

    The empty inputs are the cache. Each is filled by the next output that has its shape, but for the empty axis.
    """
    arrays = {name: array for name, array in prompt.items() if isinstance(array, np.ndarray)}
    cache = [name for name, array in arrays.items() if not array.size and array.ndim > 2]
    if not cache:
        return None
    with suppress(RunError):
        outputs, step = iter(original.run(prompt).values()), dict(prompt)
        for name in cache:
            matches = (output for output in outputs if _fills(np.shape(output), arrays[name].shape))
            if (filled := next(matches, None)) is None:
                return None
            step[name] = filled
        length = step[cache[0]].shape[arrays[cache[0]].shape.index(0)]
        for name, array in arrays.items():
            if name not in cache and array.shape[-1:] == (length,):
                last = array[..., -1:].copy()
                step[name] = np.concatenate([array, last], axis=-1) if "mask" in name.lower() else last
        original.time(step, 1)
        return step
    return None


def _fills(shape: tuple[int, ...], empty: tuple[int, ...]) -> bool:
    return len(shape) == len(empty) and all(dim in (0, size) for size, dim in zip(shape, empty, strict=True))
