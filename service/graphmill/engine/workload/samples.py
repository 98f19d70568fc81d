"""Samples, lazy sequences of them, and how the user's arrays become a feed that a model takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from random import Random
from typing import Literal, NamedTuple, overload

import numpy as np

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import Array, Model, Value
from graphmill.engine.ir.dtypes import numpy_dtype
from graphmill.engine.runtime.protocol import Values
from graphmill.engine.shapes.sample_sizes import require_fit
from graphmill.engine.workload.trial_shapes import element_type

Origin = Literal["user", "generated", "next_token"]
"""Where samples come from. `next_token` samples are a decoder's steps after the user's prompts."""


class Sample(NamedTuple):
    name: str
    """How a message refers to it, such as `sample 'short'` or `row 17`."""
    feed: Values
    label: Array | None = None
    """For a row of a batch, this keeps a first axis of 1, as the feed does."""


@dataclass(frozen=True)
class Samples(Sequence[Sample]):
    """A sequence that reads a sample each time that it is asked for. Slicing and drawing read none."""

    read: Callable[[int], Sample]
    indices: Sequence[int]
    origin: Origin = "user"

    @staticmethod
    def of(feeds: Sequence[Values], origin: Origin) -> "Samples":
        return Samples(lambda index: Sample(f"input {index + 1}", feeds[index]), range(len(feeds)), origin)

    def __len__(self) -> int:
        return len(self.indices)

    @overload
    def __getitem__(self, at: int) -> Sample: ...
    @overload
    def __getitem__(self, at: slice) -> "Samples": ...
    def __getitem__(self, at: int | slice) -> "Sample | Samples":
        return replace(self, indices=self.indices[at]) if isinstance(at, slice) else self.read(self.indices[at])

    def take(self, places: Sequence[int]) -> "Samples":
        return replace(self, indices=[self.indices[place] for place in places])

    def draw(self, count: int) -> "Samples":
        return self if count >= len(self) else self.take(self.places(count))

    def places(self, count: int) -> Sequence[int]:
        """Draws up to `count` places: the first, and one from each further equal stretch. The draw is seeded.

        A fixed step would meet only some classes in a file whose classes take turns.
        """
        if count >= len(self):
            return range(len(self))
        rng, bounds = Random(0), (place * len(self) // max(count, 1) for place in range(count + 1))
        return [start and rng.randrange(start, end) for start, end in pairwise(bounds)]

    def extremes(self, count: int) -> list[int]:
        """Returns the places of the smallest and the largest sample, and of those with the lowest and highest value.

        An even draw is added while they are fewer than `count`.
        """
        figures = np.array([_extent(sample.feed) for sample in self])
        places = {*figures[:, :2].argmin(axis=0).tolist(), *figures[:, ::2].argmax(axis=0).tolist()}
        drawn = [place for place in self.places(count) if place not in places]
        return sorted([*places, *drawn[: max(count - len(places), 0)]])

    def map(self, change: Callable[[Sample], Sample]) -> "Samples":
        return replace(self, read=lambda index: change(self.read(index)))

    def feeds(self) -> list[Values]:
        """Reads all the feeds into memory, so draw first."""
        return [sample.feed for sample in self]


def _extent(feed: Values) -> tuple[int, float, float]:
    """Returns the number of elements, and the lowest and the highest value: of the floats, if there are any."""
    arrays = [value for value in feed.values() if isinstance(value, np.ndarray) and value.size]
    numbers = [one for one in arrays if one.dtype.kind == "f"] or [one for one in arrays if one.dtype.kind in "iu"]
    bounds = np.array([(one.min(), one.max()) for one in numbers] or [(0, 0)], "float64")
    return sum(one.size for one in arrays), bounds.min(), bounds.max()


def fitted(sample: Sample, model: Model, batch: int | None = None) -> Sample:
    """Returns the sample with a feed for the model. Rows are repeated where the model takes a new, larger `batch`.

    Dims that share a name may differ, as they do in a decoder's first step: the runtime decides what is valid.
    """
    feed: Values = {}
    where, label = f"samples: {sample.name}", sample.label
    for value in model.graph.inputs:
        kind = None if value.source is None else value.source.type.WhichOneof("value")
        if isinstance(sample.feed.get(value.name), np.ndarray):
            array = _converted(sample.feed[value.name], value, where)
            for axis, (dim, size) in enumerate(zip(value.type.shape or (), array.shape, strict=False)):
                if batch and dim == batch and 0 < size < batch:
                    array = array.take(range(batch), axis, mode="wrap")
                    if label is not None and label.shape[:1] == (size,):
                        label = label.take(range(batch), 0, mode="wrap")
            require_fit(value.type.shape, array.shape, where, f"input {value.name!r}")
            feed[value.name] = list(array) if kind == "sequence_type" and array.ndim else array
        elif value.name in sample.feed or kind == "optional_type":
            feed[value.name] = sample.feed.get(value.name)
        elif value.default is None:
            raise InvalidSpecError(f"{where}: there is no array for input {value.name!r}")
    return Sample(sample.name, feed, label)


def _converted(array: Array, value: Value, where: str) -> Array:
    """Converts the array to the input's dtype if its numbers fit, since numpy's defaults are float64 and int64."""
    dtype = element_type(value).dtype
    if dtype == "string" and array.dtype.kind in "SU":
        return (np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array).astype(object)
    if dtype is not None and array.dtype == numpy_dtype(dtype):
        return array
    if dtype not in (None, "string") and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(numpy_dtype(dtype or ""))
        fits = np.isfinite(converted) == np.isfinite(array) if "float" in (dtype or "") else converted == array
        if np.all(fits):
            return converted
    raise InvalidSpecError(
        f"{where}: input {value.name!r} takes {dtype or 'a map'}, which cannot hold these {array.dtype.name} values"
    )
