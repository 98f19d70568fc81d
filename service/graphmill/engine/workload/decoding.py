"""Makes a decoder's next step from a prompt, and a longer prompt."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.protocol import Values
from graphmill.engine.runtime.runner import Runner

LONG_PROMPT = 128
"""From about this many tokens on, the kernels' times grow in proportion."""


def next_token(prompt: Values, decoder: Runner) -> Values | None:
    """Returns the step that follows a decoder's prompt, where it spends most of its time. Other feeds give None."""
    with suppress(RunError):
        if _empty_cache(prompt) and (step := step_after(prompt, decoder.run(prompt))):
            decoder.time(step, 1)
            return step
    return None


def step_after(prompt: Values, outputs: Mapping[str, Any]) -> Values | None:
    """Returns an untried step from the outputs on a prompt, or None if the feed is no decoder's prompt.

    Each input of the cache is filled by the next output that has its shape, but for the empty axis.
    """
    if not (cache := _empty_cache(prompt)):
        return None
    unused, step = iter(outputs.values()), dict(prompt)
    for name in cache:
        matches = (output for output in unused if _fills(np.shape(output), prompt[name].shape))
        if (filled := next(matches, None)) is None:
            return None
        step[name] = filled
    length = step[cache[0]].shape[prompt[cache[0]].shape.index(0)]
    for name, array in prompt.items():
        if name in cache or not isinstance(array, np.ndarray):
            continue
        if name == "use_cache_branch":  # optimum's merged decoders read their cache only if this is set
            step[name] = np.ones_like(array)
        elif array.shape[-1:] == (length,) and "encoder" not in name:
            last = array[..., -1:] + array.dtype.type("position" in name)
            step[name] = np.concatenate([array, last], axis=-1) if "mask" in name.lower() else last
    return step


def long_prompt(prompt: Values, decoder: Runner) -> list[Values]:
    """Returns a short prompt's tokens repeated, if the decoder takes that. Kernels for one token may be slow on it."""
    shape = np.shape(prompt.get("input_ids", ()))
    if len(shape) != 2 or not 0 < 2 * shape[1] <= LONG_PROMPT:
        return []
    along = [name for name, array in prompt.items() if np.shape(array) == shape and "encoder" not in name]
    longer = prompt | {name: prompt[name].take(range(LONG_PROMPT), 1, mode="wrap") for name in along}
    with suppress(RunError):
        decoder.time(longer, 1)
        return [longer]
    return []


def _empty_cache(feed: Values) -> list[str]:
    return [name for name, array in feed.items() if isinstance(array, np.ndarray) and not array.size and array.ndim > 2]


def _fills(shape: tuple[int, ...], empty: tuple[int, ...]) -> bool:
    return len(shape) == len(empty) and all(dim in (0, size) for size, dim in zip(shape, empty, strict=True))
