"""Finds the rows of a batch, and shows by running the model whether each row is a sample by itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphmill.engine.ir import Model
from graphmill.engine.runtime.compare import first_fault, varies
from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.runtime.protocol import Values
from graphmill.engine.workload.npz import StoredSample, require_labels
from graphmill.engine.workload.samples import Sample, Samples

_SMALL_ROWS, _SMALL_BYTES = 256, 2**20
_FEWEST_PROBED, _MOST_PROBED, _PROBED_BYTES = 4, 32, 2**25
_ROUNDING = 1e-3
"""Rounding may move a row's output by this share of the distance between the outputs of different rows."""


@dataclass(frozen=True)
class BatchedSample:
    """A sample whose `batched` arrays have `size` rows each. All rows share its other arrays."""

    whole: StoredSample
    batched: list[str]
    size: int
    fits_whole: bool
    """Whether the model's declared shapes allow that many rows."""

    @property
    def is_small(self) -> bool:
        """Whether the batch may be meant as one input. A larger one is a data set."""
        return self.size <= _SMALL_ROWS or sum(a.nbytes for a in self.whole.arrays.values()) <= _SMALL_BYTES

    def rows(self) -> Samples:
        require_labels(self.whole.label, self.size, "rows")
        return Samples(self._row, range(self.size))

    def has_independent_rows(self, run: Callable[[Sample], Values]) -> bool:
        """Checks that rows give the same outputs alone as together, which the steps of a sequence do not."""
        rows = Samples(self._row, range(self.size))
        try:
            row_bytes = sum(getattr(value, "nbytes", 0) for value in (*rows[0].feed.values(), *run(rows[0]).values()))
            probed = list(rows.draw(min(max(_PROBED_BYTES // max(row_bytes, 1), _FEWEST_PROBED), _MOST_PROBED)))
            alone = [run(row) for row in probed]
            joined = {name: np.concatenate([row.feed[name] for row in probed]) for name in self.batched}
            if (together := _outputs(run, Sample("the batch", probed[0].feed | joined))) is None:
                # Many models declare a dynamic batch, and yet take only one row.
                return not self.is_small or _outputs(run, self.whole.read()) is None
        except RunError:
            return False
        outputs = {name: [found[name] for found in alone] for name in together}
        return any(map(varies, outputs.values())) and all(_agree(outputs[name], together[name]) for name in together)

    def _row(self, index: int) -> Sample:
        arrays, label = self.whole.arrays, self.whole.label
        row = arrays | {name: arrays[name].row(index) for name in self.batched}
        label = label.row(index) if label and label.shape[:1] == (self.size,) else None
        return StoredSample(f"row {index}", row, label).read()


def find_batch(sample: StoredSample, model: Model, new_size: int | None) -> BatchedSample | None:
    """Returns the sample as a batch, if the arrays whose first dim could count rows agree on a number above 1.

    `new_size` is a static batch size that the spec has given the model.
    """
    firsts, sizes = {}, set()
    for value in model.graph.inputs:
        array, declared = sample.arrays.get(value.name), value.type.shape
        if array and array.shape[:1] > (1,) and value.type.dtype and len(declared or array.shape) == len(array.shape):
            first = declared[0] if declared else None
            if not isinstance(first, int) or first in (1, new_size):
                firsts[value.name] = first
                sizes.add(array.shape[0])
    if len(sizes) != 1 or not any(sample.arrays[name].nbytes for name in firsts):
        return None
    size = sizes.pop()
    return BatchedSample(
        sample, list(firsts), size, all(not isinstance(dim, int) or dim == size for dim in firsts.values())
    )


def _outputs(run: Callable[[Sample], Values], sample: Sample) -> Values | None:
    """Returns None if the model rejects the sample."""
    try:
        return run(sample)
    except StoppedError:
        raise
    except RunError:
        return None


def _agree(alone: list[Any], together: Any) -> bool:
    """Checks that an output for several rows is made of the outputs for each, or is the same for any of them."""
    first = alone[0]
    if isinstance(together, list) and len(together) == len(alone) * len(first):  # a map for each row
        return first_fault({"": [item for items in alone for item in items]}, {"": together}) is None
    arrays = all(isinstance(value, np.ndarray) and value.ndim == np.ndim(first) for value in (*alone, together))
    axes = np.flatnonzero(np.subtract(together.shape, first.shape)).tolist() if arrays else []
    if len(axes) != 1 or any(value.shape != first.shape for value in alone):
        return all(first_fault({"": value}, {"": together}) is None for value in alone)
    joined = np.concatenate(alone, axes[0])
    if first_fault({"": joined}, {"": together}) is None:
        return True
    if joined.shape != together.shape or joined.dtype.kind != "f":
        return False
    wide = joined.astype("float64")
    spread = np.linalg.norm(wide - np.roll(wide, first.shape[axes[0]], axes[0]))
    return bool(np.linalg.norm(wide - together) <= _ROUNDING * spread)
