"""Streams the samples through the float model, and keeps a small summary of each activation that matters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from graphmill.engine.compress.chains import Step
from graphmill.engine.compress.encoding import peak
from graphmill.engine.compress.layers import Layer
from graphmill.engine.compress.ranges import Histogram, Range
from graphmill.engine.compress.switchboard import Switchboard, can_observe
from graphmill.engine.ir import Array, Value
from graphmill.engine.runtime.runner import Values

_SAMPLES_KEPT, _ROWS_KEPT = 8, 8
_QUIETEST_SHARE = 0.1
"""Evening treats a channel as at least this share of a typical one, since other inputs may use it more."""
_RARE_SHARE = 0.03
"""The few rows that are kept may miss a rarely used channel, so this share of its peak is added to every row."""
_MAX_EVENING = 1e6


class InputSummary:
    """Describes the channels of a product's input. A row holds the channels at one position, such as one token."""

    def __init__(self, channels: int) -> None:
        self.low, self.high = np.zeros(channels, "float32"), np.zeros(channels, "float32")
        self._sum, self._count = np.zeros(channels), 0
        self._rows: list[Array] = []

    def add(self, array: Array) -> None:
        """Adds a sample, whose shape is (batch, channels, positions)."""
        low, high = array.min(axis=(0, 2)), array.max(axis=(0, 2))
        if not np.isfinite([low, high]).all():
            return
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        self._sum += array.sum(axis=(0, 2), dtype="float64")
        self._count += array[:, 0].size
        if len(self._rows) < _SAMPLES_KEPT:
            loudest = abs(array[:, np.maximum(high, -low).argmax()]).argmax()  # it decides a dynamic range
            places = [loudest, *np.random.default_rng(self._count).integers(array[:, 0].size, size=_ROWS_KEPT - 1)]
            batches, positions = np.divmod(places, array.shape[2])
            self._rows.append(array[batches, :, positions])

    @property
    def is_empty(self) -> bool:
        return not self._rows

    @property
    def mean(self) -> Array:
        return (self._sum / self._count).astype("float32")

    @property
    def rows(self) -> Array:
        """A few rows of a few samples. The shape is (samples, rows, channels)."""
        return np.stack(self._rows)

    @cached_property
    def _peaks(self) -> Array:
        """The largest magnitude of each channel. One that the samples leave silent counts as a typical one."""
        peaks = np.maximum(self.high, -self.low).astype("float64")
        return np.where(peaks > 0, peaks, np.median(peaks[peaks > 0]) if peaks.any() else 1)

    @cached_property
    def _row_weights(self) -> Array:
        energies = np.square(self.rows, dtype="float64").sum(axis=-1, keepdims=True)
        return np.asarray(1 / energies.clip(np.median(energies) + 1e-60))

    def energy(self, rows: Array) -> Array:
        """Returns each channel's mean square in an array like `rows`. Very loud rows count as typical ones."""
        return np.asarray((np.square(rows, dtype="float64") * self._row_weights).mean(axis=(0, 1)))

    def importance(self, *, without_mean: bool) -> Array:
        """Returns how much a squared error in the weights of each input channel adds to the output's."""
        energy = self.energy(self.rows - self.mean if without_mean else self.rows)
        energy += self.energy(np.broadcast_to(_RARE_SHARE * self._peaks, self.rows.shape))
        return np.asarray(energy.clip(1e-30, 1e30), "float32")

    def evening_factors(self, weight_energy: Array) -> Array:
        """Returns the divisors that split each channel's magnitude evenly between the input and the weights."""
        weights = np.sqrt(weight_energy)
        peaks = self._peaks.clip(_QUIETEST_SHARE * np.median(self._peaks))
        factors = np.sqrt(peaks / (weights + 1e-3 * np.median(weights) + 1e-20))
        return np.asarray((factors / np.median(factors)).clip(1 / _MAX_EVENING, _MAX_EVENING), "float32")

    def evened_range(self, factors: Array, *, is_signed: bool) -> Range:
        return Range(float((self.low / factors).min()), float((self.high / factors).max()), is_signed)


@dataclass
class Calibration:
    """What is known of the activations. A layer or a value that the samples never reached is missing."""

    inputs: dict[Layer, InputSummary] = field(default_factory=dict)
    ranges: dict[Value, Range] = field(default_factory=dict)
    shapes: dict[Value, tuple[int, ...]] = field(default_factory=dict)
    peaks: dict[Value, float] = field(default_factory=dict)
    """The largest magnitude of each `bounded` value, which is infinite if the value was ever not finite."""
    factors: dict[Layer, Array] = field(default_factory=dict)
    """The evening factors of the layers that have one reader."""


def observed_values(layers: Sequence[Layer], others: Sequence[Value]) -> list[Value]:
    inputs = [use.node.inputs[0] for layer in layers for use in layer.products]
    return list(filter(can_observe, dict.fromkeys([*inputs, *others])))


def calibrate(
    board: Switchboard,
    feeds: Sequence[Values],
    layers: Sequence[Layer],
    ranged: Sequence[Value],
    bounded: Sequence[Value],
    steps: Sequence[Step],
    *,
    is_signed: bool,
    progress: Callable[[float], None],
) -> Calibration:
    """Summarizes the inputs of the layers, chooses ranges for the `ranged` values, and bounds the `bounded` ones."""
    found, observed = Calibration(), observed_values(layers, [*ranged, *bounded])
    histograms = {value: Histogram() for value in ranged}
    keys = {layer: (layer.node.inputs[0], layer.is_conv) for layer in layers if layer.products}
    summaries: dict[tuple[Value, bool], InputSummary] = {}
    for number, feed in enumerate(feeds):
        progress(number / len(feeds))
        arrays = board.observe(feed, observed)
        found.shapes |= {value: array.shape for value, array in arrays.items()}
        for value in histograms.keys() & arrays.keys():
            histograms[value].add(arrays[value])
        for value in filter(arrays.__contains__, bounded):
            found.peaks[value] = max(found.peaks.get(value, 0), np.nan_to_num(peak(arrays[value]), nan=np.inf))
        for value, is_conv in dict.fromkeys(keys.values()):
            if (array := arrays.get(value)) is not None:
                array = array.reshape(*array.shape[:2], -1) if is_conv else array.reshape(-1, array.shape[-1], 1)
                summaries.setdefault((value, is_conv), InputSummary(array.shape[1])).add(array)
    found.inputs = {
        layer: summaries[key] for layer, key in keys.items() if key in summaries and not summaries[key].is_empty
    }
    for layer, summary in found.inputs.items():
        if len(layer.uses) == 1:
            found.factors[layer] = summary.evening_factors(layer.by_input_channel(np.square(layer.matrix())))
    usable = {value: histogram for value, histogram in histograms.items() if histogram.is_usable}
    found.ranges = {value: histogram.best_range(value, is_signed=is_signed) for value, histogram in usable.items()}
    for step in steps:
        if step.keeps_range and step.inputs[0] in found.ranges:
            found.ranges |= dict.fromkeys(step.results, found.ranges[step.inputs[0]])
    return found
