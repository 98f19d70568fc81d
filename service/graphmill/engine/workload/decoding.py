"""Makes a decoder's next step from a prompt, and a longer prompt."""

from contextlib import suppress

import numpy as np

from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.protocol import Values
from graphmill.engine.runtime.runner import Runner

LONG_PROMPT = 128
"""From about this many tokens on, the kernels' times grow in proportion."""


def next_token(prompt: Values, decoder: Runner) -> Values | None:
    """Returns the step that follows a decoder's prompt, where it spends most of its time. Other feeds give None.

    The empty inputs are the cache. Each is filled by the next output that has its shape, but for the empty axis.
    """
    arrays = {name: array for name, array in prompt.items() if isinstance(array, np.ndarray)}
    cache = [name for name, array in arrays.items() if not array.size and array.ndim > 2]
    if not cache:
        return None
    with suppress(RunError):
        outputs, step = iter(decoder.run(prompt).values()), dict(prompt)
        for name in cache:
            matches = (output for output in outputs if _fills(np.shape(output), arrays[name].shape))
            if (filled := next(matches, None)) is None:
                return None
            step[name] = filled
        length = step[cache[0]].shape[arrays[cache[0]].shape.index(0)]
        for name, array in arrays.items():
            if name == "use_cache_branch":  # optimum's merged decoders read their cache only if this is set
                step[name] = np.ones_like(array)
            elif name not in cache and array.shape[-1:] == (length,) and "encoder" not in name:
                last = array[..., -1:] + array.dtype.type("position" in name)
                step[name] = np.concatenate([array, last], axis=-1) if "mask" in name.lower() else last
        decoder.time(step, 1)
        return step
    return None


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


def _fills(shape: tuple[int, ...], empty: tuple[int, ...]) -> bool:
    return len(shape) == len(empty) and all(dim in (0, size) for size, dim in zip(shape, empty, strict=True))
