"""Pairs the inputs and outputs of two ONNX models, which other tools may have renamed, pinned or given other types."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphmill.engine.ir import Model, Value
from graphmill.engine.runtime.protocol import Values
from graphmill.engine.verify.errors import MismatchError
from graphmill.engine.workload.feeds import as_dtype


class Pairing:
    """Raises `MismatchError` if the second model needs another input, or lacks an output."""

    def __init__(self, first: Model, second: Model) -> None:
        self.notes: list[str] = []
        self._first_inputs = {value.name: value for value in first.graph.inputs}
        self._inputs = self._pair("input", first.graph.inputs, second.graph.inputs)
        self._outputs = self._pair("output", first.graph.output_slots, second.graph.output_slots)
        for value in second.graph.inputs:
            if value.default is None and value not in self._inputs.values():
                raise MismatchError(f"only the second model has the input {value.name!r}")
        for slot in first.graph.output_slots:
            if slot.name not in self._outputs:
                raise MismatchError(f"only the first model has the output {slot.name!r}")
        self.input_names = {name: value.name for name, value in self._inputs.items()}
        self.output_names = {name: slot.name for name, slot in self._outputs.items()}
        """The second model's name for each output of the first."""
        extra = (slot.name for slot in second.graph.output_slots if slot not in self._outputs.values())
        self.notes += [f"only the second model has the output {name!r}, so it was not compared" for name in extra]

    def _pair(self, kind: str, first: Sequence[Value], second: Sequence[Value]) -> dict[str, Value]:
        """Pairs values by name, and the rest by position if both models have equally many left."""
        by_name, names = {value.name: value for value in second}, {value.name for value in first}
        pairs = {value.name: by_name[value.name] for value in first if value.name in by_name}
        left = [value.name for value in first if value.name not in by_name and value.default is None]
        right = [value for value in second if value.name not in names and value.default is None]
        if len(left) == len(right):
            pairs.update(zip(left, right, strict=True))
        for value in first:
            other = pairs.get(value.name, value)
            if other.name != value.name:
                self.notes.append(f"{kind} {value.name!r} was paired with {other.name!r} by its position")
            if other.type.dtype != value.type.dtype and other.type.dtype and value.type.dtype:
                self.notes.append(
                    f"{kind} {value.name!r} is {value.type.dtype} in one and {other.type.dtype} in the other"
                )
        return pairs

    def pinned_shapes(self) -> dict[str, list[int | None]]:
        """Returns the dims that are dynamic in the first model and static in the second."""
        shapes = {}
        for name, other in self._inputs.items():
            theirs = other.type.shape or ()
            own = self._first_inputs[name].type.shape or (None,) * len(theirs)
            pairs = zip(own, theirs, strict=False)
            dims = [size if isinstance(size, int) and not isinstance(dim, int) else None for dim, size in pairs]
            if len(own) == len(theirs) and any(size is not None for size in dims):
                shapes[name] = dims
        return shapes

    def feed(self, feed: Values) -> Values:
        """Returns the first model's feed as the second takes it."""
        return {
            other.name: as_dtype(feed[name], other.type.dtype) for name, other in self._inputs.items() if name in feed
        }

    def outputs(self, found: Values) -> Values:
        """Returns the second model's outputs under the first one's names."""
        return {name: found[other] for name, other in self.output_names.items()}


def in_one_dtype(expected: Any, actual: Any) -> tuple[Any, Any]:
    """Converts two float tensors to the less precise of their types, and other numbers to a type that holds both."""
    if not (isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)) or expected.dtype == actual.dtype:
        return expected, actual
    dtypes = expected.dtype, actual.dtype
    if any(dtype.kind in "OSU" for dtype in dtypes):
        return expected, actual
    are_floats = all("float" in dtype.name for dtype in dtypes)
    common = min(dtypes, key=lambda dtype: dtype.itemsize) if are_floats else np.promote_types(*dtypes)
    with np.errstate(all="ignore"):
        return expected.astype(common), actual.astype(common)
