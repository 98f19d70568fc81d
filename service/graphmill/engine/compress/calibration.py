"""Streams the samples through the float model, and keeps a summary of each activation that matters."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from math import prod
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphmill.engine.compress.bases import Basis, can_change_basis, rotation_block
from graphmill.engine.compress.chains import ChainNode
from graphmill.engine.compress.compensation import MAX_COLUMNS, Feedback, learn_feedback, rescaled
from graphmill.engine.compress.encoding import peak
from graphmill.engine.compress.layers import Layer
from graphmill.engine.compress.ranges import Histogram, Range
from graphmill.engine.ir import Array, Value
from graphmill.engine.runtime.cores import in_threads
from graphmill.engine.runtime.stored_values import store

_SAMPLES_KEPT, _ROWS_KEPT = 16, 8
_QUIETEST_SHARE, _QUIETEST_SHARE_IF_ROTATED = 0.1, 0.3
"""Smoothing treats a channel as at least this share of a typical one, since other inputs may use it more."""
_RARE_SHARE, _RARE_SHARE_OF_MANY = 0.03, 0.01
"""The rows that are kept may miss a rarely used channel, so a share of its peak is added to every row."""
_LOOKUP_SHARE = 0.03
"""A lookup reads all columns of a tied table alike, so each counts at least this share of the product's mean one."""
_MAX_SMOOTHING = 1e6
_ROWS_PER_COLUMN, _LEAST_ROWS, _CHECKING_ROWS = 2, 1024, 384


class InputSummary:
    """Describes the channels of a product's input. A row holds the channels at one position, such as one token."""

    def __init__(self, channels: int, *, is_tied: bool = False) -> None:
        self.least_share = _LOOKUP_SHARE if is_tied else 0
        self.low, self.high = np.zeros(channels, "float32"), np.zeros(channels, "float32")
        self._sum, self._count = np.zeros(channels), 0
        self._rows: list[Array] = []
        self.rounding_errors: dict[object, Array] = {}
        """The `energy` of each way to round this input, once it is known. Its readers share these."""

    def add(self, array: Array) -> None:
        """Adds a sample, whose shape is (batch, channels, positions)."""
        low, high = array.min(axis=(0, 2)), array.max(axis=(0, 2))
        if not np.isfinite([low, high]).all():
            return
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        self._sum += array.sum(axis=(0, 2))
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

    @cached_property
    def rows(self) -> Array:
        """A few rows of a few samples. The shape is (samples, rows, channels)."""
        return np.stack(self._rows)

    @cached_property
    def peaks(self) -> Array:
        """The largest magnitude of each channel. One that the samples leave silent counts as a typical one."""
        peaks = np.maximum(self.high, -self.low).astype("float64")
        return np.where(peaks > 0, peaks, np.median(peaks[peaks > 0]) if peaks.any() else 1)

    @cached_property
    def _row_weights(self) -> Array:
        energies = np.square(self.rows, dtype="float64").sum(axis=-1).ravel()
        return np.asarray(1 / energies.clip(np.median(energies) + 1e-60))

    def energy(self, rows: Array) -> Array:
        """Returns each channel's mean square in an array like `rows`. Very loud rows count as typical ones."""
        flat = rows.reshape(-1, rows.shape[-1])
        return np.asarray(self._row_weights @ np.square(flat, dtype="float64") / len(flat))

    def importance(self, *, without_mean: bool) -> Array:
        """Returns how much a squared error in the weights of each input channel adds to the output's."""
        energy = self.energy(self.rows - self.mean if without_mean else self.rows)
        energy += np.square(_RARE_SHARE * self.peaks) * self._row_weights.mean() + self.least_share * energy.mean()
        return np.asarray(energy.clip(1e-30, 1e30), "float32")

    def smoothed_basis(self, weight_energy: Array) -> Basis:
        """Splits each channel's peak evenly between the input and the weights."""
        return Basis(_balancing(self.peaks.clip(_QUIETEST_SHARE * np.median(self.peaks)), weight_energy))

    def rotated_basis(self, weight_energy: Array, block: int, sharers: int) -> Basis:
        """A rotation mixes channels by their energy, and not by their peaks.

        It would gather a mean that all channels have in common in a single one, so the factors get random signs.
        """
        sizes = np.sqrt(self.importance(without_mean=False), dtype="float64")
        factors = _balancing(sizes.clip(_QUIETEST_SHARE_IF_ROTATED * np.median(sizes)), weight_energy)
        return Basis(
            factors * np.random.default_rng(0).choice(np.array([-1, 1], "float32"), len(sizes)), block, sharers
        )

    def smoothed_range(self, factors: Array, *, is_signed: bool) -> Range:
        return Range(float((self.low / factors).min()), float((self.high / factors).max()), is_signed)


@dataclass
class Calibration:
    """What is known of the activations. A layer or a value that the samples never reached is missing."""

    inputs: dict[Layer, InputSummary] = field(default_factory=dict)
    ranges: dict[Value, Range] = field(default_factory=dict)
    shapes: dict[Value, tuple[int, ...]] = field(default_factory=dict)
    peaks: dict[Value, float] = field(default_factory=dict)
    """The largest magnitude of each value, which is infinite if the value was ever not finite."""
    bases: dict[Layer, list[Basis]] = field(default_factory=dict)
    """The bases that each layer with one product may get."""
    feedback: dict[tuple[Layer, bool], Callable[[], Mapping[str, Feedback]]] = field(default_factory=dict)
    """By layer and by whether it is rotated. Each gives a file with the `feedback`, or nothing if that gains little."""
    compensated_importance: dict[tuple[Layer, bool], Array] = field(default_factory=dict)

    def importance(self, layer: Layer, basis: Basis | None = None) -> Array:
        """Returns how much a squared rounding error of each weight adds to the output's, in a broadcastable shape."""
        if basis and basis.block and (layer, True) in self.compensated_importance:
            return self.compensated_importance[layer, True][None]
        if (layer, False) in self.compensated_importance:
            plain = self.compensated_importance[layer, False][None]
        else:
            summary, ones = self.inputs.get(layer), np.ones(1, "float32")
            plain = layer.by_column(summary.importance(without_mean=bool(layer.bias)) if summary else ones)
        return basis.importance(plain, layer.by_column(basis.factors)) if basis else plain

    def compensates(self, layer: Layer, basis: Basis | None) -> bool:
        return "feedback" in self._stored_feedback(layer, basis)

    def feedback_in(self, layer: Layer, basis: Basis | None) -> Feedback | None:
        feedback = self._stored_feedback(layer, basis).get("feedback")
        if feedback and basis and not basis.block:
            return rescaled(feedback, layer.by_column(basis.factors)[0])
        return feedback

    def _stored_feedback(self, layer: Layer, basis: Basis | None) -> Mapping[str, Feedback]:
        return self.feedback.get((layer, bool(basis and basis.block)), dict)()


class Calibrator:
    """Rounding errors are compensated for the first `fitting` of `count` samples. The others check the gain."""

    def __init__(
        self, layers: Sequence[Layer], ranged: Iterable[Value], fitting: int, count: int, folder: Path
    ) -> None:
        self._fitting, self._count, self._folder, self._added = fitting, count, folder, 0
        self._found = Calibration()
        self._histograms = {value: Histogram() for value in ranged}
        self._readers: dict[tuple[object, ...], list[Layer]] = {}
        """The layers that read one input in one way."""
        for layer in layers:
            if layer.products:
                view = (layer.layout.shape[1:], repr(layer.node.attrs)) if layer.is_conv else ()
                self._readers.setdefault((layer.node.inputs[0], view), []).append(layer)
        self._summaries: dict[Layer, InputSummary] = {}
        self._row_files: dict[tuple[Layer, bool], Path] = {}

    def add(self, arrays: Mapping[Value, Array]) -> None:
        found = self._found
        for value, array in arrays.items():
            found.shapes[value] = array.shape
            found.peaks[value] = max(found.peaks.get(value, 0), np.nan_to_num(peak(array), nan=np.inf))
            if value in self._histograms:
                self._histograms[value].add(array)
        for layer, *others in self._readers.values():
            if layer.node.inputs[0] in arrays:
                array = arrays[layer.node.inputs[0]]
                flat = array.reshape(*array.shape[:2], -1) if layer.is_conv else array.reshape(-1, array.shape[-1], 1)
                if layer not in self._summaries:
                    is_tied = any(one.products != one.uses for one in (layer, *others))
                    self._summaries[layer] = InputSummary(flat.shape[1], is_tied=is_tied)
                self._summaries[layer].add(flat)
                if self._fitting and layer.node.attrs.get("group", 1) == 1:
                    self._keep_rows(layer, array)
        self._added += 1

    def has_seen(self, values: Iterable[Value]) -> bool:
        return all(value in self._found.shapes for value in values)

    def finish(
        self, chains: Sequence[ChainNode], progress: Callable[[float], None], *, is_signed: bool, rotates: bool = False
    ) -> Calibration:
        found = self._found
        for number, _ in enumerate(in_threads(partial(self._learn, rotates=rotates), self._readers.values())):
            progress(number / len(self._readers))
        usable = {value: histogram for value, histogram in self._histograms.items() if histogram.is_usable}
        found.ranges = {value: histogram.best_range(value, is_signed=is_signed) for value, histogram in usable.items()}
        for member in chains:
            if member.keeps_range and member.inputs[0] in found.ranges:
                found.ranges |= dict.fromkeys(member.results, found.ranges[member.inputs[0]])
        return found

    def _keep_rows(self, layer: Layer, array: Array) -> None:
        """Appends some of the vectors that the layer's matrix is multiplied by to a file."""
        is_fitting = self._added < self._fitting
        wanted = max(_ROWS_PER_COLUMN * min(layer.layout.width, MAX_COLUMNS), _LEAST_ROWS)
        count = -(-wanted // self._fitting) if is_fitting else -(-_CHECKING_ROWS // (self._count - self._fitting))
        vectors = _windows(layer, array) if layer.is_conv else array.reshape(-1, array.shape[-1])
        positions = vectors.shape[: array.ndim - 1 if layer.is_conv else 1]
        drawn = np.random.default_rng(self._added).choice(prod(positions), min(count, prod(positions)), replace=False)
        if (layer, is_fitting) not in self._row_files:
            with NamedTemporaryFile(dir=self._folder, suffix=".rows", delete=False) as created:
                self._row_files[layer, is_fitting] = Path(created.name)
        with self._row_files[layer, is_fitting].open("ab") as file:
            file.write(vectors[np.unravel_index(drawn, positions)].tobytes())

    def _learn(self, layers: Sequence[Layer], *, rotates: bool) -> None:
        """Finds out how to round the readers of one input."""
        if (summary := self._summaries.get(layers[0])) is not None and not summary.is_empty:
            self._found.inputs |= dict.fromkeys(layers, summary)
            self._learn_feedback(layers, summary, self._add_bases(layers, summary, rotates=rotates))

    def _add_bases(self, layers: Sequence[Layer], summary: InputSummary, *, rotates: bool) -> Basis | None:
        """Returns the rotated basis, which these readers of one input share."""
        layers = [layer for layer in layers if len(layer.products) == 1 and can_change_basis(layer)]
        energies = [layer.by_input_channel(np.square(layer.matrix())) for layer in layers]
        for layer, energy in zip(layers, energies, strict=True):
            self._found.bases[layer] = [summary.smoothed_basis(energy)]
        if not (block := rotation_block(layers) if rotates and layers else 0):
            return None
        joint = np.mean([energy / (energy.mean() or 1) for energy in energies], axis=0)
        rotated = summary.rotated_basis(joint, block, len(layers))
        for layer in layers:
            self._found.bases[layer].append(rotated)
        return rotated

    def _learn_feedback(self, layers: Sequence[Layer], summary: InputSummary, rotated: Basis | None) -> None:
        """An input that can be rotated mostly is, so its feedback in the plain basis is learned only if it is used."""
        first, found, single = layers[0], self._found, [layer for layer in layers if len(layer.products) == 1]
        if not all((first, is_fitting) in self._row_files for is_fitting in (True, False)):
            return
        files = [self._row_files[first, is_fitting] for is_fitting in (True, False)]
        keys, (stored, shares) = [(layer, bool(rotated)) for layer in single], _learned(first, summary, files, rotated)
        if shares is not None:
            total = first.by_column(summary.importance(without_mean=False) / (rotated.factors**2 if rotated else 1))
            found.feedback |= dict.fromkeys(keys, lambda: stored)
            found.compensated_importance |= dict.fromkeys(keys, shares * total.sum())
        if rotated:
            later = cache(lambda: _learned(first, summary, files, None)[0])
            found.feedback |= {(layer, False): later for layer in single}
        else:
            for file in files:
                file.unlink()


def _learned(
    layer: Layer, summary: InputSummary, files: Sequence[Path], basis: Basis | None
) -> tuple[Mapping[str, Feedback], Array | None]:
    """Stores what `learn_feedback` gives. The first file has the rows to learn from, and the second those to check."""
    # In this unit, squares neither overflow nor vanish, even if most channels are silent.
    unit = max(np.median(summary.peaks), 1e-12 * summary.peaks.max())
    rows, other_rows = (_read_rows(file, layer.layout.width, unit) for file in files)
    floor = layer.by_column(np.square(_RARE_SHARE_OF_MANY * summary.peaks / unit).clip(1e-20)).astype("float32")
    floor += summary.least_share * np.square(rows).sum() / max(rows.size, 1)
    if basis:
        rows, other_rows = basis.of_inputs(rows), basis.of_inputs(other_rows)
        floor = basis.importance(floor, basis.factors)
    learned = learn_feedback(rows, floor[0], other_rows) if len(rows) and len(other_rows) else None
    return (store({"feedback": learned[0]}, files[0].parent), learned[1]) if learned else ({}, None)


def _balancing(sizes: Array, weight_energy: Array) -> Array:
    """Returns the divisors that give each channel of the input the size of its weights."""
    weights = np.sqrt(weight_energy)
    factors = np.sqrt(sizes / (weights + 1e-3 * np.median(weights) + 1e-20))
    return np.asarray((factors / np.median(factors)).clip(1 / _MAX_SMOOTHING, _MAX_SMOOTHING), "float32")


def _windows(layer: Layer, array: Array) -> Array:
    """Returns a view of a Conv's input with the axes (batch, *positions, channels, *kernel). Strides are ignored."""
    kernel, attrs = layer.layout.shape[2:], layer.node.attrs
    dilations, rank = attrs.get("dilations", [1] * len(kernel)), len(kernel)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    is_same = "SAME" in str(attrs.get("auto_pad"))
    pads = [span // 2 for span in spans] * 2 if is_same else attrs.get("pads", [0] * 2 * rank)
    padded = np.pad(array, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)]) if any(pads) else array
    windows: Any = sliding_window_view(padded, spans, tuple(range(2, 2 + rank)))
    return np.moveaxis(np.asarray(windows[(..., *(slice(None, None, step) for step in dilations))]), 1, 1 + rank)


def _read_rows(path: Path, width: int, unit: float) -> Array:
    """Returns the finite rows of a file. Very loud rows are scaled down to typical ones."""
    rows = np.fromfile(path, "float32").reshape(-1, width) / np.float32(unit)
    energies = np.einsum("rk,rk->r", rows, rows)
    rows, energies = rows[np.isfinite(energies)], energies[np.isfinite(energies)]
    typical = np.median(energies) + 1e-30 if len(rows) else 1
    return np.asarray(rows * np.sqrt(typical / energies.clip(typical), dtype="float32")[:, None])
